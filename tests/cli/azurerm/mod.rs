//! What is particular to Azure. The contract suite has what it shares with other backends.

mod crashes;
mod credentials;
mod list;
mod network;
mod races;
mod sas;

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use tflatch_lab::gateway::{Reply, Request};
use tflatch_lab::{Azure, Cmd, Env, Fixture, Machine, Project, Remote, Tool, env};

use crate::support::Tflatch;

/// The blob of the project that [`project`] makes.
const BLOB: &str = "prod.tfstate";

/// The ID of a lock that [`lock_by_hand`] makes.
const LOCK_ID: &str = "83cf26d1-dc0a-de24-b954-fc940a11bf38";

/// When a SAS that is meant to work expires.
const FAR: &str = "2100-01-01T00:00:00Z";

fn with_sas(sas: &str) -> Env {
    env([("ARM_ACCESS_KEY", ""), ("ARM_SAS_TOKEN", sas)])
}

fn project(tool: Tool) -> (Azure, Project) {
    let azure = Azure::create();
    let project = azure.project(&Machine::new(), tool, "prod");
    (azure, project)
}

/// `tflatch COMMAND ADDRESS --json` for [`BLOB`], with no project.
fn by_address(azure: &Azure, machine: &Machine, command: &str) -> Cmd {
    machine.tflatch(&[command, "--json"]).args(azure.address("prod")).envs(azure.env())
}

/// `unlock`, with a person's word for the holder of `lock_id`.
fn attested(unlock: Cmd, lock_id: &str) -> Cmd {
    unlock.args(["--yes", "--lock-id", lock_id, "--attest", "asked everyone"])
}

/// A lock such as a run on another machine leaves, for tests that need many or need one quickly.
fn lock_by_hand(azure: &Azure, blob: &str) {
    let record = json!({"ID": LOCK_ID, "Operation": "OperationTypeApply", "Who": "ci@elsewhere"});
    azure.put(blob, &[("x-ms-meta-Terraformlockid", &BASE64_STANDARD.encode(record.to_string()))], b"{}");
    azure.lease(blob, "acquire", &[("lease-duration", "-1"), ("proposed-lease-id", LOCK_ID)]);
}

fn lease_by_hand(azure: &Azure, blob: &str) {
    azure.lease(blob, "acquire", &[("lease-duration", "-1")]);
}

fn break_by_hand(azure: &Azure) {
    azure.lease(BLOB, "break", &[("lease-break-period", "0")]);
}

fn lease_state(azure: &Azure) -> String {
    azure.head(BLOB).header("x-ms-lease-state").unwrap().to_owned()
}

fn record_id(azure: &Azure) -> String {
    azure.record(BLOB).unwrap()["ID"].as_str().unwrap().to_owned()
}

/// The ID of the lock that `inspect` reports as it exits with `code`.
#[track_caller]
fn lock_id(inspect: Cmd, code: i32) -> String {
    inspect.run().exits(code).json()["lock"]["id"].as_str().unwrap().to_owned()
}

fn is_ours(request: &Request) -> bool {
    request.header("user-agent").is_some_and(|agent| agent.starts_with("azsdk-rust") || agent.starts_with("tflatch"))
}

fn writes_metadata(request: &Request) -> bool {
    request.method == "PUT" && request.param("comp").as_deref() == Some("metadata")
}

fn lease_action(action: &'static str) -> impl Fn(&Request) -> bool + Send + Sync {
    move |request| request.header("x-ms-lease-action") == Some(action)
}

/// Holds one request back. Dropped without [`Self::resume`], the request never arrives.
struct Pause {
    progress: Receiver<()>,
    go: Sender<()>,
}

impl Pause {
    fn at(azure: &Azure, matches: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        let ((report, progress), (go, gate)) = (channel(), channel());
        azure.gateway.hook_once(matches, move |request, next| {
            report.send(()).unwrap();
            let Ok(()) = gate.recv() else { return Reply::Reset };
            let response = next(request);
            report.send(()).unwrap();
            response.into()
        });
        Self { progress, go }
    }

    #[track_caller]
    fn wait(&self) {
        self.progress.recv_timeout(Duration::from_secs(300)).expect("the request never came");
    }

    /// Returns once the server has answered the request.
    fn resume(self) {
        self.go.send(()).unwrap();
        self.wait();
    }
}
