//! The lock model and backend trait of tflatch. This crate does no I/O.
//!
//! A [`Driver`] turns a [`Config`] into a [`Backend`]. Reading it gives [`Lock`]s. Releasing one takes a
//! [`Clearance`], which only a finished [`Verdict`] or an attestation can produce.

mod backend;
mod clearance;
mod config;
mod error;
mod lock;
mod record;
mod state;
mod text;

pub use backend::{Address, Backend, Driver, Entry, Extent, Listing, Reading, Released, Selection, StoreKey};
pub use clearance::{Actor, Attestation, Clearance, Refusal, Verdict};
pub use config::{Config, DEFAULT_WORKSPACE, Env, Settings, Tool};
pub use error::{Error, ErrorKind, Result, nearest_first};
pub use lock::{Client, Holding, Lock, Release, Session, Suspects};
pub use record::{Record, Who, without_secrets};
pub use state::{Likeness, Locator, State, StateKey};
pub use text::decode;
