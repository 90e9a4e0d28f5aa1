//! Bytes to text, for every file that people save by hand.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// UTF-8 from `source`. A byte order mark picks the encoding and is dropped; other bytes pass as they are.
pub fn decoding(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// The whole of a small file, with `\n` for every line ending.
pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    decoding(File::open(path)?).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n"))
}
