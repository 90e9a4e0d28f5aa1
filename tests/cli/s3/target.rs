//! Which object a configuration or an address means, and when "free" can be said.

use tflatch_lab::fixtures::aws::Aws;
use tflatch_lab::{Bucket, Fixture, Machine, Project, S3Both, Tool};

use super::{LOCK_FILE, STATE, by_address, denied, error, foreign_record, operation, project, report};
use crate::support::Tflatch;

#[test]
fn a_configuration_with_no_locking_is_reported_as_that() {
    let bucket = Bucket::create(Aws::Moto);
    let project = project(&bucket, Tool::Terraform, "");
    let _holder = project.init().hold();
    for command in [&["inspect"][..], &["verify"], &["unlock", "--yes"]] {
        assert!(error(project.tflatch(command), "locking_disabled").contains("use_lockfile"));
    }
    assert_eq!(report(project.tflatch(&["list"]), 1)["failures"][0]["error"]["kind"], "locking_disabled");
}

#[test]
fn workspace_prefixes_and_odd_keys_lead_where_terraform_locks() {
    for (tool, key, prefix, workspace, object) in [
        (Tool::Terraform, "app/x", "teams/a", "dev", "teams/a/dev/app/x"),
        (Tool::Tofu, "app/x", "", "dev", "dev/app/x"),
        (Tool::Terraform, "./x", "env:", "dev", "env:/dev/x"),
        (Tool::Terraform, "./a b+é%20", "env:", "default", "./a b+é%20"),
    ] {
        let (machine, bucket) = (Machine::new(), Bucket::create(Aws::Moto));
        let locking = format!("use_lockfile = true\ndynamodb_table = \"{}\"", bucket.name);
        let block = bucket.block(key, &format!("{locking}\nworkspace_key_prefix = \"{prefix}\""));
        let project = Project::new(&machine, tool, "prod", &block, bucket.env());
        project.init().workspace(workspace).hold().kill();

        let locked = report(project.tflatch(&["inspect"]), 3);
        assert_eq!(locked["target"]["address"], format!("s3://{}/{object}", bucket.name));
        assert!(!locked.to_string().contains("only half"), "{locked:#}");

        // The command that a listing of the tree offers works from anywhere.
        let listed = report(machine.tflatch(&["list", "infra"]).envs(bucket.env()), 0);
        assert_eq!(listed["locks"][0]["target"], locked["target"]);
        let command = listed["next_steps"][0].as_str().unwrap().replacen("tflatch", crate::support::BINARY, 1);
        machine.command("sh").args(["-c", &format!("{command} --yes")]).envs(bucket.env()).run().exits(0);
        project.plan().exits(0);
    }
}

#[test]
fn an_address_is_free_only_once_it_says_where_to_look() {
    let (machine, fixture) = (Machine::new(), S3Both::create());
    let run = |args: &[&str], key| by_address(&machine, &fixture, args, key);
    let table = format!("dynamodb_table={}", fixture.name);
    fixture.put(STATE, "{}");
    fixture.put_item(STATE, Some(&foreign_record("item")));
    assert!(error(run(&["verify"], STATE), "config").contains("-c dynamodb_table="));
    assert_eq!(report(run(&["verify", "-c", &table], STATE), 5)["lock"]["id"], "item");
    assert_eq!(report(run(&["verify", "-c", "use_lockfile=true"], STATE), 0)["status"], "free");
    assert!(error(run(&["verify"], "prod.tfstat"), "no_such_state").contains(STATE));

    // A lock file is found unasked, also beside a table and by its own name.
    fixture.delete_item(STATE);
    fixture.put(LOCK_FILE, &foreign_record("file"));
    for command in [run(&["verify"], STATE), run(&["verify", "-c", &table], STATE), run(&["verify"], LOCK_FILE)] {
        assert_eq!(report(command, 5)["lock"]["id"], "file");
    }
    let cleared = report(run(&["unlock", "--yes", "--lock-id", "file", "--attest", "ended"], STATE), 0);
    assert!(cleared["outcome"] == "cleared" && cleared["warnings"].to_string().contains("DynamoDB"), "{cleared:#}");
    assert!(cleared["status_after"].is_null(), "the table was not read: {cleared:#}");
}

#[test]
fn a_missing_bucket_or_table_is_not_free() {
    let (machine, bucket) = (Machine::new(), Bucket::create(Aws::Moto));
    bucket.put(STATE, "{}");
    let table = format!("dynamodb_table={}", bucket.name);
    for (settings, missing) in [
        (["use_lockfile=true", "bucket=absent", &table], "no such bucket"),
        (["use_lockfile=false", "bucket=absent", &table], "no such bucket"),
        (["use_lockfile=true", "region=us-east-1", "dynamodb_table=absent"], "no such table"),
    ] {
        let verify = by_address(&machine, &bucket, &["verify"], STATE);
        let message = error(verify.args(settings.into_iter().flat_map(|setting| ["-c", setting])), "no_such_state");
        assert!(message.contains(missing), "{message}");
    }
}

#[test]
fn a_403_that_hides_a_404_is_free_only_if_a_listing_shows_it() {
    let bucket = Bucket::create(Aws::Moto);
    bucket.put(STATE, "{}");
    let project = project(&bucket, Tool::Terraform, "use_lockfile = true");

    // As S3 answers whoever may not list the bucket, or may list only a prefix.
    for (may_list, code) in [(false, 1), (true, 0)] {
        bucket.gateway.hook(move |request, next| match next(request) {
            response if response.status == 404 || (request.param("list-type").is_some() && !may_list) => {
                denied(request)
            }
            response => response.into(),
        });
        let verify = project.tflatch(&["verify"]).run().exits(code);
        assert_eq!(verify.text().contains("s3:ListBucket"), !may_list, "{verify}");
    }

    // The only prefix that may be listed is the state's exact key.
    bucket.gateway.hook(|request, next| match next(request) {
        response if response.status == 404 || request.param("prefix").is_some_and(|p| p != STATE) => denied(request),
        response => response.into(),
    });
    assert_eq!(report(project.tflatch(&["verify"]), 0)["status"], "free");

    bucket.put(LOCK_FILE, &foreign_record("hidden"));
    bucket
        .gateway
        .hook(|request, next| if request.path.ends_with(".tflock") { denied(request) } else { next(request).into() });
    assert!(error(project.tflatch(&["verify"]), "denied").contains("The lock file exists"));
}

#[test]
fn the_state_is_only_ever_asked_for_its_metadata_and_the_table_read_consistently() {
    let fixture = S3Both::create();
    let project = fixture.project(&Machine::new(), Tool::Terraform, "prod");
    project.hold().kill();
    fixture.gateway.take_requests();
    for command in [&["list"][..], &["unlock", "--yes"], &["inspect"]] {
        project.tflatch(command).run().exits(0);
    }
    let requests = fixture.gateway.take_requests();
    let mut on_state: Vec<_> = requests.iter().filter(|request| request.path.ends_with(STATE)).map(operation).collect();
    on_state.dedup();
    assert_eq!(on_state, ["HEAD"]);
    for read in requests.iter().filter(|request| matches!(operation(request), "GetItem" | "Scan")) {
        assert!(String::from_utf8_lossy(&read.body).contains("\"ConsistentRead\":true"), "{read:?}");
    }
}
