//! The sample errors, and each backend's own messages.

use std::io::{self, Read};
use std::path::Path;

use serde_json::{Value, json};

use super::error::Reason;
use super::*;

const FIELDS: [&str; 9] = ["kind", "backend", "id", "path", "operation", "who", "version", "created", "describes"];
const ID: &str = "5b6ca38f-76c4-56a7-80fb-f83ac16d2d6c";
const CLOSING: &str = "Terraform acquires a state lock to protect the state from being written\nby multiple users";

#[derive(Debug, Clone)]
pub struct Sample {
    pub name: String,
    pub text: String,
    pub expected: Value,
}

pub fn samples() -> Vec<Sample> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/lock-errors");
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
    paths.sort();
    assert!(paths.len() >= 40);
    let read = |path: &Path| std::fs::read_to_string(path).unwrap();
    let sample = |path: &std::path::PathBuf| Sample {
        name: path.file_stem().unwrap().to_string_lossy().into_owned(),
        text: read(path),
        expected: serde_json::from_str::<Value>(&read(&path.with_extension("expected.json"))).unwrap()["errors"].take(),
    };
    paths.iter().map(sample).collect()
}

/// The errors in `log`, with the fields that the samples are labelled with.
pub fn labelled(log: impl AsRef<[u8]>) -> Value {
    let label = |error: &LockError| -> Value { FIELDS.iter().map(|name| (*name, json!(error)[name].take())).collect() };
    errors(log).iter().map(label).collect()
}

fn errors(log: impl AsRef<[u8]>) -> Vec<LockError> {
    scan(log.as_ref()).unwrap().errors
}

#[track_caller]
fn only(log: impl AsRef<[u8]>) -> LockError {
    let mut errors = errors(log);
    assert_eq!(errors.len(), 1, "{errors:#?}");
    errors.remove(0)
}

fn block(id: &str, path: &str) -> String {
    format!(
        "Lock Info:\n  ID:        {id}\n  Path:      {path}\n  Operation: OperationTypeApply\n  \
         Who:       CORP\\nancy@desk\n  Version:   1.9.8\n  Created:   2025-01-09 12:15:48.0027 +0000 UTC\n  Info:      \n"
    )
}

fn refusal(message: &str, block: &str) -> String {
    format!("Error: Error acquiring the state lock\n\nError message: {message}\n{block}\n{CLOSING}\n")
}

#[test]
fn every_sample_gives_its_label() {
    for sample in samples() {
        assert_eq!(labelled(&sample.text), sample.expected, "{}", sample.name);
    }
}

#[test]
fn each_backend_s_refusals_are_told_from_its_faults() {
    let table = r#"
        held conflict pg | Workspace is already locked: prod
        held creation_lock pg | Cannot lock workspace; already locked for workspace creation: prod
        not_a_lock denied pg | pq: permission denied for table states
        not_a_lock unreachable pg | dial tcp 192.0.2.1:5432: connect: connection refused
        not_a_lock missing pg | pq: relation "terraform_remote_state.states" does not exist
        not_a_lock other pg | pq: cannot execute INSERT in a read-only transaction
        held conflict azurerm | executing request: unexpected status 409 (409 There is already a lease present.)
        not_a_lock credentials azurerm | blobs.Client#GetProperties: StatusCode=403 Code="AuthenticationFailed"
        not_a_lock missing azurerm | executing request: unexpected status 404 with ContainerNotFound
        held conflict s3 | operation error DynamoDB: PutItem, StatusCode: 400, ConditionalCheckFailedException
        held conflict s3 | operation error S3: PutObject, StatusCode: 412 * GetObject, StatusCode: 403, AccessDenied
        held conflict s3 | operation error S3: PutObject, StatusCode: 409, api error ConditionalRequestConflict
        not_a_lock denied s3 | operation error S3: PutObject, StatusCode: 403, api error AccessDenied: Access Denied
        not_a_lock unsupported s3 | operation error S3: PutObject, StatusCode: 501, api error NotImplemented
        not_a_lock credentials s3 | ExpiredTokenException: The security token included in the request is expired
        not_a_lock table_schema s3 | ValidationException: One or more parameter values were invalid: Missing the key id
        not_a_lock missing gcs | writing "gs://b/default.tflock" failed: googleapi: Error 404: no bucket, notFound
        held conflict kubernetes | the state is already locked by another tofu client
        held conflict kubernetes | leases.coordination.k8s.io "lock-tfstate-default-a" already exists
        not_a_lock denied kubernetes | leases.coordination.k8s.io "lock-tfstate-default-a" is forbidden: User "x"
        not_a_lock denied consul | Unexpected response code: 403 (Permission denied)
        not_a_lock credentials http | HTTP remote state endpoint requires auth
        not_a_lock unreachable http | Failed to lock: POST https://git.example/lock giving up after 3 attempt(s)
        held conflict local | resource temporarily unavailable
        not_a_lock denied local | open terraform.tfstate: permission denied
        not_a_lock unsupported local | no locks available
        not_a_lock missing remote | resource not found
        held conflict oss | OTSConditionCheckFail Condition check failed.
        not_a_lock other azurerm | blobs.Client#AcquireLease: StatusCode=409 Code="ContainerBeingDeleted"
        not_a_lock other azurerm | executing request: unexpected status 409 with BlobArchived
        not_a_lock credentials azurerm | executing request: running Azure CLI: Please run 'az login' to setup account.
        not_a_lock credentials s3 | SSOProviderInvalidToken: the SSO session has expired or is invalid
        not_a_lock other s3 | MissingRegion: could not find region configuration
        not_a_lock unreachable s3 | operation error S3: PutObject, StatusCode: 500, api error InternalError
        not_a_lock unreachable http | LOCK http://state.example/app giving up after 3 attempt(s)
        not_a_lock denied local | open /srv/state/app.tfstate: permission denied
        not_a_lock denied local | mkdir terraform.tfstate.d/qa: permission denied
        held conflict gcs | writing "gs://b/unauthorized-alerts/default.tflock" failed: googleapi: Error 412
        held conflict kubernetes | leases.coordination.k8s.io "lock-tfstate-forbidden-a" already exists
        not_a_lock interrupted null | context canceled
        not_a_lock other null | something new"#;
    for (expected, message) in table.lines().filter_map(|row| row.trim().split_once(" | ")) {
        assert_eq!(gist(&only(refusal(message, ""))), expected, "{message}");
    }
}

