//! The scratch object with which a release tries the server's conditions.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use tflatch_lab::fixtures::aws::{ACCOUNT, Aws};
use tflatch_lab::gateway::{Reply, Request};
use tflatch_lab::{Bucket, Fault, Fixture, Machine, S3Both, Tool};

use super::{LOCK_FILE, STATE, attested, error, foreign_record, operation, project, report};
use crate::support::Tflatch;

fn is_scratch(request: &Request) -> bool {
    request.path.contains(".tflatch-probe-")
}

fn locked(server: Aws) -> Bucket {
    let bucket = Bucket::create(server);
    bucket.put(STATE, "{}");
    bucket.put(LOCK_FILE, &foreign_record("old"));
    bucket
}

#[test]
fn only_a_release_writes_and_a_scratch_object_is_no_state() {
    let fixture = S3Both::create();
    let project = fixture.uninitialised(&Machine::new(), Tool::Terraform, "prod");
    fixture.put(LOCK_FILE, &foreign_record("old"));
    fixture.put_item(STATE, Some(&foreign_record("old")));
    fixture.put(&format!("{LOCK_FILE}.tflatch-probe-1"), &foreign_record("scratch"));

    report(project.tflatch(&["inspect"]), 5);
    report(project.tflatch(&["unlock", "--yes"]), 5);
    assert_eq!(attested(&project, "old").args(["--dry-run", "--json"]).run().json()["outcome"], "dry_run");
    let listed = report(project.tflatch(&["list"]).arg(format!("s3://{}", fixture.name)), 0);
    assert_eq!((&listed["states"], listed["locks"].as_array().unwrap().len()), (&json!(1), 1));
    for request in fixture.gateway.take_requests() {
        assert!(matches!(operation(&request), "GET" | "HEAD" | "GetItem" | "Scan"), "{request:?}");
    }
}

#[test]
fn none_is_made_where_it_could_be_written_but_not_deleted() {
    let bucket = locked(Aws::Minio);
    let arn = format!("arn:aws:s3:::{}", bucket.name);
    let allow = |actions: &[&str], resource| json!({"Effect": "Allow", "Action": actions, "Resource": resource});
    let policy = json!({"Version": "2012-10-17", "Statement": [
        allow(&["s3:ListBucket"], arn.clone()),
        allow(&["s3:GetObject", "s3:PutObject"], format!("{arn}/*")),
        allow(&["s3:DeleteObject"], format!("{arn}/*.tflock")),
    ]});
    let role = format!("role_arn = \"arn:aws:iam::{ACCOUNT}:role/ops\"\npolicy = {:?}", policy.to_string());
    let project = project(&bucket, Tool::Terraform, &format!("use_lockfile = true\nassume_role = {{\n{role}\n}}"));
    assert_eq!(report(attested(&project, "old"), 0)["outcome"], "cleared");
    assert_eq!(bucket.keys(), [STATE]);
}

#[test]
fn none_is_left_whichever_request_fails() {
    let bucket = locked(Aws::Moto);
    let project = project(&bucket, Tool::Terraform, "use_lockfile = true");
    for (failing, arrives) in (0..5).flat_map(|failing| [(failing, true), (failing, false)]) {
        bucket.put(LOCK_FILE, &foreign_record("old"));
        let seen = AtomicUsize::new(0);
        bucket.gateway.hook(move |request, next| {
            if !is_scratch(request) || seen.fetch_add(1, Ordering::SeqCst) != failing {
                return next(request).into();
            }
            if arrives {
                next(request);
            }
            Reply::Reset
        });
        let cleared = attested(&project, "old").run().code == 0;
        assert_eq!(bucket.keys(), [STATE, LOCK_FILE][..if cleared { 1 } else { 2 }], "request {failing}");
    }

    // One that cannot be removed is named.
    bucket.put(LOCK_FILE, &foreign_record("old"));
    let server = bucket.clone();
    bucket.gateway.hook(move |request, next| {
        let removes = operation(request) == "DELETE" && request.header("if-match").is_none();
        if removes && server.keys().len() > 2 { Fault::Status(503).inject(request, next) } else { next(request).into() }
    });
    let message = error(attested(&project, "old"), "backend");
    bucket.gateway.clear_hook();
    assert!(message.contains(&bucket.keys()[2]), "{message}");
}
