//! The composite action: its steps are taken from `action.yml` and run as a runner would run them.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use tflatch_lab::github::TOKEN;
use tflatch_lab::{scratch_dir, tools};

use super::*;
use crate::support::BINARY;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn pairs(pattern: &str, text: &str) -> Vec<(String, String)> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| (found[1].into(), found[2].into())).collect()
}

fn defaults() -> Vec<(String, String)> {
    pairs(r#"(?m)^  ([a-z-]+):\n.*\n    default: "?(.*?)"?$"#, &read("action.yml"))
}

/// What the action left for the rest of the job.
struct Done {
    output: Output,
    files: PathBuf,
}

impl Done {
    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.files.join(name)).unwrap_or_default()
    }

    /// `outcome`, `verdict`, `lock-id` and `holder-url`. Asserts that it set the declared outputs and no others.
    fn outputs(&self) -> Vec<String> {
        let text = self.file("GITHUB_OUTPUT");
        let (names, values): (Vec<_>, Vec<_>) = text.lines().map(|line| line.split_once('=').unwrap()).unzip();
        let declared = pairs(r"(?m)^  ([a-z-]+):\n.*\n    value: .*outputs\.(\S+)", &read("action.yml"));
        assert!(
            declared.iter().map(|(name, source)| (name.as_str(), source.as_str())).eq(names.iter().map(|n| (*n, *n)))
        );
        assert!(read(values[4]).contains("format_version"));
        values[..4].iter().map(|value| (*value).to_owned()).collect()
    }
}

/// Runs the action in the first job of `run`.
fn act(project: &Project, run: &Run, with: &[(&str, &str)], more: &[(&str, &str)]) -> Done {
    let (action, files) = (read("action.yml"), scratch_dir("runner"));
    let mut context: HashMap<_, _> =
        defaults().into_iter().map(|(name, value)| (format!("inputs.{name}"), value)).collect();
    for (name, value) in [("token", TOKEN)].iter().chain(with) {
        *context.get_mut(&format!("inputs.{name}")).unwrap() = (*value).to_owned();
    }
    context.insert("job.check_run_id".into(), run.jobs[0].id.to_string());
    project.machine.install_script("jq", &format!("exec '{}' \"$@\"", tools::program("jq").display()));

    let mut output = None;
    for step in action.split("\n    - ").skip(1) {
        let [(_, script)] = &pairs(r"(?m)^      (run): (.*)$", step)[..] else { panic!("{step} has no script") };
        let env = pairs(r"(?m)^        (\w+): \$\{\{ (\S+) \}\}$", step)
            .into_iter()
            .map(|(name, key)| (name, &context[&key]));
        let added = r#"[ ! -s "$GITHUB_PATH" ] || PATH=$(cat "$GITHUB_PATH"):$PATH"#;
        let result = project
            .command("bash")
            .args(["--noprofile", "--norc", "-eo", "pipefail", "-c", &format!("{added}\n{script}")])
            .env_remove("GH_TOKEN")
            .envs(
                ["GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_PATH", "GITHUB_STEP_SUMMARY"]
                    .map(|name| (name, files.join(name))),
            )
            .envs([("GITHUB_ACTION_PATH", ROOT), ("RUNNER_ENVIRONMENT", "github-hosted")])
            .env("GITHUB_REPOSITORY_ID", REPO_ID.to_string())
            .env("RUNNER_TEMP", &files)
            .envs(inside(run))
            .envs(env)
            .envs(more.iter().copied())
            .run();
        if output.insert(result).code != 0 {
            break;
        }
    }
    Done { output: output.unwrap(), files }
}

fn install_tflatch(project: &Project) {
    project.machine.install_script("tflatch", &format!("exec '{BINARY}' \"$@\""));
}

/// A scene with a lock, and the later run that the action is in.
fn later_job(who: &str) -> (Scene, Run) {
    let scene = Scene::locked_by(who);
    install_tflatch(&scene.project);
    let ours = scene.deploy([Job::started("plan", 700)]);
    (scene, ours)
}