#[test]
fn errors_with_other_headings_or_none_are_found() {
    let table = r#"
        release_failed wrong_id s3 | Failed to unlock state: lock ID "a" does not match existing lock ("b")
        release_failed wrong_id remote | Failed to unlock state: lock ID "a" does not match existing lock ID "o/w"
        release_failed wrong_id gcs | Failed to unlock state: Lock ID should be numerical value, got 'a'
        release_failed no_record s3 | Failed to unlock state: failed to retrieve lock info: unexpected end of JSON input
        release_failed no_record kubernetes | Error: Failed to unlock state: state is already unlocked
        release_failed no_record local | Failed to unlock state: LocalState not locked
        release_failed conflict local | Local state cannot be unlocked by another process
        release_failed credentials s3 | Error unlocking S3 state. Lock ID: 1\n\nError: ExpiredToken: expired
        held conflict azurerm | Error: Error loading state: state blob is already locked
        held conflict azurerm | Error message: state blob is already locked
        held conflict s3 | Error loading state: failed to lock s3 state: ConditionalCheckFailedException
        not_a_lock denied gcs | Error loading state: writing "gs://b/default.tflock" failed: googleapi: Error 403: no
        held conflict local | $ plan\nError: Failed to load state: read a.tfstate: The process cannot access the file because another process has locked a portion
        held conflict s3 | > Error message: operation error DynamoDB: PutItem, ConditionalCheckFailedException
        held cut_short null | Error: Error acquiring the state lock
        held cut_short null | Error: Error acquiring the state lock\n\nError message: 2 errors occurred:"#;
    for (expected, log) in table.lines().filter_map(|row| row.trim().split_once(" | ")) {
        assert_eq!(gist(&only(log.replace("\\n", "\n"))), expected, "{log}");
    }
}

fn gist(error: &LockError) -> String {
    format!("{} {} {}", json!(error.kind), json!(error.reason), json!(error.backend)).replace('"', "")
}

#[test]
fn look_alikes_are_no_errors() {
    for log in [
        "if grep -q 'Error acquiring the state lock' plan.log; then",
        "+ grep -q \"Error: Error acquiring the state lock\" plan.log",
        "echo \"Error: Error acquiring the state lock: state blob is already locked\"",
        "retryable_errors = [\n  \"(?s).*Error acquiring the state lock.*\",\n  \"state blob is already locked\",\n]",
        "patterns = [\n  \"Error: Error acquiring the state lock\",\n  \"ConditionalCheckFailedException\",\n]",
        "I keep seeing Error acquiring the state lock when the job is denied, or that the state blob is already locked.",
        "a1b2c3d fix: retry on Error acquiring the state lock\ne4f5a6b docs: timeouts",
        "## Error acquiring the state lock\n\nAsk in the channel.",
        "return fmt.Errorf(\"Failed to unlock state: %s\", err)",
        "Error: Inconsistent dependency lock file\nError message: ConditionalCheckFailedException",
        "Error: creating Blob: StatusCode=409 LeaseAlreadyPresent\nWho: me\nVersion: 2",
        "E: Could not get lock /var/lib/dpkg/lock - open (11: Resource temporarily unavailable)\nalready locked",
        "+ description = \"Alert on Error acquiring the state lock: ConditionalCheckFailedException\"",
        "# Error: Error acquiring the state lock is retried below\nError: Failed to lock state file: busy",
        "Acquiring state lock. This may take a few moments...\nTerraform state has been successfully unlocked!",
        "[DEBUG] backend-s3: Locked remote state: tf_backend.lock.operation=OperationTypePlan tf_backend.lock.who=a@b",
    ] {
        assert_eq!(errors(log), [], "{log}");
    }
}

