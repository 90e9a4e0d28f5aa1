//! Which state another process works on, from its directory and its own environment.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use tflatch_core::{Config, DEFAULT_WORKSPACE, Env, Settings, State, Tool};

use super::backends;
use super::module::Module;
use super::saved::DataDir;
use crate::platform::last_change;

/// A process's surroundings, by paths that we can open.
pub struct Surroundings {
    pub dir: PathBuf,
    /// What its absolute paths start from, if it has its own mounts.
    pub root: Option<PathBuf>,
    pub env: Env,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placement {
    /// What its directory names now. `None` with no doubt is a backend that we do not support.
    pub state: Option<State>,
    /// Why it may be working on some other state.
    pub doubt: Option<String>,
}

impl Placement {
    pub fn nowhere(why: impl Into<String>) -> Self {
        Self { state: None, doubt: Some(why.into()) }
    }
}

/// Files that changed after `read_by` may not be what the process saw.
pub fn place(surroundings: &Surroundings, tool: Option<Tool>, read_by: Timestamp) -> Placement {
    let Surroundings { dir, root, env } = surroundings;
    let data = match (root, env.get("TF_DATA_DIR").and_then(|path| path.strip_prefix('/'))) {
        (Some(root), Some(path)) => DataDir::at(root.join(path)),
        _ => DataDir::of(dir, env),
    };
    let is_newer = |file: Metadata| last_change(&file).is_none_or(|time| time > read_by);
    // A link can be pointed at something older.
    let changed = |path: &Path| [path.metadata(), path.symlink_metadata()].into_iter().flatten().any(is_newer);
    let (Ok(saved), Ok(workspace)) = (data.backend(), data.workspace(env)) else {
        return Placement::nowhere("its data directory cannot be read");
    };

    let workspace = workspace.unwrap_or_else(|| DEFAULT_WORKSPACE.to_owned());
    let reselected = env.get("TF_WORKSPACE").is_none() && changed(&data.workspace_file());
    // A file that was removed, or swapped with its whole directory, leaves its mark only on the directory.
    let mut doubt = (reselected || changed(&data.backend_file()) || changed(data.path()))
        .then(|| "its directory was initialised again, or another workspace selected, after it started".to_owned());
    let (backend, settings) = match saved {
        Some(saved) => (saved.backend, saved.settings),
        None => match Module::open(dir).and_then(|module| module.backend(env)) {
            // Its block may have been removed since. A run on local state changes the directory too, but by locking.
            Ok(None) if !dir.metadata().is_ok_and(is_newer) || locked_local_state(dir, &workspace, read_by) => {
                (backends::IMPLIED.to_owned(), Settings::default())
            }
            Ok(Some(block)) => {
                doubt = Some("its directory is not initialised".to_owned());
                (block.backend, block.settings)
            }
            _ => return Placement::nowhere("its directory no longer shows which backend it uses"),
        },
    };
    let Ok(driver) = backends::named(&backend) else { return Placement { state: None, doubt } };
    match driver.locate(&Config { dir: dir.clone(), workspace, tool, ..Config::new(settings, env.clone()) }) {
        Ok(state) => Placement { state: Some(state), doubt },
        Err(error) => Placement::nowhere(error.message),
    }
}

/// Whether the label that a run with no backend block writes is as young as the process. A quick one locks in a tick.
fn locked_local_state(dir: &Path, workspace: &str, started: Timestamp) -> bool {
    let dir =
        if workspace == DEFAULT_WORKSPACE { dir.to_owned() } else { dir.join("terraform.tfstate.d").join(workspace) };
    let written = dir.join(".terraform.tfstate.lock.info").metadata().ok().and_then(|label| last_change(&label));
    written.is_some_and(|time| time + SignedDuration::from_secs(1) > started)
}
