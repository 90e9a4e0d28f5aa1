//! What happens in CI, and the verdict on each. The numbers are those of the table in `docs/ci.md`.

use tflatch_lab::github::{AT_WORK, failure};

use super::*;

const DAY: i64 = 86_400;

#[test]
fn s01_an_apply_that_was_cancelled_ten_minutes_ago_is_finished() {
    let scene = Scene::locked_by(HOSTED);
    let run = scene.deploy([cancelled_apply()]);
    scene.blames(&run, FINISHED);
    let ended = (scene.github.epoch + SignedDuration::from_secs(120)).strftime("%F %T UTC");
    scene
        .inspect()
        .says("Deploy #812, job \"apply\": cancelled 1")
        .says(&format!("attempt 1, by octocat, on main, ended {ended}"))
        .says("Assumes that only acme/infra writes this state.")
        .says(&format!("--github-repo acme/infra --lock-id {LOCK_ID}"));
}

#[test]
fn s02_runs_that_were_refused_and_printed_the_id_are_not_the_holder() {
    let scene = Scene::locked_by(HOSTED);
    let run = scene.deploy([cancelled_apply()]);
    scene.deploy([refused(10)]);
    scene.deploy([refused(300)]);
    scene.blames(&run, FINISHED);
    scene.inspect().never_says("One of these");
}

#[test]
fn s03_a_later_run_that_waits_for_the_lock_is_no_obstacle() {
    let scene = Scene::locked_by(HOSTED);
    let run = scene.deploy([cancelled_apply()]);
    scene.deploy([Job::started("plan", 400)]);
    // Nor is one that has been queued since before the lock, although it has a start time.
    scene.deploy([Job { runner: None, ..Job::started("apply", -500) }]);
    scene.blames(&run, FINISHED);
}

#[test]
fn s04_jobs_that_overlapped_and_have_ended_are_no_obstacle() {
    let scene = Scene::locked_by(HOSTED);
    let run = scene.deploy([cancelled_apply()]);
    scene.github.add(Run::new("lint.yml", [lint(-30).ended(20, "success"), lint(-30).ended(130, "cancelled")]));
    scene.blames(&run, FINISHED);
}

#[test]
fn s05_a_long_job_is_an_obstacle_until_it_ends_or_is_out_of_scope() {
    let scene = Scene::locked_by(HOSTED);
    let run = scene.deploy([cancelled_apply()]);
    let long = scene.github.add(Run::new("lint.yml", [lint(-900)]));
    scene.inspect().exits(UNKNOWN).says("Lint #812, job \"lint\" was running").says("--github-workflow deploy.yml");
    scene.tflatch(&["inspect", "--github-workflow", "deploy.yml"]).run().exits(FINISHED);
    scene.github.end(&long, 600, "success");
    scene.blames(&run, FINISHED);
}

#[test]
fn s06_a_running_holder_is_not_mistaken_for_the_run_that_it_refused() {
    let scene = Scene::locked_by(HOSTED);
    let run = scene.deploy([Job::started("apply", -40)]);
    scene.deploy([refused(10)]);
    // Cancelled while it was still waiting for the lock.
    scene.deploy([Job::started("plan", 5).ended(90, "cancelled").printing(AT_WORK.lines().next().unwrap())]);
    scene.blames(&run, RUNNING);
    let cancel = format!("gh run cancel {} --repo github.test/acme/infra", run.id);
    scene.tflatch(&["unlock", "--yes", "--lock-id", LOCK_ID, "--attest", "sure"]).run().exits(RUNNING).says(&cancel);
    assert!(scene.is_locked());
}

#[test]
fn s07_sharing_the_holders_host_name_does_not_make_us_its_machine() {
    let scene = Scene::free();
    scene.project.machine.set_hostname("runnervmab12c");
    scene.lock("prod", HOSTED, scene.elapsed() + 1);
    let (ours, holder) = (scene.deploy([Job::started("plan", -20)]), scene.deploy([Job::started("apply", -40)]));
    let report = scene.tflatch(&["unlock", "--yes", "--json"]).envs(inside(&ours)).run().exits(RUNNING).json();
    assert_eq!(report["holder"]["url"], holder.jobs[0].url(&holder));
    assert!(scene.is_locked());
}

#[test]
fn s08_a_matrix_with_a_live_leg_is_never_finished() {
    let scene = Scene::locked_by(HOSTED);
    scene.deploy([cancelled_apply(), Job::started("apply (eu)", -40)]);
    scene.inspect().exits(UNKNOWN).says("job \"apply (eu)\" was running when the lock was taken, and has not ended");
}