#[test]
fn a_paste_may_start_or_stop_at_any_line() {
    let log = refusal("state blob is already locked", &block(ID, "tfstate/app.tfstate"));
    let lines: Vec<&str> = log.lines().collect();
    let whole = json!(only(&log));
    for part in (0..=7).map(|from| &lines[from..]).chain((1..lines.len()).map(|to| &lines[..to])) {
        let text = part.join("\n");
        let error = json!(only(&text));
        for (field, label) in [("id", "ID:"), ("path", "Path:"), ("who", "Who:"), ("created", "Created:")] {
            assert_eq!(&error[field], if text.contains(label) { &whole[field] } else { &Value::Null }, "{text}");
        }
        assert_eq!(error["kind"], "held");
        // The piece and the whole are one error, in either order.
        assert_eq!(json!(only(format!("{text}\n\n{log}"))), whole, "{text}");
        assert_eq!(json!(only(format!("{log}\n{text}"))), whole, "{text}");
    }
}

#[test]
fn stray_lines_do_not_get_into_values() {
    let log = refusal("state blob is already locked", &block(ID, "my states/app.tfstate"));
    let noisy = log.replace("\n  ", "\nmodule.app: Still creating... [10s elapsed]\n  ");
    assert_eq!(only(noisy), only(log));
}

#[test]
fn a_log_viewer_s_line_numbers_and_order_make_no_difference() {
    let held = refusal("state blob is already locked", &block(ID, "tfstate/app.tfstate"));
    let denied = refusal("2 errors occurred:\n* AccessDeniedException: no\n* unexpected end of JSON input", "");
    for log in [&held, &denied] {
        for form in ["{n}\n", "[plan:L{n}:3s] ", "logs/2_plan.txt-{n}-"] {
            let number = |(n, line): (u32, &str)| form.replace("{n}", &n.to_string()) + line + "\n";
            let numbered: String = (95..).zip(log.lines()).map(number).collect();
            assert_eq!(only(&numbered), only(log), "{numbered}");
        }
    }
    assert_eq!(only(held.lines().rev().collect::<Vec<_>>().join("\n")), only(&held));
    assert_eq!(only(format!("<failure message=\"{}\"/>", held.replace('\n', "&#10;"))), only(&held));
}

#[test]
fn a_request_id_is_never_the_lock_s() {
    let error = only("Error: Error acquiring the state lock\nLock Info:\nStatusCode: 400, RequestID: Q1W2E3");
    assert_eq!((error.id, error.holder_id), (None, None));
}

#[test]
fn a_block_with_no_path_does_not_make_a_fault_a_lock() {
    let error = only(refusal("EOF", &block(ID, "")));
    assert_eq!((error.kind, error.holder_id), (Kind::NotALock, None));
}

#[test]
fn a_run_that_lost_its_backend_is_warned_of_an_unsaved_state() {
    let error = only("Error: Error releasing the state lock\n\nError message: ExpiredTokenException: expired");
    assert!(advise(&error).notes.iter().any(|note| note.contains("errored.tfstate")));
}

#[test]
fn the_message_may_name_the_holder_and_the_workspace() {
    let http = only(refusal("HTTP remote state already locked:\nID=other", &block(ID, "")));
    assert_eq!((http.describes, http.holder_id.as_deref()), (Some(Describes::Requester), Some("other")));
    assert_eq!(advise(&http).steps.last().unwrap(), "terraform force-unlock other");
    let newer = only(refusal(&format!("HTTP remote state already locked: ID={ID}"), &block(ID, "")));
    assert_eq!(newer.describes, Some(Describes::Holder));

    let hcp = only(refusal("workspace already locked (lock ID:\n\"acme/billing\")", &block(ID, "")));
    assert_eq!((hcp.holder_id.as_deref(), hcp.workspace.as_deref()), (Some("acme/billing"), Some("billing")));

    for message in [
        "Error: Error releasing the state lock\n\nError message: failed to retrieve lock info for lock ID \"{}\": EOF",
        "Error unlocking S3 state. Lock ID: {}\n\nError: EOF",
    ] {
        assert_eq!(only(message.replace("{}", ID)).holder_id.as_deref(), Some(ID), "{message}");
    }

    let pg = only(refusal("Workspace is already locked:\nprod", &block(ID, "")));
    assert_eq!((pg.holder_id.as_deref(), pg.workspace.as_deref()), (None, Some("prod")));
    let advice = advise(&pg);
    assert!(advice.notes[0].contains("describes the refused run"));
    assert_eq!(advice.steps[1..], ["tflatch inspect -w prod", "tflatch unlock -w prod"]);
}

