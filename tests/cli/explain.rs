//! `explain`, on the samples and on what real Terraform and OpenTofu print.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tflatch_lab::{Azure, Fixture, LocalFiles, Machine, PgDatabase, Project, S3DynamoDb, S3LockFile, Tool};

use crate::support::{BINARY, Tflatch};

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/lock-errors").join(name)
}

fn bytes(name: &str) -> Vec<u8> {
    std::fs::read(sample(name)).unwrap()
}

#[track_caller]
fn only(mut document: Value) -> Value {
    assert_eq!(document["errors"].as_array().unwrap().len(), 1, "{document:#}");
    document["errors"][0].take()
}

fn explained(project: &Project, log: &str, args: &[&str], exit: i32) -> Value {
    only(project.tflatch(&["explain", "--json"]).args(args).stdin(log).run().exits(exit).json())
}

#[test]
fn every_sample_gives_its_label_and_advice_that_fit_the_schema() {
    let machine = Machine::host();
    let schema = jsonschema::validator_for(&machine.tflatch(&["schema"]).run().json()).unwrap();
    let files = sample("").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let logs: Vec<_> = files.filter(|path| path.extension().is_some_and(|extension| extension == "txt")).collect();
    assert!(logs.len() >= 40);
    for log in logs {
        let labels: Value =
            serde_json::from_slice(&std::fs::read(log.with_extension("expected.json")).unwrap()).unwrap();
        let document = machine.tflatch(&["explain", "--json"]).arg(&log).run().exits(0).json();
        assert!(schema.is_valid(&document), "{document:#}");
        let (errors, labels) = (document["errors"].as_array().unwrap(), labels["errors"].as_array().unwrap());
        assert_eq!(errors.len(), labels.len(), "{log:?}");
        for (error, label) in errors.iter().zip(labels) {
            label.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&error[name], value, "{log:?}"));
            assert!(error["advice"][0].is_string());
            assert!(error["kind"] != "not_a_lock" || !error["advice"].to_string().contains("unlock"), "{log:?}");
        }
    }
}

#[test]
fn the_manual_shows_real_output() {
    let screen = Machine::host().tflatch(&["explain"]).stdin(bytes("pg-box.txt")).run().exits(0).stdout;
    assert!(include_str!("../../docs/explain.md").replace("\r\n", "\n").contains(&screen), "{screen}");
}

/// One real lock refuses a plan in each style of output, and is then followed to its end with `--target`.
fn a_real_refusal<F: Fixture>(tool: Tool, describes: &str, while_held: &str, under_the_next: &str) {
    let (machine, fixture) = (Machine::new(), F::create());
    let project = fixture.project(&machine, tool, "prod");
    project.workspace("eu").apply();
    let holder = project.hold();
    let live = project.tflatch(&["inspect", "--json"]).run().exits(4).json();
    let holder_id = if describes == "holder" { &live["lock"]["id"] } else { &Value::Null };

    let logs = ["-lock=true", "-no-color", "-json"].map(|style| project.tf(&["plan", style]).run().exits(1).text());
    assert!(logs[0].contains('\x1b'));
    for log in &logs {
        let error = explained(&project, log, &[], 0);
        let got = ["kind", "backend", "describes", "workspace", "holder_id", "operation"].map(|name| &error[name]);
        let operation = if describes == "holder" { "OperationTypeApply" } else { "OperationTypePlan" };
        assert_eq!(
            json!(got),
            json!(["held", live["target"]["backend"], describes, "eu", holder_id, operation]),
            "{log}"
        );
        assert_eq!(error["who"], format!("root@{}", machine.hostname()));
        assert!(error["created"].is_string() && error["version"].is_string(), "{log}");
        assert_eq!(error["advice"][1], "tflatch inspect -w eu");
    }

    let compared = |args: &[&str], exit| explained(&project, &logs[0], args, exit)["comparison"].take();
    assert_eq!(compared(&["--target", "."], 4), while_held);
    assert_eq!(compared(&["--target", ".", "-w", "default"], 0), "other_state");
    holder.finish();
    assert_eq!(compared(&["--target", "."], 0), "gone");
    let _next = project.hold();
    assert_eq!(compared(&["--target", "."], 4), under_the_next);
}

#[test]
fn a_real_pg_refusal_describes_the_refused_run() {
    Tool::ALL.into_iter().for_each(|tool| a_real_refusal::<PgDatabase>(tool, "requester", "unknown", "unknown"));
}

#[test]
fn a_real_azure_refusal_names_the_holder() {
    Tool::ALL.into_iter().for_each(|tool| a_real_refusal::<Azure>(tool, "holder", "still_held", "replaced"));
}