#[test]
fn s09_a_job_whose_terraform_step_was_cancelled_is_running_until_it_ends() {
    let scene = Scene::locked_by(HOSTED);
    let run = scene.deploy([Job { step_cancelled: true, ..Job::started("apply", -40) }]);
    scene.blames(&run, RUNNING);
    scene.github.end(&run, 715, "cancelled");
    scene.inspect().exits(UNKNOWN).says("has only just ended");
}

#[test]
fn s10_a_second_attempt_does_not_hide_the_first() {
    let scene = Scene::locked_by(HOSTED);
    // GitHub may drop the steps of an earlier attempt, and copies the jobs that are not run again.
    let first = Job { shows_steps: false, ..cancelled_apply() };
    let other = lint(-40).ended(30, "success");
    let run = scene.deploy([first, other.copied_to(2), other, Job { attempt: 2, ..Job::started("apply", 400) }]);
    scene.blames(&run, FINISHED);
    scene.inspect().says("attempt 1, by octocat").says("All 2 jobs");
}

#[test]
fn s11_an_old_run_that_was_repeated_or_approved_today_is_found() {
    let scene = Scene::locked_by(HOSTED);
    for attempt in [2, 1] {
        scene.github.clear();
        scene.add_past(250, 2);
        let long_ago = Job::started("plan", -25 * DAY).ended(-25 * DAY + 60, "success");
        let run = scene.deploy([Job { attempt, ..Job::started("apply", -40) }, long_ago]);
        scene.blames(&run, RUNNING);
        // A cancelled job on the first page must not end the search.
        scene.deploy([cancelled_apply()]);
        scene.inspect().exits(UNKNOWN).says("has not ended");
    }
}

#[test]
fn s12_the_run_list_is_never_filtered() {
    let scene = Scene::locked_by(HOSTED);
    // The stand-in's filtered lists leave this run out.
    let run = scene.deploy([Job::started("apply", -40)]);
    scene.blames(&run, RUNNING);
    let lists = scene.github.take_calls().into_iter().filter(|call| call.path.ends_with("/runs"));
    assert_eq!(lists.map(|call| call.query).collect::<Vec<_>>(), ["per_page=100&page=1"]);
}

#[test]
fn s13_a_failure_part_way_is_unknown_and_named() {
    let scene = Scene::locked_by(HOSTED);
    scene.deploy([cancelled_apply()]);
    scene.add_past(120, 2);
    for (place, status, message, cause) in [
        ("page=2", 403, "You have exceeded a secondary rate limit.", "the rate limit is used up until"),
        ("page=2", 404, "Not Found", "the runs of acme/infra was answered 404"),
        ("/jobs?", 404, "Not Found", "the jobs of run"),
        ("/jobs?", 502, "Server Error", "502 Bad Gateway (Server Error)"),
        ("/logs?", 500, "Server Error", "the log of job"),
    ] {
        let is_there = move |target: String| target.contains(place);
        scene
            .github
            .before(move |call, _| is_there(format!("{}?{}", call.path, call.query)).then(|| failure(status, message)));
        scene.tflatch(&["unlock", "--yes"]).run().exits(UNKNOWN).says(cause);
    }
    assert!(scene.is_locked());
}

#[test]
fn s14_a_runner_that_lost_contact_is_given_thirty_minutes() {
    let scene = Scene::locked_by(HOSTED);
    let run = scene.deploy([Job { lost_contact: true, ..Job::started("apply", -40).ended(420, "failure") }]);
    scene.inspect().exits(UNKNOWN).says("ended without word from its runner");
    scene.github.set_time(420 + 1_500);
    scene.blames(&run, UNKNOWN);
    scene.github.set_time(420 + 1_800);
    scene.blames(&run, FINISHED);
}

#[test]
fn s15_a_self_hosted_job_is_unproven_from_elsewhere_unless_its_runner_is_throwaway() {
    let scene = Scene::locked_by("ci@build-7.example.com");
    let run = scene.deploy([cancelled_apply().self_hosted("build-7")]);
    scene.deploy([cancelled_apply().self_hosted("build-8")]);
    scene.blames(&run, UNKNOWN);
    scene.inspect().says("On build-7.example.com, run: tflatch unlock azurerm://").says("--github-throwaway-runners");
    let output = scene.tflatch(&["inspect", "--github-throwaway-runners"]).run().exits(FINISHED);
    output.says("every self-hosted runner is destroyed").says("--github-throwaway-runners --lock-id");
}

#[test]
fn s16_green_jobs_explain_no_lock() {
    let scene = Scene::locked_by(HOSTED);
    scene.deploy([Job::started("apply", -40).ended(120, "success")]);
    scene.inspect().exits(UNKNOWN).says("The holder may be something else.");
}

