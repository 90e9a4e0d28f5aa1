//! The root modules and Terragrunt units in a directory tree.

use std::path::{Path, PathBuf};

use tflatch_core::{Env, Error, ErrorKind, Result};
use walkdir::{DirEntry, WalkDir};

use super::module::Module;
use super::saved::DataDir;
use super::{directory, terragrunt};

/// Each directory that keeps a state, and each that could not be searched.
pub fn root_modules(top: &Path, env: &Env) -> Vec<(PathBuf, Result<()>)> {
    if let Err(error) = directory::require_directory(top) {
        return vec![(top.to_owned(), Err(error))];
    }
    let mut found = Vec::new();
    for entry in WalkDir::new(top)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| is_searched(entry, env))
    {
        match entry {
            Ok(entry) if keeps_state(entry.path(), entry.depth() == 0, env) => found.push((entry.into_path(), Ok(()))),
            Ok(_) => {}
            // A link that loops or dangles hides nothing.
            Err(error) if error.io_error().is_none_or(|io| io.kind() == std::io::ErrorKind::NotFound) => {}
            Err(error) => {
                let dir = error.path().unwrap_or(top).to_owned();
                found.retain(|(other, _)| *other != dir);
                found.push((dir, Err(Error::new(ErrorKind::Io, error.to_string()).hint("Check its permissions."))));
            }
        }
    }
    // A `terragrunt.hcl` with units below it is what they include, not a unit of its own.
    let units: Vec<_> = found.iter().map(|(dir, _)| dir.clone()).filter(|dir| terragrunt::is_unit(dir)).collect();
    found.retain(|(dir, _)| {
        let is_parent = units.contains(dir) && units.iter().any(|unit| unit != dir && unit.starts_with(dir));
        !is_parent || !terragrunt::working_dirs(dir, env).is_empty() || DataDir::of(dir, env).backend_file().exists()
    });
    if found.is_empty() {
        let error = Error::config(format!("there is no root module or Terragrunt unit in or below {}", top.display()))
            .hint("Give a directory tree that has backend blocks or local state, or an address.");
        found.push((top.to_owned(), Err(error)));
    }
    found
}

fn is_searched(entry: &DirEntry, env: &Env) -> bool {
    let name = entry.file_name().to_string_lossy();
    let skipped = [".git", ".terragrunt-cache", "terraform.tfstate.d", "node_modules", ".venv"];
    let is_data = DataDir::is_one(entry.path(), env);
    entry.file_type().is_dir() && (entry.depth() == 0 || !(is_data || skipped.contains(&name.as_ref())))
}

/// A directory whose files cannot be read counts, so that it is reported.
fn keeps_state(dir: &Path, is_top: bool, env: &Env) -> bool {
    // An absolute TF_DATA_DIR would make every directory look initialised.
    let data = DataDir::of(dir, env);
    let is_initialised = (is_top || data.path().starts_with(dir)) && data.backend_file().exists();
    is_initialised
        || terragrunt::is_unit(dir)
        || directory::has_local_state(dir)
        || !matches!(Module::open(dir).and_then(|module| module.backend(env)), Ok(None))
}
