//! Reads files as people save them.

use std::path::Path;
use std::{fs, io};

/// The whole of a small file, with `\n` for every line ending.
pub fn read(path: &Path) -> io::Result<String> {
    Ok(tflatch_core::decode(&fs::read(path)?))
}
