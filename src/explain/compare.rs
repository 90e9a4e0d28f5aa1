//! Whether the lock in a log is the one that is held now.

use schemars::JsonSchema;
use serde::Serialize;
use tflatch_core::{Holding, Lock, State};

use super::error::{Backend, Kind, LockError};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    /// The target is locked by the lock in the log.
    StillHeld,
    /// The target is free.
    Gone,
    /// The target is locked by a different lock.
    Replaced,
    /// The target is locked, but the log or the lock has no ID to compare.
    Unknown,
    /// The error is about some other state.
    OtherState,
}

/// `None` if the error is about no lock. `locks` are those on `state` now.
pub fn compare(error: &LockError, state: &State, locks: &[&Lock]) -> Option<Comparison> {
    let is_held = |id: &str| locks.iter().any(|lock| lock.is_named(id) || lock.record().is_some_and(|r| r.id == id));
    // With no record, a lease may well be the one that an older record's ID was shown for.
    let has_id = |lock: &&Lock| matches!(lock.holding, Holding::Record(_) | Holding::Kernel { record: Some(_), .. });
    Some(match error.holder_id.as_deref() {
        _ if error.kind == Kind::NotALock => return None,
        _ if error.id.iter().chain(&error.holder_id).any(|id| is_held(id)) => Comparison::StillHeld,
        _ if is_elsewhere(error, state) => Comparison::OtherState,
        _ if locks.is_empty() => Comparison::Gone,
        Some(id) if id.len() == UUID_LENGTH && locks.iter().all(has_id) => Comparison::Replaced,
        _ => Comparison::Unknown,
    })
}

/// A shorter ID was masked or cut short.
const UUID_LENGTH: usize = 36;

fn is_elsewhere(error: &LockError, state: &State) -> bool {
    // Azure and S3 give the container or bucket and the key, which is how a state's name ends.
    let path = error.state.as_deref().filter(|path| !path.contains(['*', '%']) && !path.starts_with("http"));
    let elsewhere =
        |path: &str| !format!("/{}", state.key.name).ends_with(&format!("/{}", path.trim_start_matches("s3://")));
    let stored = matches!(error.backend, Some(Backend::Azurerm | Backend::S3));
    error.backend.is_some_and(|backend| backend.name() != state.backend)
        || error.workspace.as_ref().is_some_and(|workspace| *workspace != state.workspace)
        || (stored && path.is_some_and(elsewhere))
}
