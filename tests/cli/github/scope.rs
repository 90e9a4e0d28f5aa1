//! Declaring which workflows write a state, and the mistakes that can be made in it.

use tflatch_lab::github::OTHER_REPO;

use super::*;

#[test]
fn a_file_above_the_directory_declares_the_scope_for_every_command() {
    let scene = Scene::locked_by(HOSTED);
    scene.deploy([cancelled_apply()]);
    scene.github.add(Run::new("lint.yml", [lint(-900)]));
    scene.project.write("../.tflatch.toml", "[github]\nrepos = [\"Acme/Infra\"]\nworkflows = [\"deploy.yml\"]\n");
    for command in [&["inspect"][..], &["verify"], &["list", "--check"], &["unlock", "--dry-run"]] {
        scene.project.tflatch(command).run().exits(FINISHED);
    }
    let from_elsewhere = scene.project.tflatch(&["unlock", "--yes"]).arg(&scene.project.dir).current_dir("/");
    from_elsewhere.run().exits(0);
    assert!(!scene.is_locked());
}

#[test]
fn a_misspelling_is_an_error_that_names_it() {
    let scene = Scene::locked_by(HOSTED);
    scene.deploy([cancelled_apply()]);
    let unlock = |args: &[&str]| scene.project.tflatch(&["unlock", "--yes"]).args(args).run();
    unlock(&["--github-repo", "infra"]).exits(2).says("`infra` is not of the form OWNER/NAME");
    unlock(&["--github-repo", REPO, "--github-repo", "acme/infar"]).exits(1).says("no repository acme/infar");
    unlock(&["--github-repo", REPO, "--github-workflow", "deploy.yml", "--github-workflow", "drfit.yml"])
        .exits(1)
        .says("there is no workflow drfit.yml in acme/infra")
        .says("The nearest name is drift.yml.");
    unlock(&["--github-repo", REPO, "--github-repo", OTHER_REPO, "--github-workflow", "deploy.yml"])
        .exits(1)
        .says("acme/apps has none of the declared workflows");
    scene.project.write(".tflatch.toml", "[github]\nrepos = [\"acme/infra\"]\nworkflow = [\"deploy.yml\"]\n");
    unlock(&[]).exits(1).says(".tflatch.toml, line 3: unknown field `workflow`");
    assert!(scene.is_locked());
    // A workflow that exists need not have run.
    unlock(&["--github-repo", REPO, "--github-workflow", "deploy.yml", "--github-workflow", "drift.yml"]).exits(0);
}

#[test]
fn every_declared_repository_is_searched() {
    let scene = Scene::locked_by(HOSTED);
    scene.deploy([cancelled_apply()]);
    scene.github.add(Run { repo: OTHER_REPO, ..Run::new("apps.yml", [Job::started("apply", -40)]) });
    scene.tflatch(&["inspect", "--github-repo", OTHER_REPO]).run().exits(UNKNOWN).says("Apps #812");
}

#[test]
fn a_reusable_workflow_stands_for_the_runs_that_call_it() {
    let scene = Scene::locked_by(HOSTED);
    scene.github.add(Run { calls: Some("deploy.yml"), ..Run::new("release.yml", [Job::started("apply", -40)]) });
    scene.tflatch(&["inspect", "--github-workflow", "deploy.yml"]).run().exits(RUNNING).says("Release #812");
}

#[test]
fn with_no_scope_even_a_live_job_is_only_a_lead() {
    let scene = Scene::locked_by(HOSTED);
    let run = scene.deploy([Job::started("apply", -40)]);
    let inspect = || scene.project.tflatch(&["inspect"]);
    inspect().run().exits(UNKNOWN).says("--github-repo OWNER/NAME");
    assert_eq!(scene.github.take_calls().len(), 0);
    inspect().env("GITHUB_REPOSITORY", REPO).run().exits(UNKNOWN).says(&run.jobs[0].url(&run)).says("only a lead");
    inspect().env("GITHUB_REPOSITORY", "acme/gone").run().exits(UNKNOWN).says("no repository acme/gone");
}

#[test]
fn explain_judges_its_target_within_the_scope() {
    let scene = Scene::locked_by(HOSTED);
    scene.deploy([cancelled_apply()]);
    let log = refused(0).output.unwrap();
    scene.tflatch(&["explain", "--target", "."]).stdin(log).run().exits(FINISHED);
}
