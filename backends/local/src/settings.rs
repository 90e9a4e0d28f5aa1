use std::path::{Component, Path, PathBuf};

use tflatch_core::{Config, DEFAULT_WORKSPACE, Error, Locator, Result, State, StateKey};

use crate::NAME;

const STATE_FILE: &str = "terraform.tfstate";
const WORKSPACE_DIR: &str = "terraform.tfstate.d";

/// Where one configuration keeps the states of its workspaces.
#[derive(Debug, Hash)]
pub struct Layout {
    dir: PathBuf,
    path: Option<String>,
    workspace_dir: Option<String>,
}

pub struct StateFile {
    pub state: State,
    /// As Terraform spells it. The label lies beside this path, even where it is a link to somewhere else.
    pub path: PathBuf,
}

impl Layout {
    pub fn new(config: &Config) -> Self {
        Self {
            dir: resolve(&config.dir),
            path: config.settings.text("path"),
            workspace_dir: config.settings.text("workspace_dir"),
        }
    }

    /// Holds a directory for each workspace but the default.
    pub fn workspaces(&self) -> PathBuf {
        self.dir.join(self.workspace_dir.as_deref().unwrap_or(WORKSPACE_DIR))
    }

    pub fn file(&self, workspace: &str) -> Result<StateFile> {
        if Path::new(workspace).file_name().is_none_or(|name| name != workspace) {
            return Err(Error::config(format!("{workspace:?} is not a workspace name"))
                .hint("Pass a name that `terraform workspace list` shows."));
        }
        let path = match workspace {
            DEFAULT_WORKSPACE => self.dir.join(self.path.as_deref().unwrap_or(STATE_FILE)),
            _ => self.workspaces().join(workspace).join(STATE_FILE),
        };
        let name = resolve(&path).display().to_string();
        let settings = [("path", &self.path), ("workspace_dir", &self.workspace_dir)];
        let state = State {
            backend: NAME,
            address: name.clone(),
            workspace: workspace.to_owned(),
            key: StateKey { backend: NAME, server: String::new(), name },
            locator: Locator {
                target: self.dir.display().to_string(),
                settings: settings.into_iter().filter_map(|(name, value)| Some((name, value.clone()?))).collect(),
            },
        };
        Ok(StateFile { state, path })
    }
}

impl StateFile {
    /// `.terraform.tfstate.lock.info`: Terraform's record of the last run to take the lock.
    pub fn label(&self) -> PathBuf {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        self.path.with_file_name(format!(".{}.lock.info", name.strip_prefix('.').unwrap_or(&name)))
    }
}

/// The absolute path, with links resolved as far as it exists, so that one file has one name.
fn resolve(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    absolute.components().fold(PathBuf::new(), |mut resolved, part| {
        match part {
            Component::ParentDir => drop(resolved.pop()),
            _ => resolved.push(part),
        }
        // A Windows drive alone would resolve to the current directory on it.
        if matches!(part, Component::Normal(_)) { dunce::canonicalize(&resolved).unwrap_or(resolved) } else { resolved }
    })
}

#[cfg(test)]
mod tests {
    use tflatch_core::{Env, Settings};

    use super::*;

    fn file(dir: &Path, settings: &[(&str, &str)], workspace: &str) -> Result<StateFile> {
        let config = Config::new(Settings::from_iter(settings.iter().copied()), Env::default());
        Layout::new(&Config { dir: dir.to_owned(), ..config }).file(workspace)
    }

    #[test]
    fn path_moves_the_default_workspace_and_workspace_dir_the_others() {
        let temp = tempfile::tempdir().unwrap();
        let dir = dunce::canonicalize(temp.path()).unwrap();
        let moved = [("path", "gone/../.x.json"), ("workspace_dir", "w")];
        for (settings, workspace, expected) in [
            (&[][..], "default", "terraform.tfstate"),
            (&[], "dev", "terraform.tfstate.d/dev/terraform.tfstate"),
            (&moved, "default", ".x.json"),
            (&moved, "dev", "w/dev/terraform.tfstate"),
        ] {
            assert_eq!(Path::new(&file(&dir, settings, workspace).unwrap().state.key.name), dir.join(expected));
        }
        assert!(file(&dir, &moved, "default").unwrap().label().ends_with(".x.json.lock.info"));
    }

    #[test]
    fn a_workspace_cannot_leave_its_directory() {
        for name in ["", ".", "..", "a/b", "a/", "/a"] {
            assert!(file(Path::new("."), &[], name).is_err(), "{name}");
        }
    }

    #[cfg(unix)]
    #[test]
    fn a_link_and_its_target_are_one_state_before_the_file_exists() {
        let temp = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(temp.path().join("real/deep")).unwrap();
        std::os::unix::fs::symlink("real/deep", temp.path().join("link")).unwrap();
        let key = |path| file(temp.path(), &[("path", path)], "default").unwrap().state.key;
        assert_eq!(key("link/../new/x"), key("real/new/x"));
    }
}