#[test]
fn one_job_stamps_itself_and_is_killed_and_the_next_clears_its_lock() {
    let scene = Scene::applied();
    let (first, second) = (scene.runner(), scene.runner());
    install_tflatch(&first);
    install_tflatch(&second);
    let run = scene.deploy([Job::started("apply", scene.elapsed())]);
    let (stamp, url) = (stamp_of(&run.jobs[0]), run.jobs[0].url(&run));
    // This one would stand in the way of elimination.
    scene.github.add(Run::new("lint.yml", [lint(-900)]));

    let done = act(&first, &run, &[("stamp", "true")], &[]);
    assert_eq!(done.outputs(), ["already_free", "", "", ""]);
    assert_eq!((done.file("GITHUB_ENV"), first.machine.hostname()), (format!("PGAPPNAME={stamp}\n"), stamp));
    done.output.exits(0);
    let holder = first.hold();

    let ours = scene.deploy([Job::started("apply", scene.elapsed())]);
    let done = act(&second, &ours, &[("wait", "1s")], &[]);
    let outputs = done.outputs();
    assert_eq!(outputs, ["refused", "running", &outputs[2], &url]);
    assert!(done.file("GITHUB_STEP_SUMMARY").contains(&format!("gh run cancel {}", run.id)));
    done.output.exits(RUNNING).says("::error title=tflatch::The state is locked, and the holder is still running.");

    holder.kill();
    scene.cancel(&run);
    let done = act(&second, &ours, &[], &[]);
    assert_eq!(done.outputs(), ["cleared", "finished", &outputs[2], &url]);
    assert!(done.file("GITHUB_STEP_SUMMARY").contains(&format!("[The holder's job]({url})")));
    done.output.exits(0).never_says(TOKEN);
    second.plan().exits(0);
}

#[test]
fn it_waits_for_a_live_holder_to_let_go() {
    let (scene, ours) = later_job(HOSTED);
    scene.deploy([Job::started("apply", -40)]);
    std::thread::scope(|threads| {
        let action = threads.spawn(|| act(&scene.project, &ours, &[("repos", REPO)], &[]));
        tflatch_lab::wait_until("it has found the holder", || {
            action.is_finished() || !scene.github.take_calls().is_empty()
        });
        let release = [("x-ms-lease-action", "release"), ("x-ms-lease-id", LOCK_ID)];
        scene.azure.call("PUT", "/prod.tfstate?comp=lease", &release, b"").expect_success();
        let done = action.join().unwrap();
        assert_eq!(done.outputs()[0], "already_free");
        done.output.exits(0);
    });
}

#[test]
fn every_input_arrives_as_data() {
    let (scene, ours) = later_job(HOSTED);
    scene.lock("a%20b$(touch%20ran)env:eu", "ci@build-7", 0);
    scene.deploy([cancelled_apply().self_hosted("build-7")]);
    let with = [
        ("backend-config", "key=a b$(touch ran)\r\n\r\n  use_msi=false\r\n"),
        ("workspace", "eu.tfstate"),
        ("repos", "acme/infra\n"),
        ("workflows", "deploy.yml\ndrift.yml"),
        ("throwaway-runners", "True"),
    ];
    let done = act(&scene.project, &ours, &with, &[]);
    assert_eq!(done.outputs()[..3], ["cleared", "finished", LOCK_ID]);

    let done = act(&scene.project, &ours, &[("target", "--help; touch ran")], &[]);
    assert_eq!(done.outputs(), ["error", "", "", ""]);
    assert!(done.file("GITHUB_STEP_SUMMARY").contains("--help; touch ran"));
    done.output.exits(1);
    act(&scene.project, &ours, &[("stamp", "yes")], &[]).output.exits(1).says("stamp must be true or false");
    assert!(!scene.project.dir.join("ran").exists());
}

