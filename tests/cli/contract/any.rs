//! What holds for every backend.

use tflatch_lab::{Fixture, Machine, Tool};

use super::{assert_error, assert_free, assert_locked, audit, inspect, lock_id, report};
use crate::support::Tflatch;

pub fn a_live_holder_is_named_and_survives_every_flag<F: Fixture>(tool: Tool) {
    let (machine, fixture) = (Machine::new(), F::create());
    let project = fixture.uninitialised(&machine, tool, "prod");
    project.init();
    let free = assert_free(inspect(&project));
    assert_eq!(free["target"]["backend"], F::BACKEND);
    assert_eq!(free["target"]["workspace"], "default");
    project.apply();

    let holder = project.hold();
    let locked = assert_locked(inspect(&project), "running");
    assert_eq!(locked["target"], free["target"]);
    assert_eq!(locked["holder"]["kind"], "process");
    assert_eq!(locked["holder"]["pid"], holder.pid());
    assert_eq!(locked["lock"]["operation"], "apply");
    for command in ["inspect", "verify", "unlock"] {
        project.tflatch(&[command]).run().exits(4).says(&format!("pid {}", holder.pid()));
    }

    let id = lock_id(&locked);
    let flags: [&[&str]; 6] = [
        &["--yes"],
        &["--dry-run"],
        &["--lock-id", &id],
        &["--attest", "sure"],
        &["--break-lease"],
        &["--wait", "1ms"],
    ];
    for chosen in 0..1 << flags.len() {
        let args: Vec<&str> =
            (0..flags.len()).filter(|n| chosen >> n & 1 == 1).flat_map(|n| flags[n]).copied().collect();
        let unlock = project.tflatch(&["unlock"]).args(&args);
        let has = |flag| args.contains(&flag);
        if has("--attest") && !has("--lock-id") || has("--break-lease") && !has("--attest") {
            unlock.run().exits(2);
            continue;
        }
        let refused = assert_locked(unlock, "running");
        assert_eq!(refused["outcome"], "refused", "{args:?}");
        assert_eq!(lock_id(&refused), id);
    }
    // Nor is there a prompt to say yes to.
    let vouched = project.tflatch(&["unlock", "--lock-id", &id, "--attest", "sure"]);
    vouched.on_terminal().wait().exits(4).never_says("Enter a value");

    project.plan_is_blocked();
    let before = fixture.state_bytes(&project, "default");
    holder.finish();
    assert_ne!(fixture.state_bytes(&project, "default"), before, "the apply saved its work");
    assert_free(project.tflatch(&["verify"]));
    assert_eq!(assert_free(project.tflatch(&["unlock", "--yes"]))["outcome"], "already_free");
    assert!(audit(&project).is_empty(), "no release was even tried");
}

pub fn a_killed_holder_is_told_from_another_states_apply<F: Fixture>(tool: Tool) {
    let (machine, fixture) = (Machine::new(), F::create());
    let (project, other) = (fixture.project(&machine, tool, "prod"), fixture.project(&machine, tool, "network"));
    // Older than the lock, so only its state rules it out.
    let bystander = other.hold();
    project.hold().kill();
    let before = fixture.state_bytes(&project, "default");
    assert!(!before.is_empty());

    if F::OUTLIVES_HOLDER {
        project.plan_is_blocked();
        let locked = assert_locked(inspect(&project), "finished");
        assert_eq!(locked["holder"]["kind"], "process");
        assert_eq!(locked["lock"]["who"], format!("root@{}", machine.hostname()));
        let unlocked = report(project.tflatch(&["unlock", "--yes"]), 0);
        assert_eq!(unlocked["outcome"], "cleared");
        assert_eq!(unlocked["lock"], locked["lock"]);
        assert!(unlocked["next_steps"].to_string().contains(" plan"), "{unlocked:#}");
    } else {
        // A server needs a moment to notice.
        assert_free(project.tflatch(&["verify", "--wait", "5m"]));
        assert_eq!(assert_free(project.tflatch(&["unlock", "--yes"]))["outcome"], "already_free");
    }

    assert_free(project.tflatch(&["verify"]));
    assert_eq!(fixture.state_bytes(&project, "default"), before);
    project.plan().exits(0);
    assert_eq!(assert_locked(inspect(&other), "running")["holder"]["pid"], bystander.pid());
    bystander.finish();
}

pub fn waiting_ends_when_the_holder_does<F: Fixture>(tool: Tool) {
    let (machine, fixture) = (Machine::new(), F::create());
    let project = fixture.project(&machine, tool, "prod");

    let holder = project.hold();
    let mut verify = project.tflatch(&["verify", "--wait", "5m", "--json"]).spawn();
    assert_locked(project.tflatch(&["verify", "--wait", "1s"]), "running");
    assert!(verify.is_running(), "{}", verify.text());
    holder.finish();
    assert_eq!(verify.wait().exits(0).json()["status"], "free");

    let holder = project.hold();
    let mut unlock = project.tflatch(&["unlock", "--yes", "--wait", "5m", "--json"]).spawn();
    project.plan_is_blocked();
    assert!(unlock.is_running(), "{}", unlock.text());
    holder.kill();
    let outcome = unlock.wait().exits(0).json()["outcome"].clone();
    assert!(outcome == "cleared" || outcome == "already_free" && !F::OUTLIVES_HOLDER, "{outcome}");
    project.plan().exits(0);
}

pub fn each_workspace_has_its_own_lock<F: Fixture>(tool: Tool) {
    let (machine, fixture) = (Machine::new(), F::create());
    let project = fixture.project(&machine, tool, "prod");
    let holder = project.workspace("staging").hold();

    let locked = assert_locked(inspect(&project), "running");
    assert_eq!(locked["target"]["workspace"], "staging");
    assert_eq!(locked["holder"]["pid"], holder.pid());

    // The variable beats the selected workspace, and the flag beats both.
    let elsewhere = || inspect(&project).env("TF_WORKSPACE", "default");
    let free = assert_free(elsewhere());
    assert_eq!(free["target"]["workspace"], "default");
    assert!(free["warnings"].to_string().contains("staging"), "a locked sibling is named: {free:#}");
    assert_eq!(assert_locked(elsewhere().args(["-w", "staging"]), "running")["lock"], locked["lock"]);
    assert_locked(inspect(&project).env("TF_WORKSPACE", ""), "running");

    for command in [&["inspect"][..], &["verify"], &["unlock", "--yes"]] {
        let error = assert_error(project.tflatch(command).args(["-w", "stagign"]), "no_such_state");
        assert!(error["hints"].to_string().contains("staging"), "the near name is offered: {error:#}");
    }

    let listed = report(project.tflatch(&["list"]), 0);
    assert_eq!(listed["states"], 2, "{listed:#}");
    assert_eq!(listed["locks"].as_array().unwrap().len(), 1, "{listed:#}");
    assert_eq!(listed["locks"][0]["target"], locked["target"]);
    assert_eq!(listed["locks"][0]["lock"], locked["lock"]);
    assert_eq!(listed["locks"][0]["holder"]["pid"], holder.pid());
    project.tflatch(&["list", "--check"]).run().exits(4).says("staging");

    holder.finish();
    assert_eq!(assert_free(elsewhere())["warnings"], serde_json::json!([]));
    project.tflatch(&["list", "--check"]).run().exits(0);
}
