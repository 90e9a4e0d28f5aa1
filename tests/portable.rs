//! Tests of the binary that need no lab, so that they also run on macOS and Windows.
#![cfg(feature = "local")]

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

/// Takes the lock that Terraform takes on a local state.
fn lock(state: &File) {
    #[cfg(unix)]
    rustix::fs::fcntl_lock(state, rustix::fs::FlockOperation::NonBlockingLockExclusive).unwrap();
    #[cfg(not(unix))]
    state.try_lock().unwrap();
}

#[track_caller]
fn tflatch(dir: &Path, args: &[&str], code: i32) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tflatch"));
    // Windows cannot load all of its libraries without this one.
    command.env_clear().envs(std::env::var_os("SystemRoot").map(|root| ("SystemRoot", root)));
    let output =
        command.env("TFLATCH_AUDIT_LOG", dir.join("audit.jsonl")).current_dir(dir).args(args).output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{args:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_local_lock_lasts_as_long_as_its_holder_keeps_the_file_open() {
    let temp = tempfile::tempdir().unwrap();
    let dir = temp.path();
    let schema = jsonschema::validator_for(&serde_json::from_str(&tflatch(dir, &["schema"], 0)).unwrap()).unwrap();
    let report = |args: &[&str], code| {
        let report: Value = serde_json::from_str(&tflatch(dir, &[args, &["--json"]].concat(), code)).unwrap();
        schema.validate(&report).unwrap();
        report
    };
    fs::write(dir.join("main.tf"), "terraform {\r\n  backend \"local\" {}\r\n}\r\n").unwrap();
    let state = File::create(dir.join("terraform.tfstate")).unwrap();
    assert_eq!(report(&["inspect"], 0)["status"], "free");

    lock(&state);
    let record = json!({"ID": "a-lock", "Operation": "OperationTypeApply", "Who": "sam@laptop"});
    fs::write(dir.join(".terraform.tfstate.lock.info"), record.to_string()).unwrap();
    let locked = report(&["inspect"], 4);
    assert_eq!((&locked["lock"]["id"], &locked["holder"]["verdict"]), (&json!("a-lock"), &json!("running")));
    // Windows does not say who holds a file lock.
    assert_eq!(locked["holder"]["pid"], json!(cfg!(unix).then(std::process::id)));
    assert_eq!(report(&["unlock", "--yes", "--lock-id", "a-lock", "--attest", "a guess"], 4)["outcome"], "refused");
    assert_eq!(report(&["list", "--check"], 4)["locks"][0]["lock"]["id"], "a-lock");

    drop(state);
    assert_eq!(report(&["verify", "--wait", "1m"], 0)["status"], "free");
}
