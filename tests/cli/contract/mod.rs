//! The promise, checked on every backend with both tools. Real applies take the locks, and a lock counts as gone
//! only when a real plan succeeds.

mod any;
mod remote;
mod stranded;

use serde_json::Value;
use tflatch_lab::{Cmd, Project};

use crate::support::Tflatch;

/// `contract!(name, Fixture)` runs what holds for every backend, and `contract!(name, Fixture, remote)` also what
/// holds for one on a server.
macro_rules! contract {
    ($name:ident, $fixture:ty) => {
        contract!(@tools $name, $fixture, []);
    };
    ($name:ident, $fixture:ty, remote) => {
        contract!(@tools $name, $fixture, [
            remote::failures_are_errors_and_never_free,
            remote::addresses_and_lists_show_what_a_directory_does,
            stranded::only_a_confirmed_and_recorded_unlock_clears_the_lock,
            stranded::another_machine_must_attest,
            stranded::a_lock_replaced_while_the_prompt_is_open_is_left_alone
        ]);
    };
    (@tools $name:ident, $fixture:ty, $more:tt) => {
        mod $name {
            contract!(@all terraform, Terraform, $fixture, $more);
            contract!(@all tofu, Tofu, $fixture, $more);
        }
    };
    (@all $module:ident, $tool:ident, $fixture:ty, [$($file:ident::$test:ident),*]) => {
        contract!(@tests $module, $tool, $fixture,
            any::a_live_holder_is_named_and_survives_every_flag,
            any::a_killed_holder_is_told_from_another_states_apply,
            any::waiting_ends_when_the_holder_does,
            any::each_workspace_has_its_own_lock
            $(, $file::$test)*
        );
    };
    (@tests $module:ident, $tool:ident, $fixture:ty, $($file:ident::$test:ident),*) => {
        mod $module {
            $(
                #[test]
                fn $test() {
                    crate::contract::$file::$test::<$fixture>(tflatch_lab::Tool::$tool);
                }
            )*
        }
    };
}

contract!(azurerm, tflatch_lab::Azure, remote);
contract!(pg, tflatch_lab::PgDatabase, remote);
contract!(s3_lock_file, tflatch_lab::S3LockFile, remote);
contract!(s3_dynamodb, tflatch_lab::S3DynamoDb, remote);
contract!(s3_both, tflatch_lab::S3Both, remote);
contract!(s3_minio, tflatch_lab::S3Minio, remote);
contract!(local, tflatch_lab::LocalFiles);

/// Runs a command for its JSON report, which must come with exit code `code`.
#[track_caller]
fn report(command: Cmd, code: i32) -> Value {
    let report = command.arg("--json").run().exits(code).json();
    assert_eq!(report["format_version"], 1, "{report:#}");
    report
}

#[track_caller]
fn assert_free(command: Cmd) -> Value {
    let report = report(command, 0);
    assert!(report["status"] == "free" && report["lock"].is_null() && report["holder"].is_null(), "{report:#}");
    report
}

/// Asserts the verdict and the exit code that goes with it.
#[track_caller]
fn assert_locked(command: Cmd, verdict: &str) -> Value {
    let report = report(command, code_of(verdict));
    assert!(report["status"] == "locked" && report["holder"]["verdict"] == verdict, "{report:#}");
    assert!(report["holder"]["evidence"][0].is_string(), "a verdict gives its reasons: {report:#}");
    report
}

/// Asserts an error of this kind, with nothing said about the state.
#[track_caller]
fn assert_error(command: Cmd, kind: &str) -> Value {
    let report = report(command, 1);
    assert!(report["error"]["kind"] == kind && report["status"].is_null(), "{report:#}");
    report["error"].clone()
}

fn code_of(verdict: &str) -> i32 {
    match verdict {
        "finished" => 3,
        "running" => 4,
        "unknown" => 5,
        _ => panic!("{verdict} is no verdict"),
    }
}

#[track_caller]
fn lock_id(report: &Value) -> String {
    report["lock"]["id"].as_str().unwrap_or_else(|| panic!("a lock always has an ID: {report:#}")).to_owned()
}

/// The lines of the machine's audit log.
fn audit(project: &Project) -> Vec<Value> {
    let log = std::fs::read_to_string(project.machine.audit_log()).unwrap_or_default();
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn inspect(project: &Project) -> Cmd {
    project.tflatch(&["inspect"])
}
