use std::hash::{DefaultHasher, Hash, Hasher};

use async_trait::async_trait;

use crate::{Clearance, Config, Error, Lock, Result, Settings, State};

/// One kind of backend. Nothing here touches the network, credentials or a subprocess: other processes'
/// configurations pass through it too.
pub trait Driver: Sync {
    /// The name in a `backend` block.
    fn name(&self) -> &'static str;

    /// Every argument that the block takes in either tool, separated by spaces. It catches a mistyped `-c`.
    fn arguments(&self) -> &'static str;

    /// Reads an address. `None` if it is not of this backend's form.
    fn address(&self, text: &str) -> Option<Result<Address>>;

    /// The state that `config` names. It needs only the settings that say where that is.
    fn locate(&self, config: &Config) -> Result<State>;

    /// Configurations with equal stores can share one [`Backend::list`].
    fn store(&self, config: &Config) -> Result<StoreKey>;

    /// Why `id`, which somebody took from an error, cannot be the ID of any lock of this backend.
    fn remark_on_id(&self, _id: &str) -> Option<String> {
        None
    }

    /// A backend that connects on first use. `config` may name just a store, for [`Backend::list`].
    fn open(&self, config: &Config) -> Result<Box<dyn Backend>>;
}

/// A database, container or bucket, and the identity that reaches it. It keeps nothing of the credentials.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct StoreKey(u64);

impl StoreKey {
    pub fn of(parts: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        parts.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// An address, as the settings that a `backend` block would have.
#[derive(Debug, Clone, PartialEq)]
pub struct Address {
    pub settings: Settings,
    /// The workspace, if the address spells one out.
    pub workspace: Option<String>,
}

/// A way to one state and the store around it. It never downloads or writes the contents of a state.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Reads the locks on the configured state, changing nothing. Whatever could not be read is an error.
    async fn read(&self) -> Result<Reading>;

    /// Releases the cleared lock and no other. The caller reads again whatever this returns, so an error may
    /// leave open whether the release took effect.
    async fn release(&self, clearance: Clearance) -> Result<Released>;

    /// Every state that one of `selections` covers, once each, with no request for an unlocked state.
    /// All the selections have this backend's [`Driver::store`].
    async fn list(&self, selections: &[Selection]) -> Result<Listing>;
}

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Reading {
    /// Whether the state has been stored yet. One that has not can still be locked.
    pub exists: bool,
    /// Everything that would stop Terraform from locking the state. Empty means free, unless `partial`.
    pub locks: Vec<Lock>,
    /// Set if the configuration leaves out a place where a lock could be. It is the answer when none is found.
    pub partial: Option<Error>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Released {
    /// The server accepted the release.
    Sent { warnings: Vec<String> },
    /// The lock was no longer as it was read, and nothing was changed.
    Changed,
}

#[derive(Debug, Clone)]
pub struct Selection {
    pub config: Config,
    pub extent: Extent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Every workspace of the configured state.
    Workspaces,
    /// Whatever is under the address. A key is a prefix, and a setting that is absent matches everything.
    Address,
    /// The whole database, container or bucket.
    Store,
}

#[derive(Debug, Clone, Default)]
pub struct Listing {
    pub entries: Vec<Entry>,
    /// What could not be read though the rest could: a selection, or one of its states, by the selection's index.
    pub failures: Vec<(usize, Error)>,
    pub warnings: Vec<String>,
}

impl Listing {
    /// Adds a state with its locks or, if they could not be read, a failure that names it.
    pub fn add(&mut self, state: State, selection: usize, locks: Result<Vec<Lock>>) {
        match locks {
            Ok(locks) => self.entries.push(Entry { state, selection, locks }),
            Err(error) => {
                let message = format!("{}, workspace {}: {}", state.address, state.workspace, error.message);
                self.failures.push((selection, Error { message, ..error }));
            }
        }
    }
}

#[derive(Debug, Clone)]
pub struct Entry {
    /// Equal to what [`Driver::locate`] gives for a configuration of this state.
    pub state: State,
    /// The index of the first selection that covers the state.
    pub selection: usize,
    /// As [`Backend::read`] would give them.
    pub locks: Vec<Lock>,
}