#[test]
fn s17_a_laptop_is_not_explained_by_any_job() {
    let scene = Scene::locked_by("alice@laptop-7");
    scene.deploy([cancelled_apply()]);
    // Nothing rules these out: one has no log, and the other is still running.
    scene.deploy([Job { output: None, ..cancelled_apply().self_hosted("build-7") }]);
    let trusting = ["inspect", "--github-workflow", "deploy.yml", "--github-throwaway-runners"];
    scene.tflatch(&trusting).run().exits(UNKNOWN).says("On laptop-7, run:").never_says("Holder");
    scene.deploy([Job::started("apply", -40).self_hosted("build-8")]);
    scene.tflatch(&trusting).run().exits(UNKNOWN).says("On laptop-7, run:").never_says("Holder");
}

#[test]
fn s18_an_undeclared_repository_gives_a_lead_and_the_words_that_declare_it() {
    let scene = Scene::locked_by(HOSTED);
    let run = scene.deploy([cancelled_apply()]);
    scene.project.command("git").args(["init", "--quiet"]).run().exits(0);
    scene.project.command("git").args(["remote", "add", "origin", "git@github.com:acme/infra.git"]).run().exits(0);
    let output = scene.project.tflatch(&["unlock", "--yes"]).run().exits(UNKNOWN).says(&run.jobs[0].url(&run));
    let (_, line) = output.stdout.lines().find_map(|line| line.split_once(" in .tflatch.toml: ")).unwrap();
    let (_, command) = output.stdout.lines().find_map(|line| line.split_once("writes this state: tflatch ")).unwrap();

    let words: Vec<_> = command.split(' ').collect();
    scene.project.tflatch(&words).arg("--dry-run").run().exits(FINISHED);
    scene.project.write(".tflatch.toml", line);
    scene.project.tflatch(&["inspect"]).run().exits(FINISHED);
}

#[test]
fn s19_a_stamped_job_is_judged_alone_and_needs_no_scope() {
    let scene = Scene::free();
    let run = scene.deploy([cancelled_apply(), Job::started("apply (eu)", -40)]);
    scene.lock("prod", &format!("runner@{}", stamp_of(&run.jobs[0])), 0);
    scene.project.tflatch(&["inspect"]).run().exits(FINISHED).says(&run.jobs[0].url(&run)).says("by octocat");
    assert_eq!(scene.github.take_calls().len(), 2);
}

#[test]
fn a_stamped_job_with_no_steps_is_shown_to_have_ended_by_its_log() {
    let scene = Scene::free();
    for (lost_contact, code) in [(false, FINISHED), (true, UNKNOWN)] {
        let job = Job { shows_steps: false, lost_contact, ..cancelled_apply() };
        let state = job.id.to_string();
        scene.lock(&state, &format!("runner@{}", stamp_of(&job)), 0);
        scene.deploy([job]);
        let inspect = scene.project.tflatch(&["inspect", "-c", &format!("key={state}.tfstate")]);
        inspect.clone().run().exits(code);
        scene.azure.gateway.fail_once(|call| call.path.ends_with("/logs"), tflatch_lab::Fault::Status(403));
        inspect.run().exits(UNKNOWN).says("could not be read in full");
    }
}

#[test]
fn a_stamp_counts_only_for_a_job_that_ran_at_the_time_and_has_left_nothing() {
    let scene = Scene::free();
    let jobs = [
        (Job::started("live", -40), RUNNING, "gh run cancel"),
        (Job::started("earlier", -900).ended(-600, "cancelled"), UNKNOWN, "which was not running at"),
        (cancelled_apply().self_hosted("build-7"), UNKNOWN, "where Terraform can outlive its job"),
    ];
    for (job, code, why) in jobs {
        let state = job.id.to_string();
        scene.lock(&state, &format!("runner@{}", stamp_of(&job)), 0);
        scene.deploy([job]);
        scene.project.tflatch(&["inspect", "-c", &format!("key={state}.tfstate")]).run().exits(code).says(why);
    }
    scene.lock("prod", "runner@gha-1-2", 0);
    scene.inspect().exits(UNKNOWN).says("job 2 of the repository with ID 1 was answered 404");
}

