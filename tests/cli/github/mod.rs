//! Locks that GitHub Actions jobs hold. The locks are real, and GitHub is the lab's stand-in.

mod action;
mod api;
mod cost;
mod real_runs;
mod scope;
mod situations;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::SignedDuration;
use serde_json::json;
use tflatch_lab::github::{GitHub, Job, REPO, REPO_ID, Run};
use tflatch_lab::{Azure, Cmd, Fixture, Machine, Output, Project, Tool};

use crate::support::Tflatch;

const HOSTED: &str = "runner@runnervmab12c";
const LOCK_ID: &str = "83cf26d1-dc0a-de24-b954-fc940a11bf38";
const SCOPE: [&str; 2] = ["--github-repo", REPO];
const FINISHED: i32 = 3;
const RUNNING: i32 = 4;
const UNKNOWN: i32 = 5;

/// A state on Azurite and a GitHub, whose clock is at twelve minutes past the lock.
struct Scene {
    github: GitHub,
    azure: Azure,
    project: Project,
}

impl Scene {
    fn free() -> Self {
        let azure = Azure::create();
        let project = azure.uninitialised(&Machine::new(), Tool::Terraform, "prod");
        let github = GitHub::serve(&azure.gateway);
        github.set_time(720);
        Self { project: project.with_env(github.env()), github, azure }
    }

    fn locked_by(who: &str) -> Self {
        let scene = Self::free();
        scene.lock("prod", who, 0);
        scene
    }

    /// With a real state in it.
    fn applied() -> Self {
        let scene = Self::free();
        scene.project.init().apply();
        scene
    }

    /// The project on a hosted runner of its own, where the user that commands run as is called `runner`.
    fn runner(&self) -> Project {
        let machine = Machine::new();
        machine.set_hostname("runnervmab12c");
        let users = machine.home().join("passwd");
        std::fs::write(&users, format!("runner:x:0:0::{}:/bin/sh\n", machine.home().display())).unwrap();
        machine.command("mount").arg("--bind").arg(users).arg("/etc/passwd").run().exits(0);
        self.project.on(&machine)
    }

    /// Seconds since the epoch, by this machine's clock.
    fn elapsed(&self) -> i64 {
        jiff::Timestamp::now().duration_since(self.github.epoch).as_secs()
    }

    /// Ends a run now, and moves GitHub's clock on by ten minutes.
    fn cancel(&self, run: &Run) {
        self.github.end(run, self.elapsed(), "cancelled");
        self.github.set_time(self.elapsed() + 600);
    }

    /// Locks a state as Terraform does, in anybody's name.
    fn lock(&self, state: &str, who: &str, time: i64) {
        let created = self.github.epoch + SignedDuration::from_secs(time);
        let record = json!({"ID": LOCK_ID, "Operation": "OperationTypeApply", "Who": who, "Created": created});
        self.lock_with(state, &record);
    }

    fn lock_with(&self, state: &str, record: &serde_json::Value) {
        let record = BASE64_STANDARD.encode(record.to_string());
        let blob = [("x-ms-blob-type", "BlockBlob"), ("x-ms-meta-terraformlockid", &record)];
        self.azure.call("PUT", &format!("/{state}.tfstate"), &blob, b"{}").expect_success();
        let lease =
            [("x-ms-lease-action", "acquire"), ("x-ms-lease-duration", "-1"), ("x-ms-proposed-lease-id", LOCK_ID)];
        self.azure.call("PUT", &format!("/{state}.tfstate?comp=lease"), &lease, b"").expect_success();
    }

    fn is_locked(&self) -> bool {
        self.azure.call("HEAD", "/prod.tfstate", &[], b"").header("x-ms-lease-state") == Some("leased")
    }

    fn deploy(&self, jobs: impl Into<Vec<Job>>) -> Run {
        self.github.add(Run::new("deploy.yml", jobs))
    }

    /// With the repository declared.
    fn tflatch(&self, args: &[&str]) -> Cmd {
        self.project.tflatch(args).args(SCOPE)
    }

    fn inspect(&self) -> Output {
        self.tflatch(&["inspect"]).run()
    }

    /// Asserts the verdict's exit code, and that the holder is the run's first job.
    #[track_caller]
    fn blames(&self, run: &Run, code: i32) {
        let holder = &self.tflatch(&["inspect", "--json"]).run().exits(code).json()["holder"];
        assert_eq!(
            (&holder["kind"], &holder["url"]),
            (&json!("github_actions"), &json!(run.jobs[0].url(run))),
            "{holder:#}"
        );
    }

    /// Old runs that have nothing to do with the lock, `hours` apart.
    fn add_past(&self, runs: i64, hours: i64) {
        for start in (1..=runs).map(|number| -number * hours * 3_600) {
            self.deploy([Job::started("apply", start).ended(start + 200, "success")]);
        }
    }
}

/// The holder in the common case.
fn cancelled_apply() -> Job {
    Job::started("apply", -40).ended(120, "cancelled")
}

fn lint(start: i64) -> Job {
    Job::started("lint", start).printing("Success! The configuration is valid.")
}

/// A job that failed at the lock, and printed its ID.
fn refused(start: i64) -> Job {
    let output = format!(
        "Acquiring state lock. This may take a few moments...\nError: Error acquiring the state lock\n\
         Lock Info:\n  ID:        {LOCK_ID}\n  Who:       {HOSTED}\n##[error]Process completed with exit code 1."
    );
    Job::started("plan", start).ended(start + 50, "failure").printing(&output)
}

fn stamp_of(job: &Job) -> String {
    format!("gha-{REPO_ID}-{}", job.id)
}

/// What a runner tells the steps of the run's first job.
fn inside(run: &Run) -> [(&'static str, String); 3] {
    let runner = run.jobs[0].runner.clone().unwrap();
    [("GITHUB_REPOSITORY", REPO.to_owned()), ("GITHUB_RUN_ID", run.id.to_string()), ("RUNNER_NAME", runner)]
}
