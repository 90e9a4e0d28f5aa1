//! What holds for a backend on a server: it has addresses and credentials, and can fail.

use serde_json::json;
use tflatch_lab::{Machine, Remote, Tool};

use super::stranded::verdict_of;
use super::{assert_error, assert_free, assert_locked, code_of, inspect, report};
use crate::support::Tflatch;

pub fn failures_are_errors_and_never_free<F: Remote>(tool: Tool) {
    let (machine, fixture) = (Machine::new(), F::create());
    let project = fixture.project(&machine, tool, "prod");
    // So "free" is the tempting answer, and the true one.
    assert_free(inspect(&project));

    for (fault, kind) in [(fixture.wrong_credentials(), "credentials"), (fixture.unreachable(), "unreachable")] {
        let project = project.with_env(fault);
        // Side by side, since each may retry for a while.
        let runs = [&["inspect"][..], &["verify"], &["unlock", "--yes"], &["list", "--check"]]
            .map(|args| (args[0], project.tflatch(args).spawn(), project.tflatch(args).arg("--json").spawn()));
        for (command, text, json) in runs {
            let (text, json) = (text.wait().exits(1), json.wait().exits(1));
            let report = json.json();
            let error = if command == "list" { &report["failures"][0]["error"] } else { &report["error"] };
            assert!(error["kind"] == kind && report["status"].is_null(), "{json}");
            assert!(error["hints"][0].is_string(), "an error gives a next step: {json}");
            let text = text.says("Error: ").never_says("Free").never_says("0 locks");
            for secret in fixture.secrets() {
                assert!(!text.text().contains(&secret) && !json.text().contains(&secret), "{text}{json}");
            }
        }
    }

    let mistyped = machine.tflatch(&["verify"]).envs(fixture.env()).args(fixture.address("prodd"));
    assert_error(mistyped, "no_such_state");
}

pub fn addresses_and_lists_show_what_a_directory_does<F: Remote>(tool: Tool) {
    let (machine, fixture) = (Machine::new(), F::create());
    let [idle, busy, stuck] = ["idle", "busy", "stuck"].map(|name| fixture.project(&machine, tool, name));
    let holder = busy.hold();
    let stranded = fixture.strand(&stuck);
    let verdict = verdict_of(&stranded);
    let outside = |args: &[&str]| machine.tflatch(args).envs(fixture.env());

    let free = assert_free(outside(&["inspect"]).args(fixture.address("idle")));
    assert_eq!(free["target"], assert_free(inspect(&idle))["target"]);
    let locks = [(&stuck, verdict), (&busy, "running")].map(|(project, verdict)| {
        let inside = assert_locked(inspect(project), verdict);
        let by_path = assert_locked(outside(&["inspect"]).arg(&project.dir), verdict);
        let by_address = assert_locked(outside(&["inspect"]).args(fixture.address(&project.name)), verdict);
        for other in [by_path, by_address] {
            assert_eq!(essentials(&other), essentials(&inside));
        }
        essentials(&inside)
    });

    for targets in [fixture.store_address(), vec!["infra".to_owned()]] {
        let listed = report(outside(&["list"]).args(&targets), 0);
        assert!(listed["states"] == 3 && listed["failures"] == json!([]), "{listed:#}");
        let found: Vec<_> = listed["locks"].as_array().unwrap().iter().map(essentials).collect();
        assert_eq!(found, locks, "the stranded lock comes first");
        outside(&["list", "--check"]).args(&targets).run().exits(code_of(verdict)).says("stuck").says("busy");
    }

    let id = locks[0]["lock"]["id"].as_str().unwrap();
    let unlock = outside(&["unlock", "--yes"]).args(fixture.address("stuck"));
    assert_eq!(report(unlock.args(super::stranded::vouching(&stranded, id)), 0)["outcome"], "cleared");
    stuck.plan().exits(0);
    holder.finish();
}

/// A report without its prose, which tells the time and repeats how the target was named.
fn essentials(report: &serde_json::Value) -> serde_json::Value {
    let holder = &report["holder"];
    json!({"target": report["target"], "lock": report["lock"], "verdict": holder["verdict"], "pid": holder["pid"]})
}
