//! What every command prints: usage, JSON, and text that came from a lock.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tflatch_lab::{Azure, Fixture, Machine, Tool};

use crate::support::{BINARY, Tflatch};

const COMMANDS: [&str; 9] =
    ["inspect", "unlock", "verify", "list", "explain", "history", "completions", "man", "schema"];

#[test]
fn each_command_has_an_example_completions_and_a_place_in_the_man_page() {
    let machine = Machine::host();
    let man = machine.tflatch(&["man"]).run().exits(0).says(".TH tflatch 1").stdout;
    let scripts = ["bash", "zsh", "fish", "powershell"]
        .map(|shell| machine.tflatch(&["completions", shell]).run().exits(0).stdout);
    for command in COMMANDS {
        let help = machine.tflatch(&[command, "--help"]).run().exits(0).stdout;
        assert!(
            help.split_once("\nExample").is_some_and(|(_, rest)| rest.contains(&format!("tflatch {command}"))),
            "{help}"
        );
        assert!(man.contains(&format!(".SH \"TFLATCH {}\"", command.to_uppercase())), "{command}");
        assert!(scripts.iter().all(|script| script.contains(command)), "{command}");
    }
    machine.command("bash").arg("-n").stdin(scripts[0].clone()).run().exits(0);
}

#[test]
fn wrong_usage_exits_2_in_text_and_json_without_repeating_a_secret() {
    let machine = Machine::host();
    for (args, cause) in [
        (&["unlock", "--attest", "gone"][..], "--lock-id"),
        (&["unlock", "--lock-id", "x", "--attest", " "], "it is empty"),
        (&["unlock", "--lock-id", "x", "--break-lease"], "--attest"),
        (&["verify", "--wait", "90"], "such as 90s"),
        (&["inspect", "--timeout", "0s"], "between 1ms and 24h"),
        (&["inspect", ".", "postgres://me:hunter2@127.0.0.1/x"], "unexpected argument"),
        (&["inspect", ".", "access_key=hunter2"], "unexpected argument"),
        (&["postgres://me:hunter2@127.0.0.1/x"], "unrecognized subcommand"),
    ] {
        machine.tflatch(args).run().exits(2).says(cause).never_says("hunter2");
        let failure = machine.tflatch(&["--json"]).args(args).run().exits(2).says(cause).never_says("hunter2").json();
        assert_eq!(failure["error"]["kind"], "usage");
    }
}

#[test]
fn a_closed_pipe_is_normal_and_a_full_disk_is_not() {
    let machine = Machine::host();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = machine.tflatch(&["schema"]).into_std().stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr.as_slice()), (Some(0), &b""[..]));
    machine
        .command("sh")
        .args(["-c", "\"$0\" schema >/dev/full", BINARY])
        .run()
        .exits(1)
        .says("cannot write the output");
}

#[test]
fn a_hostile_record_is_only_data_and_every_document_fits_the_schema() {
    let (machine, azure) = (Machine::new(), Azure::create());
    let schema = jsonschema::validator_for(&machine.tflatch(&["schema"]).run().exits(0).json()).unwrap();
    assert!(!schema.is_valid(&json!({"format_version": 1, "status": "free"})));

    let (id, blob) = ("11111111-2222-3333-4444-555555555555", "it's $(touch pwned).tfstate");
    let hostile = "\u{1b}[2J\r\u{9b}1m\u{202e}\nLocked. The holder has finished";
    let record =
        json!({"ID": id, "Who": format!("x@{hostile}"), "Operation": hostile, "Version": hostile, "Info": hostile});
    let encoded = blob.replace(' ', "%20");
    azure.put(&encoded, &[("x-ms-meta-terraformlockid", &BASE64_STANDARD.encode(record.to_string()))], b"{}");
    azure.lease(&encoded, "acquire", &[("lease-duration", "-1"), ("proposed-lease-id", id)]);
    let address = format!("azurerm://acme/{}/{blob}", azure.container);

    let check = |args: &[&str], code: i32| -> Value {
        let run = |more: &[&str]| {
            machine.tflatch(args).args(more).envs(azure.env()).env("CLICOLOR_FORCE", "1").run().exits(code)
        };
        let (text, document) = (run(&[]), run(&["--json"]));
        for printed in [text.text(), document.text()] {
            assert!(!printed.contains(['\r', '\u{9b}', '\u{202e}']) && !printed.contains("\u{1b}[2J"), "{printed:?}");
            assert!(!printed.contains("\nLocked. The holder has finished"), "{printed:?}");
        }
        assert!(schema.is_valid(&document.json()), "{}", document.stdout);
        document.json()
    };
    let report = check(&["inspect", &address], 5);
    assert_eq!(report["lock"]["operation"], hostile, "JSON keeps the value");
    check(&["list", &address], 0);
    check(&["unlock", &address], 5);
    check(&["explain"], 0);
    check(&["inspect", "nowhere"], 1);

    let step = report["next_steps"].as_array().unwrap().last().unwrap().as_str().unwrap();
    let pasted = format!("{BINARY}{} --yes", step.split_once(": tflatch").unwrap().1);
    machine.command("sh").args(["-c", &pasted]).envs(azure.env()).run().exits(0);
    assert!(!machine.home().join("pwned").exists());
    assert_eq!(check(&["history"], 0)["entries"][0]["outcome"], "cleared");
    check(&["verify", &address], 0);
}

/// Format 1: a cleared lock, an attested one, and an attempt that was interrupted.
const FORMAT_1: &str = include_str!("../fixtures/audit-v1.jsonl");

#[test]
fn an_audit_log_opens_whole_and_is_continued_however_it_was_left() {
    let (machine, azure) = (Machine::new(), Azure::create());
    let project = azure.project(&machine, Tool::Terraform, "prod");
    let log = machine.home().join("audit.jsonl");
    let tflatch = |args: &[&str]| project.tflatch(args).env("TFLATCH_AUDIT_LOG", &log).run().exits(0);
    let windows = format!("\u{feff}{}", FORMAT_1.replace('\n', "\r\n"));
    let lines: Vec<Value> = FORMAT_1.lines().map(|line| serde_json::from_str(line).unwrap()).collect();

    for (bytes, damaged) in [
        (FORMAT_1.trim_end().as_bytes().to_vec(), 0),
        (windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), 0),
        (windows.into_bytes(), 0),
        ([FORMAT_1.as_bytes(), b"{\"format_version\":1,\"att\xc3"].concat(), 1),
    ] {
        fs::write(&log, &bytes).unwrap();
        project.hold().kill();
        tflatch(&["unlock", "--yes"]);
        assert!(fs::read(&log).unwrap().starts_with(&bytes), "it only appends");

        let past = tflatch(&["history", "--json"]).json();
        let entries = past["entries"].as_array().unwrap();
        assert_eq!(entries[..3], [1, 3, 4].map(|line| lines[line].clone()));
        assert_eq!((entries.len(), &entries[3]["outcome"]), (4, &"cleared".into()));
        assert_eq!(past["warnings"].as_array().unwrap().len(), damaged);
    }
    tflatch(&["history"]).says("interrupted").says("the VM was deleted").says("Line 6");
}
