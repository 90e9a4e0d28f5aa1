//! Only the lock that was read is released, whatever the server and whenever the interruption.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use serde_json::json;
use tflatch_lab::fixtures::aws::{ACCOUNT, Aws, failure};
use tflatch_lab::gateway::{Reply, Request};
use tflatch_lab::{Bucket, Fault, Fixture, Machine, Project, S3Both, S3DynamoDb, S3LockFile, S3Minio, Tool};

use super::{LOCK_FILE, STATE, attested, changes_a_lock, error, foreign_record, id_of, operation, project, report};
use crate::support::Tflatch;

fn stranded(fixture: &impl Fixture, tool: Tool) -> Project {
    let project = fixture.project(&Machine::new(), tool, "prod");
    project.hold().kill();
    project
}

/// While tflatch's first write to the lock is on the wire, someone forces the lock and a real apply takes a new one.
fn a_lock_swapped_in_survives(fixture: &impl Fixture, bucket: &Bucket, tool: Tool) {
    let project = stranded(fixture, tool);
    let id = id_of(&bucket.get(LOCK_FILE).or_else(|| bucket.item(STATE)).unwrap());
    let (elsewhere, (send, newcomer)) = (project.on(&Machine::new()), mpsc::channel());
    bucket.gateway.hook_once(changes_a_lock, move |request, next| {
        elsewhere.tf(&["force-unlock", "-force", &id]).run().exits(0);
        send.send(elsewhere.hold()).unwrap();
        next(request).into()
    });
    assert_eq!(report(project.tflatch(&["unlock", "--yes", "--timeout", "5m"]), 6)["outcome"], "changed");
    project.plan_is_blocked();
    // It ends well only if it finds its own record in every half.
    newcomer.recv().unwrap().finish();
    assert_eq!(bucket.keys(), [STATE], "no scratch object is left");
}

#[test]
fn a_lock_file_swapped_in_just_before_the_release_survives() {
    let fixture = S3LockFile::create();
    a_lock_swapped_in_survives(&fixture, &fixture, Tool::Terraform);
}

#[test]
fn an_item_swapped_in_just_before_the_release_survives() {
    let fixture = S3DynamoDb::create();
    a_lock_swapped_in_survives(&fixture, &fixture, Tool::Tofu);
}

#[test]
fn both_halves_swapped_in_just_before_the_release_survive() {
    let fixture = S3Both::create();
    a_lock_swapped_in_survives(&fixture, &fixture, Tool::Terraform);
}

#[test]
fn a_lock_swapped_in_just_before_the_release_survives_on_minio() {
    let fixture = S3Minio::create();
    a_lock_swapped_in_survives(&fixture, &fixture, Tool::Tofu);
}

/// A project whose state is locked by `old`, a run on another machine.
fn locked(server: Aws, arguments: &str) -> (Bucket, Project) {
    let bucket = Bucket::create(server);
    bucket.put(STATE, "{}");
    bucket.put(LOCK_FILE, &foreign_record("old"));
    let project = project(&bucket, Tool::Terraform, &format!("use_lockfile = true\n{arguments}"));
    (bucket, project)
}

fn writes(bucket: &Bucket) -> Vec<String> {
    let requests = bucket.gateway.take_requests();
    let name = |request: &Request| {
        format!("{}{}", operation(request), if request.header("if-match").is_some() { " if-match" } else { "" })
    };
    requests.iter().filter(|request| changes_a_lock(request)).map(name).collect()
}

fn deletes_the_file(request: &Request) -> bool {
    operation(request) == "DELETE" && changes_a_lock(request)
}

fn without_condition(request: &Request) -> Request {
    let mut request = request.clone();
    request.headers.remove("if-match");
    request
}