#[test]
fn a_real_s3_refusal_names_the_holder() {
    a_real_refusal::<S3LockFile>(Tool::Terraform, "holder", "still_held", "replaced");
    a_real_refusal::<S3DynamoDb>(Tool::Tofu, "holder", "still_held", "replaced");
}

#[test]
fn a_real_local_refusal_names_the_holder() {
    Tool::ALL.into_iter().for_each(|tool| a_real_refusal::<LocalFiles>(tool, "holder", "still_held", "replaced"));
}

#[test]
fn the_advised_command_clears_a_lock_that_force_unlock_did_not() {
    let (machine, azure) = (Machine::new(), Azure::create());
    let project = azure.project(&machine, Tool::Tofu, "prod");
    project.hold().kill();
    let log = project.tf(&["force-unlock", "-force", "1234"]).run().exits(1).text();
    let error = explained(&project, &log, &[], 0);
    assert_eq!(json!([error["kind"], error["reason"]]), json!(["release_failed", "wrong_id"]), "{log}");
    project.tflatch(&["explain", "--target", "."]).stdin(log).run().exits(3).says("still the one held");

    let mut steps = error["advice"].as_array().unwrap().iter().filter_map(Value::as_str);
    let unlock: Vec<_> = steps.find_map(|step| step.strip_prefix("tflatch unlock ")).unwrap().split(' ').collect();
    project.tflatch(&["unlock", "--yes"]).args(unlock).run().exits(0);
    project.plan().exits(0);
}

#[test]
fn a_wrong_passphrase_is_not_a_lock() {
    let encrypting = |passphrase: &str| {
        let settings = format!(
            "key_provider \"pbkdf2\" \"k\" {{\n passphrase = \"{passphrase}\"\n iterations = 200000\n}}\n\
             method \"aes_gcm\" \"m\" {{ keys = key_provider.pbkdf2.k }}\nstate {{ method = method.aes_gcm.m }}"
        );
        tflatch_lab::env([("TF_ENCRYPTION", settings)])
    };
    let project = LocalFiles::create().uninitialised(&Machine::new(), Tool::Tofu, "prod");
    project.with_env(encrypting("the right passphrase")).init().apply();
    let log = project.with_env(encrypting("another long passphrase")).plan().exits(1).text();
    let error = explained(&project, &log, &[], 0);
    assert_eq!(json!([error["kind"], error["reason"]]), json!(["not_a_lock", "decryption"]), "{log}");
    project.tflatch(&["explain"]).stdin(log).run().says("Unlocking will not help").says("TF_ENCRYPTION");
}

#[test]
fn a_terminal_is_told_that_a_paste_is_awaited() {
    let mut process = Machine::host().tflatch(&["explain"]).on_terminal();
    process.wait_for("Waiting for a paste").type_text("Error message: state blob is already locked\n\x04");
    process.wait().exits(0).says("azurerm");
}

#[test]
fn bad_input_is_a_clear_error() {
    let machine = Machine::host();
    machine.tflatch(&["explain", "absent.log"]).run().exits(1).says("cannot read absent.log");
    machine.tflatch(&["explain", "."]).run().exits(1).says("is a directory").says("--target");
    machine.tflatch(&["explain", "-w", "eu"]).run().exits(2).says("--target");
    machine.tflatch(&["explain", "-"]).stdin(*b"\x1f\x8b\x08").run().exits(1).says("compressed");
    let failure = machine.tflatch(&["explain", "--json", "/dev/zero"]).run().exits(1).json();
    assert!(failure["error"]["message"].as_str().unwrap().contains("longer than 16 MB"));
    machine.tflatch(&["explain"]).run().exits(0).says("No state lock error");
}

#[test]
fn memory_does_not_grow_with_the_log() {
    let mut child = Command::new(BINARY).arg("explain").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let status = format!("/proc/{}/status", child.id());
    let mut input = child.stdin.take().unwrap();
    let megabyte =
        ["module.app: Still creating... [10s elapsed]\n".repeat(24_000).as_bytes(), &bytes("az-box.txt")].concat();
    let mut peak_after = |megabytes: usize| -> u32 {
        (0..megabytes).for_each(|_| input.write_all(&megabyte).unwrap());
        let status = std::fs::read_to_string(&status).unwrap();
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    };
    let (early, late) = (peak_after(3), peak_after(16));
    drop(input);
    assert!(String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap().starts_with("Locked"));
    assert!(late < early + 4_096 && late < 64_000, "{early} kB, then {late} kB");
}
