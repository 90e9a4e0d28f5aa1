//! Bytes to text, for every file that people save by hand.

/// UTF-8, or whatever a byte order mark says, with `\n` for every line ending.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}