#[test]
fn only_a_server_that_ignores_the_condition_gets_a_takeover() {
    for (server, expected) in
        [(Aws::Moto, &["DELETE if-match"][..]), (Aws::Minio, &["PUT if-match", "DELETE if-match"])]
    {
        let (bucket, project) = locked(server, "");
        let cleared = report(attested(&project, "old"), 0);
        assert_eq!(cleared["warnings"].to_string().contains("taken over"), server == Aws::Minio, "{cleared:#}");
        assert_eq!(writes(&bucket), expected);
        assert_eq!(bucket.keys(), [STATE]);
    }
}

#[test]
fn a_server_that_honours_neither_condition_is_refused_with_both_halves_untouched() {
    let (bucket, project) = locked(Aws::Moto, "");
    bucket.put_item(STATE, Some(&foreign_record("old")));
    bucket.gateway.hook(|request, next| next(&without_condition(request)).into());
    let unlock = attested(&project, "old").args(["-c", &format!("dynamodb_table={}", bucket.name)]);
    assert!(error(unlock, "unsupported").contains("neither DELETE nor PUT"));
    assert_eq!(writes(&bucket), [""; 0]);
    assert_eq!(bucket.keys(), [STATE, LOCK_FILE]);
}

#[test]
fn a_404_for_a_missing_key_is_not_taken_for_an_honoured_condition() {
    let (bucket, project) = locked(Aws::Moto, "");
    let server = bucket.clone();
    bucket.gateway.hook(move |request, next| {
        if changes_a_lock(request) {
            server.put(LOCK_FILE, &foreign_record("newer"));
        }
        match operation(request) {
            "DELETE" if !server.keys().iter().any(|key| request.path.ends_with(key)) => {
                failure(request, 404, "NoSuchKey", "").into()
            }
            "DELETE" => next(&without_condition(request)).into(),
            _ => next(request).into(),
        }
    });
    report(attested(&project, "old"), 6);
    assert_eq!(id_of(&bucket.get(LOCK_FILE).unwrap()), "newer");
    bucket.gateway.clear_hook();
}

#[test]
fn a_server_that_rejects_the_condition_on_delete_gets_a_takeover() {
    let (bucket, project) = locked(Aws::Moto, "");
    bucket.gateway.hook(|request, next| match (operation(request), request.header("if-match")) {
        ("DELETE", Some(_)) => failure(request, 501, "NotImplemented", "").into(),
        _ => next(request).into(),
    });
    assert_eq!(report(attested(&project, "old"), 0)["outcome"], "cleared");
    assert_eq!(writes(&bucket), ["PUT if-match", "DELETE if-match", "DELETE"]);
}

#[test]
fn a_policy_for_the_exact_keys_is_enough_on_minio() {
    let (bucket, _) = locked(Aws::Minio, "");
    let arn = format!("arn:aws:s3:::{}", bucket.name);
    let allow = |actions: &[&str], resource| json!({"Effect": "Allow", "Action": actions, "Resource": resource});
    let policy = json!({"Version": "2012-10-17", "Statement": [
        allow(&["s3:ListBucket"], arn.clone()),
        allow(&["s3:GetObject", "s3:PutObject", "s3:DeleteObject"], format!("{arn}/{LOCK_FILE}")),
    ]});
    let role = format!("role_arn = \"arn:aws:iam::{ACCOUNT}:role/ops\"\npolicy = {:?}", policy.to_string());
    let project = project(&bucket, Tool::Terraform, &format!("use_lockfile = true\nassume_role = {{\n{role}\n}}"));

    // With no scratch object allowed, the probe is aimed at the lock file, and must harm a newer lock no more.
    let server = bucket.clone();
    bucket.gateway.hook_once(changes_a_lock, move |request, next| {
        server.put(LOCK_FILE, &foreign_record("newer"));
        next(request).into()
    });
    report(attested(&project, "old"), 6);
    assert_eq!(bucket.get(LOCK_FILE).unwrap(), foreign_record("newer"));
    assert_eq!(writes(&bucket), ["PUT if-match", "PUT if-match"]);
    assert_eq!(report(attested(&project, "newer"), 0)["outcome"], "cleared");
    assert_eq!(bucket.keys(), [STATE]);
}

