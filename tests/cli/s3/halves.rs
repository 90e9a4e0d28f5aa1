//! A lock file and an item that do not agree, or hold no record.

use tflatch_lab::gateway::Request;
use tflatch_lab::{Fixture, Machine, S3Both, S3Minio, Tool, wait_until};

use super::{LOCK_FILE, STATE, attested, changes_a_lock, foreign_record, id_of, report};
use crate::support::Tflatch;

#[test]
fn either_half_alone_blocks_and_is_cleared() {
    let fixture = S3Both::create();
    let project = fixture.project(&Machine::new(), Tool::Terraform, "prod");
    for (file_stays, named) in [(true, "The lock file"), (false, "The item in the DynamoDB table")] {
        project.hold().kill();
        let whole = report(project.tflatch(&["inspect"]), 3);
        assert!(!whole.to_string().contains("only half"), "{whole:#}");
        if file_stays {
            fixture.delete_item(STATE)
        } else {
            fixture.delete(LOCK_FILE)
        }
        project.plan_is_blocked();
        project.tflatch(&["inspect"]).run().exits(3).says(named).says("only half");
        let cleared = report(project.tflatch(&["unlock", "--yes"]), 0);
        assert!(cleared["outcome"] == "cleared" && cleared["lock"]["id"] == whole["lock"]["id"], "{cleared:#}");
        project.plan().exits(0);
    }
}

#[test]
fn halves_with_different_ids_are_judged_and_released_apart() {
    let fixture = S3Both::create();
    let project = fixture.project(&Machine::new(), Tool::Tofu, "prod");
    project.hold().kill();
    let dead = id_of(&fixture.get(LOCK_FILE).unwrap());
    fixture.put_item(STATE, Some(&foreign_record("other")));

    let listed = report(project.tflatch(&["list"]), 0);
    let verdicts: Vec<_> = listed["locks"].as_array().unwrap().iter().map(|lock| &lock["holder"]["verdict"]).collect();
    assert_eq!(verdicts, ["finished", "unknown"]);
    assert_eq!(report(project.tflatch(&["unlock", "--yes"]), 5)["outcome"], "refused");

    assert_eq!(report(project.tflatch(&["unlock", "--yes", "--lock-id", &dead]), 0)["outcome"], "cleared");
    assert_eq!((fixture.get(LOCK_FILE), fixture.item(STATE)), (None, Some(foreign_record("other"))));
    assert_eq!(report(project.tflatch(&["verify"]), 5)["lock"]["id"], "other");
    report(attested(&project, "other"), 0);
    project.plan().exits(0);
}

#[test]
fn a_lock_that_arrives_between_two_releases_is_spared_and_the_outcome_is_true() {
    for (arrives_in_table, code, outcome) in [(false, 0, "retaken"), (true, 6, "changed")] {
        let fixture = S3Both::create();
        let project = fixture.project(&Machine::new(), Tool::Terraform, "prod");
        project.hold().kill();
        let dead = id_of(&fixture.get(LOCK_FILE).unwrap());
        fixture.put_item(STATE, Some(&fixture.item(STATE).unwrap().replace(&dead, "second")));
        let (bucket, newer) = (fixture.0.clone(), foreign_record("newer"));
        let deletes_the_file = |request: &Request| request.method == "DELETE" && request.path.ends_with(".tflock");
        fixture.gateway.hook_once(deletes_the_file, move |request, next| {
            let reply = next(request);
            if arrives_in_table {
                bucket.put_item(STATE, Some(&newer))
            } else {
                bucket.put(LOCK_FILE, &newer)
            }
            reply.into()
        });

        let unlocked = report(project.tflatch(&["unlock", "--yes"]), code);
        assert_eq!(unlocked["outcome"], outcome);
        assert_eq!(unlocked["warnings"].to_string().contains("was released first"), arrives_in_table);
        let left = report(project.tflatch(&["inspect"]), 5);
        assert_eq!((&left["lock"]["id"], &left["other_locks"]), (&"newer".into(), &serde_json::json!([])));
    }
}

#[test]
fn a_lock_file_with_no_record_has_a_token_and_is_released_exactly() {
    let fixture = S3Minio::create();
    let project = fixture.project(&Machine::new(), Tool::Terraform, "prod");
    let token = || {
        let locked = report(project.tflatch(&["inspect"]), 5);
        assert!(locked["lock"]["who"].is_null(), "{locked:#}");
        locked["lock"]["id"].as_str().unwrap().to_owned()
    };
    for body in ["", "{\"ID\": \"cut sho", "{}"] {
        fixture.put(LOCK_FILE, body);
        project.plan_is_blocked();
        assert_eq!(token(), token());
        assert_eq!(report(attested(&project, &token()), 0)["outcome"], "cleared", "{body:?}");
    }
    project.plan().exits(0);

    fixture.put(LOCK_FILE, "");
    let first = token();
    wait_until("a later empty file has another token", || {
        fixture.put(LOCK_FILE, "");
        token() != first
    });
    let bucket = fixture.0.clone();
    fixture.gateway.hook_once(changes_a_lock, move |request, next| {
        bucket.put(LOCK_FILE, &foreign_record("newer"));
        next(request).into()
    });
    report(attested(&project, &token()), 6);
    assert_eq!(fixture.get(LOCK_FILE).unwrap(), foreign_record("newer"));
}

#[test]
fn an_item_with_no_record_has_a_token_and_is_released_exactly() {
    let fixture = S3Both::create();
    let project = fixture.project(&Machine::new(), Tool::Terraform, "prod");
    for info in [None, Some("frozen for the audit")] {
        fixture.put_item(STATE, info);
        project.plan_is_blocked();
        let locked = report(project.tflatch(&["inspect"]), 5);
        let token = locked["lock"]["id"].as_str().unwrap();

        let bucket = fixture.0.clone();
        fixture.gateway.hook_once(changes_a_lock, move |request, next| {
            bucket.put_item(STATE, Some(&foreign_record("newer")));
            next(request).into()
        });
        report(attested(&project, token), 6);
        assert_eq!(fixture.item(STATE).unwrap(), foreign_record("newer"));

        fixture.put_item(STATE, info);
        assert_eq!(report(attested(&project, token), 0)["outcome"], "cleared");
    }
    project.plan().exits(0);
}
