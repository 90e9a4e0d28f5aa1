//! Real servers and real Terraform for the tests, the demo and the benchmarks.
//!
//! ```ignore
//! let (machine, azure) = (Machine::new(), Azure::create());     // or PgDatabase::create()
//! let project = azure.project(&machine, Tool::Tofu, "prod");    // initialised, and applied once
//!
//! let holder = project.hold();                                  // a real apply, paused with the lock
//! let report = project.tflatch(&["inspect", "--json"]).run().exits(4).json();
//! assert_eq!(report["holder"]["pid"], holder.pid());
//! holder.kill();                                                // or holder.finish()
//!
//! azure.gateway.fail_once(|request| request.method == "PUT", Fault::Status(500));
//! project.tflatch(&["unlock"]).on_terminal().answer("yes").exits(0);
//! project.plan().exits(0);
//! ```
//!
//! `tflatch` there is `tests/cli/support.rs`'s shorthand for [`Project::command`] with the binary's path.
//!
//! The API is synchronous, and panics with the output of whatever failed. Programs are installed and servers started
//! on first use. Dropping a value ends what it started, and a watchdog clears up the rest when this process ends.
#![cfg(unix)]

mod authority;
pub mod campaign;
mod command;
pub mod entra;
pub mod fixtures;
pub mod gateway;
pub mod github;
mod machine;
mod net;
mod process;
mod project;
mod scratch;
pub mod site;
pub mod tools;

use std::time::{Duration, Instant};

pub use authority::{Authority, Identity};
pub use command::Cmd;
pub use fixtures::azurite::{Azure, Azurite};
pub use fixtures::local::LocalFiles;
pub use fixtures::pgbouncer::PgBouncer;
pub use fixtures::postgres::{PgDatabase, Postgres};
pub use fixtures::s3::{Bucket, S3Both, S3DynamoDb, S3LockFile, S3Minio};
pub use fixtures::{Fixture, Remote, Stranded};
pub use gateway::{Fault, Gateway};
pub use machine::Machine;
pub use net::{Relay, Server, closed_port};
pub use process::{Output, Process};
pub use project::{Holder, Project, Tool};
pub use rustix::process::Signal;
pub use scratch::{scratch_dir, unique};

/// Environment variables. A later one beats an earlier one of the same name.
pub type Env = Vec<(String, String)>;

pub fn env<V: ToString>(pairs: impl IntoIterator<Item = (&'static str, V)>) -> Env {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_string())).collect()
}

/// Only turns a hang into a failure, so it is far longer than anything takes on a busy machine.
const PATIENCE: Duration = Duration::from_secs(300);

/// Polls until `ready`, and panics if that never comes.
#[track_caller]
pub fn wait_until(what: &str, ready: impl FnMut() -> bool) {
    assert!(poll(ready), "gave up waiting until {what}");
}

fn poll(mut ready: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !ready() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep((start.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
    true
}