#[test]
fn a_release_is_sent_once_and_the_next_read_decides() {
    for server in [Aws::Moto, Aws::Minio] {
        let (bucket, project) = locked(server, "");
        let count = || writes(&bucket).iter().filter(|write| write.starts_with("DELETE")).count();

        bucket.gateway.fail_once(deletes_the_file, Fault::Status(503));
        assert!(error(attested(&project, "old"), "backend").contains("still there"));
        assert_eq!(count(), 1);

        // A repeat of this one would, on MinIO, delete the lock that came after it.
        let other = bucket.clone();
        bucket.gateway.hook_once(deletes_the_file, move |request, next| {
            next(request);
            other.put(LOCK_FILE, &foreign_record("newer"));
            Reply::Reset
        });
        assert_eq!(report(attested(&project, "old"), 0)["outcome"], "retaken");
        assert_eq!((count(), id_of(&bucket.get(LOCK_FILE).unwrap())), (1, "newer".into()));
    }
}

#[test]
fn a_versioned_bucket_is_left_with_no_lock_of_any_age() {
    for server in [Aws::Moto, Aws::Minio] {
        let (bucket, project) = locked(server, "");
        let enabled = b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
        bucket.call("PUT", "?versioning", enabled).expect_success();
        bucket.put(LOCK_FILE, &foreign_record("later"));
        assert_eq!(report(attested(&project, "later"), 0)["outcome"], "cleared");
        assert_eq!(bucket.keys(), [STATE]);
    }
}

/// Starts an unlock, and returns when it is about to delete the lock file, which it never gets to do.
fn unlock_until_the_delete(bucket: &Bucket, project: &Project) -> tflatch_lab::Process {
    let arrived = Arc::new(AtomicBool::new(false));
    let seen = arrived.clone();
    bucket.gateway.hook_once(deletes_the_file, move |_, _| {
        seen.store(true, Ordering::SeqCst);
        Reply::Stall
    });
    let mut unlock = project.tflatch(&["unlock", "--yes", "--timeout", "5m"]).spawn();
    assert!(unlock.reaches(|_| arrived.load(Ordering::SeqCst)), "{}", unlock.text());
    unlock
}

#[test]
fn a_second_tflatch_sees_the_first_as_a_live_holder_and_clears_up_when_it_is_killed() {
    let fixture = S3Minio::create();
    let project = stranded(&fixture, Tool::Terraform);
    let id = id_of(&fixture.get(LOCK_FILE).unwrap());
    let first = unlock_until_the_delete(&fixture, &project);

    let second = report(attested(&project, &id), 4);
    assert_eq!(second["holder"]["pid"], json!(first.pid()));
    assert!(second["lock"]["id"].as_str().unwrap().starts_with(&format!("{id}-tflatch-")), "{second:#}");
    report(project.on(&Machine::new()).tflatch(&["unlock", "--yes"]), 5);
    project.plan_is_blocked().says("tflatch-unlock");

    first.signal(tflatch_lab::Signal::KILL);
    first.wait();
    assert_eq!(report(project.tflatch(&["unlock", "--yes", "--lock-id", &id]), 0)["outcome"], "cleared");
    project.plan().exits(0);
}

#[test]
fn a_rerun_clears_what_a_kill_between_the_halves_leaves() {
    let fixture = S3Both::create();
    let project = stranded(&fixture, Tool::Tofu);
    let id = id_of(&fixture.item(STATE).unwrap());
    let first = unlock_until_the_delete(&fixture, &project);
    first.signal(tflatch_lab::Signal::KILL);
    first.wait();

    assert_eq!(fixture.item(STATE), None);
    project.plan_is_blocked();
    assert_eq!(report(project.tflatch(&["unlock", "--yes", "--lock-id", &id]), 0)["outcome"], "cleared");
    project.plan().exits(0);
    assert!(fixture.item(&format!("{STATE}-md5")).is_some(), "the digest stays");
}
