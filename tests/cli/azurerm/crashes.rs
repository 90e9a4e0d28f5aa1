//! Each state that a crash can leave, made by killing the real tool at that very request.

use serde_json::Value;
use tflatch_lab::{Signal, wait_until};

use super::*;

fn kill_at(azure: &Azure, command: Cmd, matches: impl Fn(&Request) -> bool + Send + Sync + 'static) {
    let pause = Pause::at(azure, matches);
    let process = command.spawn();
    pause.wait();
    process.signal(Signal::KILL);
    process.wait();
}

/// The blob's bytes, and its headers but for those that an unlock may change.
fn contents(azure: &Azure) -> (Vec<u8>, Vec<String>) {
    let blob = azure.call("GET", &format!("/{BLOB}"), &[], b"").expect_success();
    let kept = |name: &str| name.starts_with("content-") || name.starts_with("x-ms-meta-") || name == "cache-control";
    let headers = blob.headers.iter().filter(|(name, _)| kept(name.as_str()) && *name != "x-ms-meta-terraformlockid");
    let mut headers: Vec<_> = headers.map(|(name, value)| format!("{name}: {value:?}")).collect();
    headers.sort();
    (blob.body, headers)
}

/// What tflatch has asked of the server since the last call, a word for each request.
fn our_requests(azure: &Azure) -> String {
    let word = |request: &Request| {
        let action = request.header("x-ms-lease-action").map(str::to_owned).or(request.param("comp"));
        let is_probe = request.header("x-ms-lease-id").is_some();
        assert!(request.method != "PUT" || request.header("if-match").is_some(), "unconditional: {request:?}");
        action.unwrap_or_else(|| if is_probe { "probe".into() } else { request.method.to_string() })
    };
    azure.gateway.take_requests().iter().filter(|request| is_ours(request)).map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_lease_with_its_record_is_released_and_nothing_else_changes() {
    for tool in Tool::ALL {
        let (azure, project) = project(tool);
        let metadata = [("x-ms-meta-owner", "team a"), ("x-ms-meta-cost", "7")];
        azure.call("PUT", &format!("/{BLOB}?comp=metadata"), &metadata, b"").expect_success();
        project.hold().kill();
        let id = record_id(&azure);
        // Names that sort differently for Azure than by their bytes, and settings that a careless write would reset.
        let record = azure.head(BLOB).header("x-ms-meta-terraformlockid").unwrap().to_owned();
        let more = [
            ("x-ms-meta-a1", "1"),
            ("x-ms-meta-a_b", "2"),
            ("x-ms-meta-terraformlockid", &record),
            ("x-ms-lease-id", &id),
        ];
        azure.call("PUT", &format!("/{BLOB}?comp=metadata"), &[&metadata[..], &more].concat(), b"").expect_success();
        let settings = [
            ("x-ms-blob-content-type", "text/x-state"),
            ("x-ms-blob-cache-control", "no-cache"),
            ("x-ms-lease-id", &id),
        ];
        azure.call("PUT", &format!("/{BLOB}?comp=properties"), &settings, b"").expect_success();
        let before = contents(&azure);

        assert_eq!(lock_id(project.tflatch(&["inspect", "--json"]), 3), id);
        assert_eq!(our_requests(&azure), "HEAD probe");
        project.tflatch(&["unlock", "--yes"]).run().exits(0);
        let requests = our_requests(&azure);
        assert!(requests.contains("probe release metadata HEAD") && !requests.contains("GET"), "{requests}");
        assert_eq!((contents(&azure), azure.record(BLOB)), (before, None));

        azure.call("PUT", &format!("/{BLOB}?comp=metadata"), &metadata, b"").expect_success();
        project.plan().exits(0);
    }
}

#[test]
fn a_lease_with_no_record_is_broken_only_on_request() {
    for tool in Tool::ALL {
        let (azure, project) = project(tool);
        kill_at(&azure, project.tf(&["plan"]), writes_metadata);
        project.plan_is_blocked();
        let before = contents(&azure);

        let report = project.tflatch(&["inspect", "--json"]).run().exits(5).says("has no lock record").json();
        let id = report["lock"]["id"].as_str().unwrap();
        assert_eq!(report["lock"]["who"], Value::Null);
        let unlock = project.tflatch(&["unlock", "--json"]);
        unlock.clone().arg("--yes").run().exits(5);
        unlock.clone().args(["--yes", "--break-lease"]).run().exits(2);
        attested(unlock.clone(), id).run().exits(5).says("--break-lease");
        attested(unlock.clone(), "lease-0").arg("--break-lease").run().exits(6);
        assert_eq!(lease_state(&azure), "leased");

        azure.gateway.take_requests();
        attested(unlock.clone(), id).arg("--break-lease").run().exits(0).says("cleared");
        let breaks: Vec<_> = azure.gateway.take_requests().into_iter().filter(lease_action("break")).collect();
        assert!(matches!(&breaks[..], [only] if only.header("x-ms-lease-break-period") == Some("0")));
        assert_eq!(contents(&azure), before);

        // With nothing written in between, only our own change of the ETag tells the next lease from the last.
        lease_by_hand(&azure, BLOB);
        attested(unlock, id).arg("--break-lease").run().exits(6);
        break_by_hand(&azure);
        project.plan().exits(0);
    }
}

#[test]
fn an_earlier_holders_record_is_never_shown_as_the_holder() {
    for tool in Tool::ALL {
        let (azure, project) = project(tool);
        project.hold().kill();
        let earlier = record_id(&azure);
        break_by_hand(&azure);
        kill_at(&azure, project.tf(&["plan"]), writes_metadata);
        project.plan_is_blocked().says(&earlier);
        project.tf(&["force-unlock", "-force", &earlier]).run().exits(1);

        // Taken at its word, the record is of a dead process on this machine: finished.
        let inspect = project.tflatch(&["inspect", "--json"]).run();
        let report = inspect.exits(5).says("earlier holder's").never_says(&earlier).json();
        assert_eq!([&report["lock"]["who"], &report["lock"]["created"]], [&Value::Null; 2]);
        let unlock = project.tflatch(&["unlock"]);
        attested(unlock.clone(), &earlier).arg("--break-lease").run().exits(6);
        attested(unlock, report["lock"]["id"].as_str().unwrap()).arg("--break-lease").run().exits(0);
        assert_eq!(azure.record(BLOB), None);
        project.plan().exits(0);
    }
}

#[test]
fn a_lock_on_the_empty_blob_of_a_first_init_is_released() {
    for tool in Tool::ALL {
        let (azure, machine) = (Azure::create(), Machine::new());
        let project = azure.uninitialised(&machine, tool, "prod");
        kill_at(&azure, project.tf(&["init"]), |request| !request.body.is_empty());
        project.tf(&["init"]).run().exits(1).says("already locked");

        let report = by_address(&azure, &machine, "inspect").run().exits(3).says("still empty").json();
        assert_eq!(report["lock"]["operation"], "init");
        by_address(&azure, &machine, "unlock").arg("--yes").run().exits(0);
        assert_eq!(contents(&azure).0, b"");
        by_address(&azure, &machine, "verify").run().exits(0);
        project.init().plan().exits(0);
    }
}

#[test]
fn a_record_with_no_lease_is_free() {
    for tool in Tool::ALL {
        let (azure, project) = project(tool);
        project.hold().kill();
        break_by_hand(&azure);
        project.tflatch(&["verify", "--json"]).run().exits(0).says("its lease was broken");
        azure.lease(BLOB, "release", &[("lease-id", &record_id(&azure))]);
        project.tflatch(&["unlock", "--yes", "--json"]).run().exits(0).says("already_free").says("but no lease");
        assert!(azure.record(BLOB).is_some());
        project.plan().exits(0);
    }
}

#[test]
fn a_missing_blob_or_container_is_an_error_with_near_names_and_is_not_created() {
    let (azure, machine) = (Azure::create(), Machine::new());
    azure.put("prods.tfstate", &[], b"{}");
    by_address(&azure, &machine, "unlock").arg("--yes").run().exits(1).says("no_such_state").says("prods.tfstate");
    assert_eq!(azure.head(BLOB).status, 404);

    for (command, key) in [("inspect", "/prods.tfstate"), ("list", "")] {
        let address = format!("azurerm://acme/x{}{key}", azure.container);
        let output = machine.tflatch(&[command, &address, "--json"]).envs(azure.env()).run();
        output.exits(1).says("has no container named").says(&format!("containers are: {}", azure.container));
    }
}

#[test]
fn leases_that_end_by_themselves_block_until_they_do() {
    let machine = Machine::new();
    let (finite, breaking) = (Azure::create(), Azure::create());
    lock_by_hand(&breaking, BLOB);
    breaking.lease(BLOB, "break", &[("lease-break-period", "60")]);
    by_address(&breaking, &machine, "inspect").run().exits(5).says(LOCK_ID).says("already breaking");
    attested(by_address(&breaking, &machine, "unlock"), LOCK_ID).run().exits(0);
    assert_eq!(lease_state(&breaking), "available");

    finite.put(BLOB, &[("x-ms-meta-terraformlockid", "not base64")], b"{}");
    let lease_for =
        |seconds| finite.lease(BLOB, "acquire", &[("lease-duration", seconds), ("proposed-lease-id", LOCK_ID)]);
    lease_for("60");
    by_address(&finite, &machine, "inspect").run().exits(5).says("fixed term").says("record is unreadable");
    lease_for("15");
    wait_until("the lease expires", || lease_state(&finite) == "expired");
    by_address(&finite, &machine, "verify").run().exits(0).says("its lease has expired");
}

#[test]
fn the_lease_on_a_disk_is_not_a_lock() {
    let (azure, machine) = (Azure::create(), Machine::new());
    let disk = [("x-ms-blob-type", "PageBlob"), ("x-ms-blob-content-length", "512")];
    azure.call("PUT", &format!("/{BLOB}"), &disk, b"").expect_success();
    lease_by_hand(&azure, BLOB);
    by_address(&azure, &machine, "inspect").run().exits(1).says("not a state");
    let list = machine.tflatch(&["list", "--json"]).args(azure.store_address()).envs(azure.env());
    assert_eq!(list.run().exits(0).json()["states"], 0);
}