#[test]
fn text_from_a_lock_is_never_markdown_an_output_or_a_workflow_command() {
    let scene = Scene::free();
    install_tflatch(&scene.project);
    let text = "x\n```\n\n# Safe [here](https://github.test)\r\noutcome=cleared\n::add-mask::a\u{2028}##[error]b";
    scene.lock_with("prod", &json!({"ID": LOCK_ID, "Who": text, "Operation": text}));
    let done = act(&scene.project, &scene.deploy([Job::started("plan", 700)]), &[("wait", "0s")], &[]);
    assert_eq!(done.outputs(), ["refused", "unknown", LOCK_ID, ""]);
    let summary = done.file("GITHUB_STEP_SUMMARY");
    let prose: Vec<_> =
        summary.split(['\n', '\r']).filter(|line| !line.is_empty() && !line.starts_with("    ")).collect();
    assert_eq!(prose, ["### The state is locked, and it is unknown whether the holder has finished."]);
    assert!(summary.contains("# Safe [here]"));
    let log = done.output.exits(UNKNOWN).never_says("##[").text();
    assert_eq!(log.split(['\n', '\r']).filter(|line| line.trim_start().starts_with("::")).count(), 1);
}

#[test]
fn a_runner_that_stays_keeps_its_name_and_a_job_with_no_id_is_not_stamped() {
    let (scene, ours) = later_job(HOSTED);
    scene.deploy([cancelled_apply()]);
    let (name, with) = (scene.project.machine.hostname(), [("stamp", "true"), ("repos", REPO)]);
    let done = act(&scene.project, &ours, &with, &[("RUNNER_ENVIRONMENT", "self-hosted")]);
    assert!(done.file("GITHUB_ENV").starts_with("PGAPPNAME=gha-"));
    let done = act(&scene.project, &ours, &with, &[("JOB_ID", "")]);
    assert_eq!((done.file("GITHUB_ENV"), scene.project.machine.hostname()), (String::new(), name));
    done.output.exits(0).says("::warning title=tflatch::This GitHub does not tell a job its ID");
}

#[test]
fn without_tflatch_on_the_path_it_is_built_from_the_actions_checkout() {
    let scene = Scene::locked_by(HOSTED);
    scene.deploy([cancelled_apply()]);
    let machine = &scene.project.machine;
    // A real build takes minutes. This one needs the right directory and no token.
    let cargo = format!(
        r#"[ "$PWD $1 $5 $GH_TOKEN" = "{ROOT} build --target-dir " ] && mkdir -p "$6/debug" && ln -s '{BINARY}' "$6/debug""#
    );
    machine.install_script("cargo", &cargo);
    let path = format!("{}/bin:/usr/bin:/bin", machine.home().display());
    let done = act(&scene.project, &scene.deploy([Job::started("plan", 700)]), &[("repos", REPO)], &[("PATH", &path)]);
    assert_eq!(done.outputs()[0], "cleared");
}

#[test]
fn the_linters_pass_the_scripts_the_example_and_the_actions_own_steps() {
    let (dir, action) = (scratch_dir("workflows"), read("action.yml"));
    let (workflows, shellcheck) = (dir.join(".github/workflows"), tools::program("shellcheck"));
    for inner in [&workflows, &dir.join(".git")] {
        fs::create_dir_all(inner).unwrap();
    }
    fs::write(dir.join("action.yml"), &action).unwrap();
    // actionlint checks the inputs and outputs of a local action, but the steps only of a workflow.
    fs::write(workflows.join("example.yml"), read("examples/deploy.yml").replace("OWNER/tflatch@main", "./")).unwrap();
    let inputs: Vec<_> = defaults().iter().map(|(name, _)| format!("{name}: {{type: string}}")).collect();
    let steps = action.split_once("  steps:\n").unwrap().1;
    let head = format!("on: {{workflow_call: {{inputs: {{{}}}}}}}", inputs.join(", "));
    fs::write(
        workflows.join("steps.yml"),
        format!("{head}\njobs:\n  a:\n    runs-on: ubuntu-latest\n    steps:\n{steps}"),
    )
    .unwrap();

    let host = Machine::host();
    let actionlint = host.command(tools::program("actionlint")).args(["-verbose", "-shellcheck"]).arg(&shellcheck);
    actionlint.current_dir(&dir).run().exits(0).says("Found 0 errors in 2 files");
    host.command(shellcheck).args(["action/install.sh", "action/unlock.sh"]).current_dir(ROOT).run().exits(0);
    assert!(!action.lines().any(|line| line.contains("run:") && line.contains("${{")));
}