#[test]
fn values_in_commands_are_quoted() {
    let error = only(refusal("state blob is already locked", &block("$(id);x", "c/k.tfstateenv:-a&b")));
    assert_eq!(advise(&error).steps[2], "tflatch unlock --workspace='-a&b' --lock-id '$(id);x'");
}

#[test]
fn no_secret_survives_wherever_the_line_breaks() {
    const SECRET: &str = "Zq7Zq7Zq7Zq7Zq7Zq7Zq7";
    for form in [
        "Put \"https://acme.blob.core.windows.net/c/k?sv=1&sig=SECRET&se=2\": EOF",
        "parse postgres://tf:a@b/SECRET@db.example/state failed",
        "pq: bad host=db password=SECRET user=tf",
        "pq: bad host=db password='a b SECRET' user=tf",
        "DefaultEndpointsProtocol=https;AccountKey=SECRET==;",
        "sent Authorization: Bearer SECRET",
        "body {\"client_secret\": \"SECRET\"}",
        "with glpat-SECRET",
    ] {
        let message = format!("failed: {}", form.replace("SECRET", SECRET));
        // The breaks that fall on a space are those of wrapping between words.
        for at in 8..message.len() {
            let broken = format!("{}\n{}", &message[..at], message[at..].trim_start());
            let shown = json!(only(refusal(&broken, ""))).to_string();
            assert!(!shown.contains("Zq7"), "{broken}\n{shown}");
        }
    }
    let path = format!("https://acme.blob.core.windows.net/c/k?sv=1&sig={SECRET}");
    let error = only(refusal("state blob is already locked", &block(ID, &path)));
    assert_eq!(error.path.as_deref(), Some("https://acme.blob.core.windows.net/c/k"));
    assert_eq!(advise(&error).steps.last().unwrap(), "tflatch inspect azurerm://acme/c/k");
}

#[test]
fn attempts_that_differ_only_in_request_ids_count_once() {
    let attempt = |n: u32| refusal(&format!("AccessDeniedException: no\n\tstatus code: 400, request id: R{n}"), "");
    assert_eq!(only(attempt(1) + &attempt(2)).reason, Reason::Denied);
}

#[test]
fn errors_are_whole_across_every_window_boundary() {
    let id = |n: usize| format!("{n:08x}{}", &ID[8..]);
    let one = |n: usize| refusal("state blob is already locked", &block(&id(n), "c/k"));
    let filler = "ordinary output\n";
    let dense: String = (0..1_500).map(one).collect();
    let sparse: String = (0..12).map(|n| filler.repeat(1_000 * n) + &one(n)).collect();
    for (log, count) in [(json!({ "msg": dense }).to_string(), 1_500), (dense, 1_500), (sparse, 12)] {
        let found = errors(log);
        let whole = found.iter().filter(|error| error.backend.is_some() && error.created.is_some());
        assert!(whole.map(|error| error.id.clone().unwrap()).eq((0..count).map(id)));
        assert_eq!(found.len(), count);
    }
}

#[test]
fn a_long_run_of_errors_loses_none_whether_or_not_it_can_be_read_in_excerpts() {
    let id = |n: usize| format!("{n:08x}{}", &ID[8..]);
    // A lone hint is no error, but might be part of one that reaches further.
    for (stray, in_excerpts_only) in [("", true), ("grep 'Lock Info' plan.log\n", false)] {
        let work = b"R\xe9sum\xe9 \xe9\xe9\xe9\xe9 in Latin-1\n".repeat(100);
        let one = |n| {
            [&work, stray.as_bytes(), &work, refusal("state blob is already locked", &block(&id(n), "c/k")).as_bytes()]
                .concat()
        };
        let log: Vec<u8> = (0..130).flat_map(one).collect();
        assert!(errors(&log).into_iter().map(|error| error.id.unwrap()).eq((0..130).map(id)));
        window::each(log.as_slice(), |window| assert_eq!(in_excerpts(&window).is_some(), in_excerpts_only)).unwrap();
    }
}

#[test]
fn an_endless_line_is_refused() {
    let error = scan(b"a short line\n".chain(io::repeat(b'x'))).err().unwrap();
    assert!(error.message.contains("longer than 16 MB"));
}
