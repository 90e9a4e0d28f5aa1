//! Other runs that come and go between two of our requests.

use std::sync::atomic::{AtomicUsize, Ordering};

use tflatch_lab::Fault;
use tflatch_lab::gateway::Response;

use super::*;

/// A request that a test holds back must not time out meanwhile.
fn patient(command: Cmd) -> Cmd {
    command.args(["--timeout", "5m"])
}

fn is_probe(request: &Request) -> bool {
    is_ours(request) && request.method == "HEAD" && request.header("x-ms-lease-id").is_some()
}

#[test]
fn a_run_that_has_yet_to_write_its_record_is_waited_for() {
    let (azure, project) = project(Tool::Terraform);
    let record_write = Pause::at(&azure, writes_metadata);
    std::thread::scope(|scope| {
        let holder = scope.spawn(|| project.hold());
        record_write.wait();
        let looks = AtomicUsize::new(0);
        let second_look =
            Pause::at(&azure, move |request| is_ours(request) && looks.fetch_add(1, Ordering::SeqCst) == 1);
        let inspect = patient(project.tflatch(&["inspect", "--json"])).spawn();
        second_look.wait();
        record_write.resume();
        second_look.resume();
        assert_eq!(inspect.wait().exits(4).never_says("--break-lease").json()["lock"]["id"], record_id(&azure));
        holder.join().unwrap().finish();
    });
}

#[test]
fn a_lock_that_changes_hands_before_the_probe_is_read_anew() {
    let (azure, project) = project(Tool::Tofu);
    let inspect_while = |meanwhile: &mut dyn FnMut()| {
        let probe = Pause::at(&azure, is_probe);
        let inspect = patient(project.tflatch(&["inspect", "--json"])).spawn();
        probe.wait();
        meanwhile();
        probe.resume();
        inspect.wait()
    };
    let mut holder = Some(project.hold());
    let report = inspect_while(&mut || {
        holder.take().unwrap().finish();
        holder = Some(project.hold());
    });
    assert_eq!(report.exits(4).json()["lock"]["id"], record_id(&azure));
    inspect_while(&mut || drop(holder.take().unwrap().finish())).exits(0);
}

#[test]
fn a_lock_taken_just_before_the_release_or_the_break_survives() {
    for (tool, action) in Tool::ALL.into_iter().flat_map(|tool| [(tool, "release"), (tool, "break")]) {
        let (azure, project) = project(tool);
        let unlock = patient(project.tflatch(&["unlock", "--json"]));
        let unlock = if action == "release" {
            project.hold().kill();
            unlock.arg("--yes")
        } else {
            lease_by_hand(&azure, BLOB);
            attested(unlock, &lock_id(project.tflatch(&["inspect", "--json"]), 5)).arg("--break-lease")
        };
        let pause = Pause::at(&azure, lease_action(action));
        let unlock = unlock.spawn();
        pause.wait();
        break_by_hand(&azure);
        let newcomer = project.hold();
        pause.resume();
        assert_eq!(unlock.wait().exits(6).json()["outcome"], "changed");
        assert_eq!(lease_state(&azure), "leased");
        newcomer.finish();
    }
}

/// The one race that a break cannot win: the newcomer has the lease, but the ETag is still the old one.
#[test]
fn a_run_that_a_break_does_hit_stops_before_it_does_anything() {
    for tool in Tool::ALL {
        let (azure, project) = project(tool);
        let before = azure.state_bytes(&project, "default");
        lease_by_hand(&azure, BLOB);
        let id = lock_id(project.tflatch(&["inspect", "--json"]), 5);
        let the_break = Pause::at(&azure, lease_action("break"));
        let unlock = attested(patient(project.tflatch(&["unlock"])), &id).arg("--break-lease").spawn();
        the_break.wait();
        break_by_hand(&azure);
        let record_write = Pause::at(&azure, writes_metadata);
        let apply = project.tf(&["apply", "-auto-approve", "-no-color"]).spawn();
        record_write.wait();
        the_break.resume();
        record_write.resume();
        apply.wait().exits(1).says("Error acquiring the state lock").never_says("Creating");
        unlock.wait().exits(0);
        assert_eq!(azure.state_bytes(&project, "default"), before);
    }
}

#[test]
fn the_record_of_a_run_that_follows_the_release_is_kept() {
    let (azure, project) = project(Tool::Terraform);
    project.hold().kill();
    let clean_up = Pause::at(&azure, writes_metadata);
    let unlock = patient(project.tflatch(&["unlock", "--yes", "--json"])).spawn();
    clean_up.wait();
    let newcomer = project.hold();
    let id = record_id(&azure);
    clean_up.resume();
    assert_eq!(unlock.wait().exits(0).json()["outcome"], "retaken");
    assert_eq!(record_id(&azure), id);
    newcomer.finish();
}

#[test]
fn a_live_holder_keeps_a_lease_that_has_no_record() {
    let (azure, project) = project(Tool::Terraform);
    let holder = project.hold();
    let (id, record) = (record_id(&azure), azure.head(BLOB).header("x-ms-meta-terraformlockid").unwrap().to_owned());
    let set_metadata = |more: &[(&str, &str)]| {
        let headers = [&[("x-ms-lease-id", id.as_str())], more].concat();
        azure.call("PUT", &format!("/{BLOB}?comp=metadata"), &headers, b"").expect_success();
    };
    set_metadata(&[]);
    let token = lock_id(project.tflatch(&["inspect", "--json"]), 4);
    attested(project.tflatch(&["unlock"]), &token).arg("--break-lease").run().exits(4);
    set_metadata(&[("x-ms-meta-terraformlockid", &record)]);
    holder.finish();
}

#[test]
fn a_release_is_sent_once_whatever_becomes_of_it() {
    let (azure, machine) = (Azure::create(), Machine::new());
    let unlock = attested(by_address(&azure, &machine, "unlock"), LOCK_ID);
    lock_by_hand(&azure, BLOB);
    for (fault, state) in [(Fault::Status(500), "leased"), (Fault::Reset, "leased"), (Fault::LostReply, "available")] {
        azure.gateway.fail_once(lease_action("release"), fault);
        let output = unlock.clone().run();
        assert_eq!((lease_state(&azure).as_str(), output.code == 0), (state, state == "available"), "{output}");
        assert_eq!(azure.gateway.take_requests().into_iter().filter(lease_action("release")).count(), 1);
    }

    lock_by_hand(&azure, BLOB);
    azure.gateway.fail_once(writes_metadata, Fault::Status(500));
    unlock.run().exits(0).says("cleared").says("record may remain");
}

#[test]
fn only_an_answer_about_the_lease_disproves_a_record() {
    let (azure, machine) = (Azure::create(), Machine::new());
    lock_by_hand(&azure, BLOB);
    let inspect_with_probe = |status, code: &'static str| {
        azure.gateway.hook(move |request, next| match is_probe(request) {
            true => Response::new(status, "").with_header("x-ms-error-code", code).into(),
            false => next(request).into(),
        });
        by_address(&azure, &machine, "inspect").run()
    };
    // Azurite says 412, and Azure's documentation 409 as well.
    inspect_with_probe(409, "LeaseIdMismatchWithBlobOperation").exits(5).says("earlier holder's");
    inspect_with_probe(409, "SystemInUse").exits(1).says("409 SystemInUse");
}
