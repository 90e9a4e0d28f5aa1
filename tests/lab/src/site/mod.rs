//! One state on any store, watched from the server's side. The campaign and the fault tests take their evidence from
//! here, and never from tflatch.

mod azure;
mod local;
mod pg;
mod pg_proxy;
mod s3;
mod wire;

use std::any::Any;

pub use wire::{Answer, Exchange, Hook};

use crate::{Env, Machine, Project, S3Both, S3DynamoDb, S3LockFile, S3Minio, Tool};

/// The name of a site's project and state.
const NAME: &str = "prod";

/// Follows the ID of a lock whose record is now a tflatch's.
pub const TAKEN_OVER: &str = "-tflatch";

/// Starts the ID of an Azure lease that has no record.
pub const BARE_LEASE: &str = "lease-";

/// A backend, with one way of locking.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Store {
    Pg,
    Azure,
    S3LockFile,
    S3DynamoDb,
    S3Both,
    Minio,
    Local,
}

impl Store {
    pub const ALL: [Self; 7] =
        [Self::Pg, Self::Azure, Self::S3LockFile, Self::S3DynamoDb, Self::S3Both, Self::Minio, Self::Local];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pg => "pg",
            Self::Azure => "azurerm",
            Self::S3LockFile => "s3-file",
            Self::S3DynamoDb => "s3-table",
            Self::S3Both => "s3-both",
            Self::Minio => "minio",
            Self::Local => "local",
        }
    }

    /// How many things on the server make up one lock.
    pub fn halves(self) -> usize {
        if self == Self::S3Both { 2 } else { 1 }
    }

    /// A new state, whose project has been initialised and applied once.
    pub fn open(self, machine: &Machine, tool: Tool) -> Box<dyn Site> {
        match self {
            Self::Pg => Box::new(pg::PgSite::open(machine, tool)),
            Self::Azure => Box::new(azure::AzureSite::open(machine, tool)),
            Self::S3LockFile => Box::new(s3::S3Site::<S3LockFile>::open(machine, tool)),
            Self::S3DynamoDb => Box::new(s3::S3Site::<S3DynamoDb>::open(machine, tool)),
            Self::S3Both => Box::new(s3::S3Site::<S3Both>::open(machine, tool)),
            Self::Minio => Box::new(s3::S3Site::<S3Minio>::open(machine, tool)),
            Self::Local => Box::new(local::LocalSite::open(machine, tool)),
        }
    }
}

/// Whatever must live for a lock to stay.
pub type Keep = Box<dyn Any + Send>;

pub trait Site: Send + Sync {
    fn project(&self) -> &Project;

    fn state_bytes(&self) -> Vec<u8>;

    /// The ID of each thing that blocks a run now, spelt as `--lock-id` takes it.
    fn locks(&self) -> Vec<String>;

    /// Puts `hook` around each request of a program that has [`Self::hooked`] in its environment.
    fn hook(&self, hook: Hook);

    fn hooked(&self) -> Env {
        Env::new()
    }

    /// Makes a program sign in over the network, so that those requests pass the hook too.
    fn signing_in(&self) -> Env {
        Env::new()
    }

    /// The environment of a run whose lock is to outlive it.
    fn stranding(&self) -> (Env, Keep) {
        (Env::new(), Box::new(()))
    }

    /// Repairs what a run that is killed as it writes the state breaks, apart from the lock.
    fn mend(&self) {}

    /// Notes the lock that is stranded now. The result strands it again, once the state is free.
    fn picture(&self) -> Box<dyn Fn() -> Keep + '_>;
}

fn id_in(record: &str) -> String {
    let record: serde_json::Value = serde_json::from_str(record).unwrap();
    let mark = if record["Operation"] == "tflatch-unlock" { TAKEN_OVER } else { "" };
    format!("{}{mark}", record["ID"].as_str().unwrap())
}
