//! Builds a tflatch with one safeguard taken out, to show that the campaign notices. The product has no switch for
//! that, so this edits a copy of the source.

use std::fs;
use std::path::{Path, PathBuf};

use crate::tools;

const SOURCES: &[&str] = &["Cargo.toml", "Cargo.lock", "src", "backends", "tests"];
const BINARY: &str = "tflatch-sabotaged";

/// A file, text that it has exactly once, and what to put there.
type Edit = (&'static str, &'static str, &'static str);

/// With other names and another version, the copy shares the built dependencies and overwrites nothing of the real build.
const DISGUISE: &[Edit] = &[
    ("Cargo.toml", "[features]\n", "[[bin]]\nname = \"tflatch-sabotaged\"\npath = \"src/main.rs\"\n\n[features]\n"),
    (
        "tests/lab/Cargo.toml",
        "[lib]\n",
        "[[example]]\nname = \"lab-sabotaged\"\npath = \"examples/lab/main.rs\"\n\n[lib]\n",
    ),
    ("Cargo.toml", "\"\nedition = \"", "+sabotaged\"\nedition = \""),
];

#[derive(Debug)]
pub struct Sabotage {
    pub name: &'static str,
    edits: &'static [Edit],
}

pub const ALL: &[Sabotage] = &[
    // Every holder is finished.
    Sabotage {
        name: "verdict",
        edits: &[("src/holder/finding.rs", "match self.stance {", "match Stance::Finished {")],
    },
    // The lock is still read again just before, but the release itself hits whichever lock is there.
    Sabotage {
        name: "condition",
        edits: &[
            ("backends/s3/src/release.rs", "file.delete(Some(etag))", "file.delete(Some(etag).filter(|_| false))"),
            ("backends/s3/src/release.rs", "put(record, Some(etag))", "put(record, Some(etag).filter(|_| false))"),
            ("backends/s3/src/release.rs", "\"Info = :value\"", "\"Info = :value OR attribute_exists(LockID)\""),
            (
                "backends/azurerm/src/release.rs",
                "client.release_lease(place, &lock.id, &blob.etag).await?",
                "(client.release_lease(place, &lock.id, &blob.etag).await? || client.break_lease(place, \"\").await?)",
            ),
            (
                "backends/azurerm/src/client.rs",
                "if_match: quoted(etag), break_period",
                "if_match: quoted(etag).filter(|_| !etag.is_empty()), break_period",
            ),
            (
                "backends/pg/src/release.rs",
                "pid = $1 AND a.backend_start = $2",
                "(pid = $1 AND a.backend_start = $2 OR true)",
            ),
        ],
    },
];

impl Sabotage {
    /// Each file that the sabotage changes, as it would be. Panics if an edit no longer fits the source.
    pub fn edited(&self) -> Vec<(&'static str, String)> {
        let mut files: Vec<(&str, String)> = Vec::new();
        for &(file, from, to) in DISGUISE.iter().chain(self.edits) {
            let earlier = files.iter().position(|(name, _)| *name == file).map(|at| files.remove(at).1);
            let text = earlier.unwrap_or_else(|| fs::read_to_string(tools::workspace().join(file)).unwrap());
            let times = text.matches(from).count();
            assert!(times == 1, "{file} has {from:?} {times} times, not once: bring {} up to date", file!());
            files.push((file, text.replace(from, to)));
        }
        files
    }

    pub fn build(&self) -> PathBuf {
        let target = tools::build_tflatch().ancestors().nth(2).unwrap().to_owned();
        let (copy, edited) = (target.join("sabotaged"), self.edited());
        SOURCES.iter().for_each(|path| mirror(Path::new(path), &copy, &edited));
        let (manifest, target) = (copy.join("Cargo.toml").display().to_string(), target.display().to_string());
        let place = ["--manifest-path", &manifest, "--target-dir", &target, "--offline"];
        tools::build(BINARY, &[&place[..], &["--bin", BINARY, "--example", "lab-sabotaged"]].concat())
    }
}

/// Writes only what differs, so that only that is built again.
fn mirror(path: &Path, copy: &Path, edited: &[(&str, String)]) {
    let (from, to) = (tools::workspace().join(path), copy.join(path));
    if from.is_dir() {
        return fs::read_dir(from)
            .unwrap()
            .for_each(|entry| mirror(&path.join(entry.unwrap().file_name()), copy, edited));
    }
    let edit = edited.iter().find(|(name, _)| Path::new(name) == path);
    let bytes = edit.map_or_else(|| fs::read(from).unwrap(), |(_, text)| text.clone().into_bytes());
    if fs::read(&to).ok().as_ref() != Some(&bytes) {
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::write(to, bytes).unwrap();
    }
}
