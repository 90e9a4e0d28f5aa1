//! The `local` backend: a lock that the kernel keeps on the state file for as long as its holder lives.

mod error;
mod kernel;
mod list;
mod read;
mod settings;

use async_trait::async_trait;
use tflatch_core::{
    Address, Backend, Clearance, Config, Driver, Error, ErrorKind, Listing, Reading, Released, Result, Selection,
    State, StoreKey,
};

use crate::settings::{Layout, StateFile};

const NAME: &str = "local";

pub struct Local;

impl Driver for Local {
    fn name(&self) -> &'static str {
        NAME
    }

    fn arguments(&self) -> &'static str {
        "path workspace_dir"
    }

    fn address(&self, _text: &str) -> Option<Result<Address>> {
        None
    }

    fn locate(&self, config: &Config) -> Result<State> {
        Ok(Layout::new(config).file(&config.workspace)?.state)
    }

    fn store(&self, config: &Config) -> Result<StoreKey> {
        Ok(StoreKey::of(Layout::new(config)))
    }

    fn open(&self, config: &Config) -> Result<Box<dyn Backend>> {
        Ok(Box::new(Layout::new(config).file(&config.workspace)?))
    }
}

#[async_trait]
impl Backend for StateFile {
    async fn read(&self) -> Result<Reading> {
        read::read(self)
    }

    /// A held lock has a live holder, which no verdict clears, so this is only a last line of defence.
    async fn release(&self, _clearance: Clearance) -> Result<Released> {
        Err(Error::new(ErrorKind::Unsupported, "a lock on a local state can be released only by its holder")
            .hint("Let the process that holds it finish, or stop it. The lock goes when the process does."))
    }

    async fn list(&self, selections: &[Selection]) -> Result<Listing> {
        list::list(selections)
    }
}