#[test]
fn each_way_of_being_cut_short_explains_a_lock() {
    let scene = Scene::locked_by(HOSTED);
    for (conclusion, last_line, code, why) in [
        ("timed_out", "", FINISHED, "timed out, and its log shows"),
        ("failure", "##[error]The action 'apply' has timed out after 1 minutes.", FINISHED, "timed out, and"),
        ("failure", "##[error]Process completed with exit code 137.", FINISHED, "was killed"),
        ("failure", "Error: Error releasing the state lock", FINISHED, "failed to release"),
        ("failure", "##[error]Process completed with exit code 1.", UNKNOWN, "may be something else"),
    ] {
        scene.github.clear();
        scene.deploy([Job::started("apply", -40).ended(120, conclusion).printing(&format!("{AT_WORK}\n{last_line}"))]);
        scene.inspect().exits(code).says(why);
    }
    scene.deploy([cancelled_apply(), Job { name: "apply (eu)".into(), ..cancelled_apply() }]);
    scene.inspect().exits(FINISHED).says("One of these:").says("job \"apply (eu)\": cancelled");
}

#[test]
fn a_job_cancelled_before_its_first_resource_explains_only_a_lock_of_that_very_moment() {
    let scene = Scene::locked_by(HOSTED);
    let output = "Acquiring state lock. This may take a few moments...\nTerminate orphan process: pid (7) (terraform)";
    // The stand-in dates every line at its job's start.
    for (asked, code) in [(1, FINISHED), (-10, UNKNOWN), (10, UNKNOWN)] {
        scene.github.clear();
        scene.deploy([Job::started("plan", asked).ended(120, "cancelled").printing(output)]);
        scene.inspect().exits(code);
    }
}

#[test]
fn what_github_may_leave_out_is_no_obstacle() {
    let scene = Scene::locked_by(HOSTED);
    let linted = lint(-30).ended(30, "success");
    let copy = Job { nulls: &["runner_id", "runner_name", "runner_group_name"], ..linted.copied_to(2) };
    let verdicts = [
        vec![Job { nulls: &["runner_group_name"], ..cancelled_apply() }],
        // Its last step never got a conclusion.
        vec![cancelled_apply(), Job { lost_contact: true, ..linted.clone() }],
        vec![cancelled_apply(), linted, copy],
    ]
    .map(|jobs| {
        scene.github.clear();
        scene.deploy(jobs);
        scene.tflatch(&["inspect", "--json"]).run().json()["holder"]["verdict"].clone()
    });
    assert_eq!(verdicts, ["finished"; 3]);
}

#[test]
fn a_job_with_no_log_explains_a_lock_only_in_a_named_workflow() {
    let scene = Scene::locked_by(HOSTED);
    scene.deploy([Job { output: None, ..cancelled_apply() }]);
    scene.inspect().exits(UNKNOWN).says("it has no log");
    scene.tflatch(&["inspect", "--github-workflow", "deploy.yml"]).run().exits(FINISHED);
}

#[test]
fn jobs_that_only_look_unable_to_hold_the_lock_are_obstacles() {
    let scene = Scene::locked_by(HOSTED);
    for (job, code) in [
        // GitHub gave up on it before the lock was taken, but its runner may have gone on.
        (Job { lost_contact: true, ..Job::started("apply", -1_200).ended(-500, "failure") }, UNKNOWN),
        // A larger runner has a hosted name, and a group of its own.
        (Job { label: "ubuntu-8-cores", ..Job::started("apply", -40) }, UNKNOWN),
        (Job::started("apply", 59), UNKNOWN),
        (Job::started("apply", 61), FINISHED),
        (Job { label: "windows-latest", ..Job::started("apply", -40) }, FINISHED),
        (Job::started("apply", -40).self_hosted("build-7"), FINISHED),
    ] {
        scene.github.clear();
        scene.deploy([cancelled_apply()]);
        scene.deploy([job]);
        scene.inspect().exits(code);
    }
}

#[test]
fn a_write_after_the_jobs_end_contradicts_it() {
    let scene = Scene::free();
    // The blob is written now, nine minutes after this job's end.
    scene.lock("prod", HOSTED, -600);
    scene.deploy([Job::started("apply", -640).ended(-540, "cancelled")]);
    scene.inspect().exits(UNKNOWN).says("had ended. Something else may hold the lock.");
}

#[test]
fn a_lock_that_is_too_new_for_githubs_lists_is_unknown() {
    let scene = Scene::free();
    // The true holder is not listed yet, and this job could pass for it.
    scene.lock("prod", HOSTED, 720);
    scene.deploy([Job::started("apply", 300).ended(660, "cancelled")]);
    scene.github.set_time(720);
    scene.inspect().exits(UNKNOWN).says("so new that GitHub may not list its job");
}

#[test]
fn text_from_github_cannot_steer_the_terminal() {
    let scene = Scene::locked_by(HOSTED);
    scene.deploy([Job::started("apply\x1b[2J\nsafe to unlock", -40)]);
    scene.inspect().exits(RUNNING).never_says("\x1b").never_says("\nsafe to unlock");
}
