//! Every fault at every request.

use std::time::Duration;

use serde_json::{Value, json};
use tflatch_lab::site::{Exchange, TAKEN_OVER};
use tflatch_lab::{Output, Signal};

use super::injection::{Fault, Injection};
use super::{AMPLE, Scene, Stranded, place};
use crate::support::Tflatch;

/// Gives the number of cases.
pub fn run(scene: &Scene, requests: &[Exchange], faults: &[Fault]) -> usize {
    let cases: Vec<_> =
        (0..requests.len()).flat_map(|at| faults.iter().map(move |fault| (place(requests, at), *fault))).collect();
    for (place, fault) in &cases {
        // If the connection drops as it ends a pg session, tflatch waits as long to see whether that went through.
        let waits = *fault == Fault::STALL || *fault == Fault::RESET && place.0 == "terminate";
        let mut timeout = if waits { Duration::from_millis(300) } else { AMPLE };
        // On a busy machine, an earlier request can time out too.
        while !strikes(scene, place, *fault, timeout) {
            assert!(timeout < AMPLE, "the unlock never came to {place:?}");
            timeout *= 2;
        }
    }
    cases.len()
}

/// Plays one case, and says whether the unlock got as far as the fault.
fn strikes(scene: &Scene, place: &(String, usize), fault: Fault, timeout: Duration) -> bool {
    let stranded = scene.strand();
    let injection = Injection::at(scene.site, place.clone(), fault);
    let mut unlock = stranded.unlock(timeout).spawn();
    if fault.kills && unlock.reaches(|_| injection.has_struck()) {
        unlock.signal(Signal::KILL);
    }
    let output = unlock.wait();
    if let Err(broken) = judge(&stranded, &injection, &output) {
        let (audit, seen) = (json!(scene.audit()), injection.seen());
        panic!("{fault:?} at {place:?}: {broken}\n{output}--- audit log\n{audit:#}\n--- requests\n{seen:#?}");
    }
    Injection::watch(scene.site);
    stranded.clear();
    injection.has_struck()
}

fn judge(stranded: &Stranded, injection: &Injection, output: &Output) -> Result<(), &'static str> {
    let Stranded { scene, id, .. } = stranded;
    let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
    let tried = injection.seen().iter().any(|request| request.writes);
    let (locks, audit) = (scene.site.locks(), scene.audit());

    require(
        locks.iter().all(|lock| lock.trim_end_matches(TAKEN_OVER) == id),
        "it left a lock that is not the one it found",
    )?;
    require(injection.wrote() || locks.len() == scene.store.halves(), "the lock went without a release")?;
    require(!tried || !audit.is_empty(), "a release is not in the audit log")?;
    require(audit.iter().all(|line| line["lock"]["id"] == **id), "the audit log names another lock")?;

    let outcomes: Vec<_> = audit.iter().map(|line| line["outcome"].as_str()).collect();
    match (output.code, outcomes.as_slice()) {
        (0 | 137, [None, Some("cleared")]) => {
            require(locks.is_empty(), "a false success")?;
            require(output.code != 0 || output.json()["outcome"] == "cleared", "the report and the log differ")
        }
        (1, []) => require(output.json()["error"]["message"].is_string(), "a failure has no message"),
        (1, [None, Some("failed" | "unverified")]) => {
            let error = &output.json()["error"];
            require(error["message"] == audit[1]["error"], "the report and the log differ")?;
            require(error["hints"].to_string().contains("again"), "it does not say to run it again")
        }
        (137, []) => Ok(()),
        (137, [None]) => {
            let history = scene.site.project().tflatch(&["history", "--json"]).run().exits(0).json();
            require(history["entries"] == Value::from(audit), "history does not show the open attempt")
        }
        _ => Err("the exit code and the audit log do not fit together"),
    }
}
