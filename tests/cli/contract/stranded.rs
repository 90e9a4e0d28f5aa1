//! Releasing a lock whose holder is dead.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tflatch_lab::{Machine, Remote, Stranded, Tool};

use super::{assert_error, assert_free, assert_locked, audit, code_of, inspect, lock_id, report};
use crate::support::Tflatch;

const REASON: &str = "Sam saw the machine switched off";
const ANOTHER_ID: &str = "some-other-lock";

/// The verdict on the holder's own machine.
pub fn verdict_of(stranded: &Stranded) -> &'static str {
    if stranded.provable { "finished" } else { "unknown" }
}

/// The flags that `unlock` needs on the holder's own machine.
pub fn vouching<'a>(stranded: &Stranded, id: &'a str) -> Vec<&'a str> {
    if stranded.provable { Vec::new() } else { vec!["--lock-id", id, "--attest", REASON] }
}

pub fn only_a_confirmed_and_recorded_unlock_clears_the_lock<F: Remote>(tool: Tool) {
    let (machine, fixture) = (Machine::new(), F::create());
    let project = fixture.project(&machine, tool, "prod");
    let stranded = fixture.strand(&project);
    let before = fixture.state_bytes(&project, "default");
    let (verdict, code) = (verdict_of(&stranded), code_of(verdict_of(&stranded)));
    let locked = assert_locked(inspect(&project), verdict);
    let id = lock_id(&locked);
    let unlock = |args: &[&str]| project.tflatch(&["unlock"]).args(vouching(&stranded, &id)).args(args);

    assert_locked(project.tflatch(&["verify"]), verdict);
    assert_locked(project.tflatch(&["verify", "--lock-id", &id]), verdict);
    report(project.tflatch(&["verify", "--lock-id", ANOTHER_ID]), 6);
    assert_eq!(report(project.tflatch(&["unlock", "--yes", "--lock-id", ANOTHER_ID]), 6)["outcome"], "changed");
    assert_eq!(assert_locked(unlock(&["--yes", "--dry-run"]), verdict)["outcome"], "dry_run");

    // A pipe is not a person.
    unlock(&[]).stdin("yes\n").run().exits(code).says("--yes");
    for answer in ["no", "y", "", "\x04"] {
        let declined = unlock(&["--json"]).on_terminal_piped().answer(answer).exits(code);
        assert_eq!(declined.json()["outcome"], "declined", "{answer:?}");
    }

    // Not even root can write these.
    for log in ["main.tf/audit.jsonl", ".terraform"] {
        let error = assert_error(unlock(&["--yes", "--audit-log", log]), "io");
        assert!(error["message"].as_str().unwrap().contains(log), "{error:#}");
    }

    assert_eq!(assert_locked(inspect(&project), verdict)["lock"], locked["lock"]);
    project.plan_is_blocked();
    assert!(audit(&project).is_empty());

    unlock(&[]).on_terminal().answer("yes").exits(0).says(&id);
    assert_free(project.tflatch(&["verify", "--lock-id", &id]));
    assert_eq!(fixture.state_bytes(&project, "default"), before);
    project.plan().exits(0);
    assert_eq!(report(unlock(&["--yes"]), 0)["outcome"], "already_free");

    let [intent, ending] = <[_; 2]>::try_from(audit(&project)).expect("a line before the release, and one after");
    assert!(intent["outcome"].is_null() && ending["outcome"] == "cleared", "{intent:#}{ending:#}");
    for line in [&intent, &ending] {
        assert_eq!(line["who"], format!("root@{}", machine.hostname()));
        assert_eq!(line["target"]["address"], locked["target"]["address"]);
        assert_eq!(line["lock"], locked["lock"]);
        assert_eq!(line["verdict"], verdict);
        assert_eq!(line["attestation"].as_str(), (!stranded.provable).then_some(REASON));
        assert!(line["time"].is_string() && line["evidence"][0].is_string(), "{line:#}");
    }
    assert_eq!(report(machine.tflatch(&["history"]), 0)["entries"], serde_json::json!([ending]));
    let log = fs::read_to_string(machine.audit_log()).unwrap();
    assert_eq!(fs::metadata(machine.audit_log()).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(fixture.secrets().iter().all(|secret| !log.contains(secret)), "{log}");
    machine.tflatch(&["history"]).run().exits(0).says("cleared");
}

pub fn another_machine_must_attest<F: Remote>(tool: Tool) {
    let (machine, fixture) = (Machine::new(), F::create());
    let project = fixture.project(&machine, tool, "prod");
    let elsewhere = project.on(&Machine::new());
    let log = elsewhere.machine.home().join("unlocks.jsonl");
    let unlock = |args: &[&str]| elsewhere.tflatch(&["unlock", "--yes"]).args(args).env("TFLATCH_AUDIT_LOG", &log);

    // Seeing no Terraform there proves nothing, whether the holder lives or not.
    let holder = project.hold();
    let earlier = lock_id(&assert_locked(unlock(&[]), "unknown"));
    holder.finish();
    let _stranded = fixture.strand(&project);
    let locked = assert_locked(inspect(&elsewhere), "unknown");
    let id = lock_id(&locked);
    assert!(locked["next_steps"].to_string().contains("--attest"), "{locked:#}");
    for args in [&[][..], &["--lock-id", &id], &["--wait", "1ms"]] {
        assert_eq!(assert_locked(unlock(args), "unknown")["outcome"], "refused");
    }
    unlock(&["--attest", REASON]).run().exits(2);
    unlock(&["--lock-id", &id, "--attest", " "]).run().exits(2);
    assert_eq!(report(unlock(&["--lock-id", &earlier, "--attest", REASON]), 6)["outcome"], "changed");
    project.plan_is_blocked();

    assert_eq!(report(unlock(&["--lock-id", &id, "--attest", REASON]), 0)["outcome"], "cleared");
    project.plan().exits(0);
    elsewhere.machine.tflatch(&["history", "--audit-log"]).arg(&log).run().exits(0).says(REASON);
    let entry = &report(elsewhere.tflatch(&["history"]).env("TFLATCH_AUDIT_LOG", &log), 0)["entries"][0];
    assert!(entry["verdict"] == "unknown" && entry["attestation"] == REASON, "{entry:#}");
    assert_eq!(entry["who"], format!("root@{}", elsewhere.machine.hostname()));
    assert!(audit(&elsewhere).is_empty(), "the variable moves the log");
}

pub fn a_lock_replaced_while_the_prompt_is_open_is_left_alone<F: Remote>(tool: Tool) {
    let (machine, fixture) = (Machine::new(), F::create());
    let project = fixture.project(&machine, tool, "prod");
    let stranded = fixture.strand(&project);
    let id = lock_id(&assert_locked(inspect(&project), verdict_of(&stranded)));
    let [for_live, for_dead, for_none] = [(); 3].map(|()| {
        let mut unlock = project.tflatch(&["unlock", "--json"]).args(vouching(&stranded, &id)).on_terminal_piped();
        unlock.wait_for_prompt();
        unlock
    });
    fixture.clear_by_hand(&project, &id);
    assert_eq!(for_none.answer("yes").exits(0).json()["outcome"], "already_free");

    // On another machine, so that only the lock's identity can save it.
    let holder = project.on(&Machine::new()).hold();
    assert_eq!(for_live.answer("yes").exits(6).json()["outcome"], "changed");
    project.plan_is_blocked();
    holder.finish();

    // Even a lock that would get the same verdict is not the one that was confirmed.
    let again = fixture.strand(&project);
    assert_eq!(for_dead.answer("yes").exits(6).json()["outcome"], "changed");
    assert_ne!(lock_id(&assert_locked(inspect(&project), verdict_of(&again))), id);
    project.plan_is_blocked();
}
