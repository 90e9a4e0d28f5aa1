//! What the contract suite does not cover of the s3 backend.

mod credentials;
mod encryption;
mod halves;
mod list;
mod network;
mod probe;
mod release;
mod target;

use serde_json::{Value, json};
use tflatch_lab::fixtures::aws::failure;
use tflatch_lab::gateway::{Reply, Request};
use tflatch_lab::{Bucket, Cmd, Machine, Project, Tool};

use crate::support::Tflatch;

const STATE: &str = "prod.tfstate";
const LOCK_FILE: &str = "prod.tfstate.tflock";

#[track_caller]
fn report(command: Cmd, code: i32) -> Value {
    command.arg("--json").run().exits(code).json()
}

/// Asserts an error of this kind, and gives its message and hints.
#[track_caller]
fn error(command: Cmd, kind: &str) -> String {
    let report = report(command, 1);
    assert!(report["error"]["kind"] == kind && report["status"].is_null(), "{report:#}");
    report["error"].to_string()
}

/// A project for [`STATE`] with these backend arguments, in which nothing has been run.
fn project(bucket: &Bucket, tool: Tool, arguments: &str) -> Project {
    Project::new(&Machine::new(), tool, "prod", &bucket.block(STATE, arguments), bucket.env())
}

/// A command for the address of `key`, from a directory with no configuration.
fn by_address(machine: &Machine, bucket: &Bucket, args: &[&str], key: &str) -> Cmd {
    machine.tflatch(args).arg(format!("s3://{}/{key}", bucket.name)).envs(bucket.env())
}

/// The record of a run on some other machine, whose verdict is unknown.
fn foreign_record(id: &str) -> String {
    json!({"ID": id, "Operation": "OperationTypeApply", "Who": "sam@elsewhere", "Created": "2026-01-01T00:00:00Z"})
        .to_string()
}

fn attested(project: &Project, id: &str) -> Cmd {
    project.tflatch(&["unlock", "--yes", "--lock-id", id, "--attest", "seen to have ended"])
}

fn id_of(record: &str) -> String {
    serde_json::from_str::<Value>(record).unwrap()["ID"].as_str().unwrap().to_owned()
}

/// A request's DynamoDB operation, or else its method.
fn operation(request: &Request) -> &str {
    request.header("x-amz-target").and_then(|target| target.rsplit('.').next()).unwrap_or(request.method.as_str())
}

fn changes_a_lock(request: &Request) -> bool {
    match operation(request) {
        "PUT" | "DELETE" => request.path.ends_with(".tflock"),
        other => other == "DeleteItem",
    }
}

fn denied(request: &Request) -> Reply {
    failure(request, 403, "AccessDenied", "Access Denied").into()
}
