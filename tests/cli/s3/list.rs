//! Listing a bucket, a prefix or a lock table.

use serde_json::{Value, json};
use tflatch_lab::fixtures::aws::Aws;
use tflatch_lab::gateway::Request;
use tflatch_lab::{Bucket, Fixture, Machine, S3Both, Tool};

use super::{by_address, denied, foreign_record, operation, report};
use crate::support::Tflatch;

const IDLE: usize = 30;

/// Idle states under `idle/`, and four locks: a file, an item, both in a workspace, and one on a state not yet stored.
fn fill(bucket: &Bucket) {
    let stored = ["app/file", "app/item-md5", "env:/dev/app/both"].map(str::to_owned);
    for key in (0..IDLE).map(|n| format!("idle/{n}")).chain(stored) {
        bucket.put(&key.replace(':', "%3A"), "{}");
        bucket.put_item(&format!("{key}-md5"), None);
    }
    bucket.put("app/", "");
    bucket.put("app/file.tflock", &foreign_record("file"));
    bucket.put_item("app/item-md5", Some(&foreign_record("item")));
    bucket.put("env%3A/dev/app/both.tflock", &foreign_record("both"));
    bucket.put_item("env:/dev/app/both", Some(&foreign_record("both")));
    bucket.put_item("new", Some(&foreign_record("new")));
}

/// How many states, and the IDs of their locks.
fn summary(listed: &Value) -> (usize, String) {
    let locks = listed["locks"].as_array().unwrap();
    let mut ids: Vec<_> = locks.iter().map(|lock| lock["lock"]["id"].as_str().unwrap()).collect();
    ids.sort_unstable();
    (listed["states"].as_u64().unwrap().try_into().unwrap(), ids.join(" "))
}

/// Pages of seven, so that a small bucket and table take several.
fn paged(request: &Request) -> Request {
    let mut request = request.clone();
    if request.param("list-type").is_some() {
        request.query += "&max-keys=7";
    } else if operation(&request) == "Scan" {
        let mut input: Value = serde_json::from_slice(&request.body).unwrap();
        input["Limit"] = json!(7);
        request = request.with_body(input.to_string());
    }
    request
}

#[test]
fn a_bucket_a_prefix_and_a_table_are_listed_with_no_request_for_an_idle_state() {
    let (machine, bucket) = (Machine::new(), Bucket::create(Aws::Moto));
    fill(&bucket);
    let table = format!("dynamodb_table={}", bucket.name);
    let list = |prefix| report(by_address(&machine, &bucket, &["list", "-c", &table], prefix), 0);
    let everything = (IDLE + 4, "both file item new".to_owned());

    let listed = list("");
    assert_eq!(summary(&listed), everything);
    assert_eq!(bucket.gateway.take_requests().len(), 2 + 4 * 3, "two listings, and three requests for each lock");
    let both = listed["locks"].as_array().unwrap().iter().find(|lock| lock["lock"]["id"] == "both").unwrap();
    assert_eq!(both["target"]["workspace"], "dev");
    let by_its_address = machine.tflatch(&["inspect", "-c", &table, both["target"]["address"].as_str().unwrap()]);
    assert_eq!(report(by_its_address.envs(bucket.env()), 5)["target"], both["target"]);

    assert_eq!(summary(&list("app/")), (3, "both file item".into()));
    assert_eq!(summary(&list("env:/dev/")), (1, "both".into()));
    assert_eq!(summary(&list("idle/")), (IDLE, String::new()));

    let files = report(by_address(&machine, &bucket, &["list"], ""), 0);
    assert_eq!(summary(&files), (IDLE + 3, "both file".into()));
    assert!(files["warnings"].to_string().contains("dynamodb_table"), "{files:#}");
    let items = report(machine.tflatch(&["list", "s3://", "-c", &table]).envs(bucket.env()), 0);
    assert_eq!(summary(&items), (IDLE + 4, "both item new".into()));

    bucket.gateway.hook(|request, next| next(&paged(request)).into());
    assert_eq!(summary(&list("")), everything);

    // A page that fails is a failure, not a shorter list.
    bucket.gateway.hook(|request, next| match request.param("continuation-token") {
        Some(_) => denied(request),
        None => next(&paged(request)).into(),
    });
    by_address(&machine, &bucket, &["list", "-c", &table], "").run().exits(1);

    bucket
        .gateway
        .hook(|request, next| if operation(request) == "Scan" { denied(request) } else { next(request).into() });
    let unscanned = list("app/");
    assert_eq!(summary(&unscanned), (3, "both file item".into()));
    assert!(unscanned["warnings"].to_string().contains("dynamodb:Scan"), "{unscanned:#}");
}

