//! Local files that the settings or the environment name.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tflatch_core::{Config, Error, Result, decode};

/// Expands a leading `~` and any `$NAME` or `${NAME}`, as Terraform does, and starts from the configuration's directory.
pub fn path(config: &Config, text: &str) -> PathBuf {
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.strip_prefix('{').and_then(|braced| braced.split_once('}')).unwrap_or_else(|| {
            piece.split_at(piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()))
        });
        expanded.extend([if name.is_empty() { "$" } else { config.env.get(name).unwrap_or_default() }, rest]);
    }
    let home = config.env.get("HOME").or_else(|| config.env.get("USERPROFILE"));
    match (Path::new(&expanded).strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => Path::new(home).join(rest),
        _ => config.dir.join(expanded),
    }
}

/// `None` if there is no such file.
pub fn read_if_present(path: &Path, what: &str) -> Result<Option<String>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(decode(&bytes))),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::config(format!("cannot read {what} {}: {cause}", path.display()))
            .hint("Check the path, and that this user may read the file.")),
    }
}

pub fn read(path: &Path, what: &str) -> Result<String> {
    read_if_present(path, what)?.ok_or_else(|| {
        Error::config(format!("{what} {} does not exist", path.display()))
            .hint("A relative path starts from the Terraform directory.")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::settings::tests::config;

    #[test]
    fn a_path_may_name_the_home_directory_or_a_variable() {
        let config = Config { dir: "/d".into(), ..config(json!({}), &[("HOME", "/h"), ("X", "x")]) };
        for (text, expected) in
            [("~/a", "/h/a"), ("$HOME/a", "/h/a"), ("${X}a/$X.b", "/d/xa/x.b"), ("~a$", "/d/~a$"), ("/a", "/a")]
        {
            assert_eq!(path(&config, text), Path::new(expected));
        }
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let saved = "\u{feff}é\r\nb";
        let utf16 = |bytes: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for bytes in [saved.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(decode(&bytes), "é\nb");
        }
    }
}
