//! Where Terragrunt ran `init` for a unit.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use tflatch_core::Env;
use walkdir::WalkDir;

use super::saved::DataDir;
use crate::text;

const FILES: [&str; 2] = ["terragrunt.hcl", "terragrunt.hcl.json"];
const CACHE: &str = ".terragrunt-cache";

pub fn is_unit(dir: &Path) -> bool {
    FILES.iter().chain([&CACHE]).any(|name| dir.join(name).exists())
}

/// Without evaluating the unit's configuration, any of these blocks may lead to one.
pub fn may_set_a_backend(dir: &Path) -> bool {
    let mut texts = FILES.iter().filter_map(|name| text::read(&dir.join(name)).ok());
    texts.any(|text| ["remote_state", "generate", "include", "source"].iter().any(|word| text.contains(word)))
}

/// The initialised working directories in the unit's cache, the most recently initialised first.
pub fn working_dirs(unit: &Path, env: &Env) -> Vec<PathBuf> {
    let initialised = |entry: walkdir::DirEntry| {
        let saved = DataDir::of(entry.path(), env).backend_file().metadata().ok()?;
        Some((saved.modified().ok(), entry.into_path()))
    };
    let mut dirs: Vec<_> = WalkDir::new(unit.join(CACHE))
        .min_depth(2)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| {
            entry.file_type().is_dir() && !matches!(entry.file_name().to_str(), Some(".terraform" | ".git"))
        })
        .filter_map(|entry| initialised(entry.ok()?))
        .collect();
    dirs.sort_by_key(|(modified, _)| Reverse(*modified));
    dirs.into_iter().map(|(_, dir)| dir).collect()
}