#[test]
fn a_tree_of_configurations_shares_its_listings() {
    let (machine, fixture) = (Machine::new(), S3Both::create());
    for n in 0..IDLE {
        fixture.uninitialised(&machine, Tool::Terraform, &format!("unit{n}"));
        fixture.put(&format!("unit{n}.tfstate"), "{}");
    }
    fixture.put("unit7.tfstate.tflock", &foreign_record("ours"));
    fixture.put("unit-of-others.tfstate.tflock", &foreign_record("theirs"));
    let list = || summary(&report(machine.tflatch(&["list", "infra"]).envs(fixture.env()), 0));
    assert_eq!(list(), (IDLE, "ours".into()));
    assert_eq!(fixture.gateway.take_requests().len(), 3 + 3, "keys, workspaces and table, and one lock");

    // A policy may allow only each state's own prefix.
    fixture.gateway.hook(|request, next| match request.param("prefix").as_deref() {
        Some("unit") => denied(request),
        _ => next(request).into(),
    });
    assert_eq!(list(), (IDLE, "ours".into()));
}

#[test]
fn what_cannot_be_read_is_a_failure_that_hides_nothing_else() {
    let (machine, fixture) = (Machine::new(), S3Both::create());
    for name in ["a", "b", "c"] {
        fixture.uninitialised(&machine, Tool::Terraform, name);
        fixture.put(&format!("{name}.tfstate.tflock"), &foreign_record(name));
    }
    let list = |code| report(machine.tflatch(&["list", "infra"]).envs(fixture.env()), code);
    let fails_alone = |says: &str| {
        let listed = list(1);
        assert_eq!(summary(&listed), (2, "a c".into()));
        let [failure] = listed["failures"].as_array().unwrap().as_slice() else { panic!("{listed:#}") };
        assert!(failure["target"].as_str().unwrap().ends_with('b') && failure.to_string().contains(says), "{failure}");
    };
    let refuse = |refused: fn(&Request) -> bool| {
        fixture
            .gateway
            .hook(move |request, next| if refused(request) { denied(request) } else { next(request).into() });
    };

    refuse(|request| request.path.ends_with("/b.tfstate.tflock"));
    fails_alone("The listing shows a lock");
    refuse(|request| matches!(request.param("prefix").as_deref(), Some("" | "b.tfstate")));
    fails_alone("s3:ListBucket");

    // Terraform works without the right to list the usual prefix of workspaces.
    refuse(|request| matches!(request.param("prefix").as_deref(), Some("" | "env:/")));
    let listed = list(0);
    assert_eq!(summary(&listed), (3, "a b c".into()));
    assert!(listed["warnings"].to_string().contains("workspaces other than default"), "{listed:#}");

    fixture.gateway.clear_hook();
    let block = fixture.block("b.tfstate", "dynamodb_table = \"absent\"");
    std::fs::write(machine.home().join("infra/b/backend.tf"), format!("terraform {{\n{block}\n}}\n")).unwrap();
    fails_alone("no such table");
}

#[test]
fn an_address_that_names_no_table_does_not_pass_for_unlocked() {
    let (machine, fixture) = (Machine::new(), tflatch_lab::S3DynamoDb::create());
    let project = fixture.project(&machine, Tool::Terraform, "prod");
    project.hold().kill();
    let list = || project.tflatch(&["list", "--check"]).arg(format!("s3://{}", fixture.name));
    list().run().exits(1).says("-c dynamodb_table=NAME");
    list().args(["-c", "use_lockfile=true"]).run().exits(0);
}
