//! How many calls a verdict takes.

use tflatch_lab::Remote;
use tflatch_lab::gateway::Request;

use super::*;

fn count(calls: &[Request], ending: &str) -> usize {
    calls.iter().filter(|call| call.path.ends_with(ending)).count()
}

#[test]
fn unlocking_among_700_runs_takes_at_most_25_calls_and_none_after_the_prompt() {
    let scene = Scene::locked_by(HOSTED);
    scene.add_past(694, 2);
    scene.deploy([cancelled_apply()]);
    for start in [10, 200, 400] {
        scene.deploy([refused(start)]);
    }
    for conclusion in ["success", "cancelled"] {
        scene.github.add(Run::new("lint.yml", [lint(-30).ended(20, conclusion)]));
    }
    let mut unlock = scene.tflatch(&["unlock"]).on_terminal();
    unlock.wait_for_prompt();
    let calls = scene.github.take_calls();
    // Three of the four overlapping runs have a log to ask for and then download.
    assert_eq!((count(&calls, "/runs"), count(&calls, "/jobs"), calls.len()), (7, 4, 17));
    unlock.answer("yes").exits(0);
    assert_eq!((scene.github.take_calls().len(), scene.is_locked()), (0, false));
}

#[test]
fn a_running_holder_ends_the_search_early() {
    let scene = Scene::locked_by(HOSTED);
    scene.add_past(300, 2);
    scene.deploy([Job::started("apply", -40)]);
    scene.inspect().exits(RUNNING);
    assert_eq!(scene.github.take_calls().len(), 2);
}

#[test]
fn nothing_is_called_or_run_for_a_lock_that_is_settled_here_or_cannot_be_a_jobs() {
    let scene = Scene::free();
    let machine = &scene.project.machine;
    for program in ["gh", "git"] {
        machine.install_script(program, ": >\"$HOME/ran\"");
    }
    let ours = format!("root@{}", machine.hostname());
    for (state, who, scope, code) in [
        ("ours", ours.as_str(), &SCOPE[..], FINISHED),
        ("pipelines", "vsts@fv-az12-345", &SCOPE, UNKNOWN),
        ("nameless", "", &SCOPE, UNKNOWN),
        ("laptop", "alice@laptop-7", &[], UNKNOWN),
    ] {
        scene.lock(state, who, scene.elapsed() + 1);
        let inspect = scene.project.tflatch(&["inspect", "-c", &format!("key={state}.tfstate")]);
        inspect.args(scope).env_remove("GH_TOKEN").run().exits(code);
    }
    assert_eq!((scene.github.take_calls().len(), machine.home().join("ran").exists()), (0, false));
}

#[test]
fn list_reads_the_history_once_for_all_its_locks() {
    let scene = Scene::free();
    scene.add_past(150, 2);
    scene.deploy([cancelled_apply()]);
    for (state, time) in [("a", 0), ("b", 5), ("c", 10)] {
        scene.lock(state, HOSTED, time);
    }
    let report = scene.tflatch(&["list", "--json"]).args(scene.azure.store_address()).run().exits(0).json();
    let verdicts: Vec<_> = report["locks"].as_array().unwrap().iter().map(|lock| &lock["holder"]["verdict"]).collect();
    assert_eq!(verdicts, ["finished"; 3]);
    assert_eq!(scene.github.take_calls().len(), 5);
}

#[test]
fn waiting_polls_only_the_run_that_is_alive() {
    let scene = Scene::locked_by(HOSTED);
    scene.add_past(150, 2);
    scene.deploy([refused(10)]);
    let holder = scene.deploy([Job::started("apply", -40)]);
    // GitHub learns of the end only after the first look.
    let (mut looks, jobs) = (0, format!("/runs/{}/jobs", holder.id));
    let path = jobs.clone();
    scene.github.before(move |call, runs| {
        looks += usize::from(call.path.ends_with(&path));
        runs.last_mut().filter(|_| looks == 2)?.jobs[0].end = Some((120, "cancelled"));
        None
    });
    scene.tflatch(&["unlock", "--yes", "--wait", "5m"]).run().exits(0);
    let calls = scene.github.take_calls();
    assert_eq!(
        [count(&calls, "/runs"), count(&calls, &jobs), count(&calls, "/jobs"), count(&calls, "/logs")],
        [2, 2, 3, 2]
    );
}

#[test]
fn waiting_asks_again_for_a_job_whose_steps_lag_behind_its_end() {
    for stamped in [false, true] {
        let (scene, job) = (Scene::free(), Job { lost_contact: true, ..cancelled_apply() });
        scene.lock("prod", &if stamped { format!("runner@{}", stamp_of(&job)) } else { HOSTED.to_owned() }, 0);
        let (mut looks, own) = (0, format!("/jobs/{}", job.id));
        scene.deploy([job]);
        scene.github.before(move |call, runs| {
            looks += usize::from(call.path.ends_with("/jobs") || call.path.ends_with(&own));
            runs[0].jobs[0].lost_contact = looks < 2;
            None
        });
        scene.tflatch(&["unlock", "--yes", "--wait", "5m"]).run().exits(0);
    }
}
