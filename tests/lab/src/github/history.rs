//! Runs and jobs as a test describes them, and as GitHub's API shows them.
//!
//! Times are seconds from [`super::GitHub::epoch`], which tests take for the moment of the lock.

use std::sync::atomic::{AtomicU64, Ordering};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::openapi::Description;
use super::{REPO, WEB};

/// What an apply prints once it has the lock.
pub const AT_WORK: &str = "Acquiring state lock. This may take a few moments...\n\
    \x1b[0m\x1b[1maws_db_instance.main: Still creating... [00m10s elapsed]\x1b[0m\x1b[0m";

fn next_id() -> u64 {
    // Real IDs have outgrown 32 bits.
    static NEXT: AtomicU64 = AtomicU64::new(51_725_000_000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

#[derive(Debug, Clone)]
pub struct Job {
    pub id: u64,
    pub name: String,
    pub attempt: u32,
    pub start: i64,
    /// When, and with what conclusion.
    pub end: Option<(i64, &'static str)>,
    pub label: &'static str,
    /// `None` while it is queued.
    pub runner: Option<String>,
    /// The host name of a self-hosted runner.
    pub machine: Option<String>,
    pub lost_contact: bool,
    /// Its Terraform step was cancelled, whether or not the job has ended.
    pub step_cancelled: bool,
    pub shows_steps: bool,
    /// Fields that are null for it, as GitHub's description allows.
    pub nulls: &'static [&'static str],
    /// What its steps printed. `None` if the log is gone.
    pub output: Option<String>,
}

impl Job {
    /// A job on hosted Linux that is still at work with Terraform.
    pub fn started(name: &str, start: i64) -> Self {
        let id = next_id();
        Self {
            id,
            name: name.into(),
            attempt: 1,
            start,
            end: None,
            label: "ubuntu-latest",
            runner: Some(format!("GitHub Actions {id}")),
            machine: None,
            lost_contact: false,
            step_cancelled: false,
            shows_steps: true,
            nulls: &[],
            output: Some(AT_WORK.into()),
        }
    }

    pub fn ended(self, time: i64, conclusion: &'static str) -> Self {
        Self { end: Some((time, conclusion)), step_cancelled: conclusion == "cancelled", ..self }
    }

    pub fn printing(self, output: &str) -> Self {
        Self { output: Some(output.into()), ..self }
    }

    pub fn self_hosted(self, machine: &str) -> Self {
        Self { label: "self-hosted", runner: Some(format!("pool-{}", self.id)), machine: Some(machine.into()), ..self }
    }

    /// As a partial re-run copies a job that it does not repeat.
    pub fn copied_to(&self, attempt: u32) -> Self {
        Self { id: next_id(), attempt, ..self.clone() }
    }

    pub(super) fn json(&self, run: &Run, epoch: Timestamp) -> Value {
        let step = |number: u32, name: &str, conclusion: Option<&str>| {
            let status = if conclusion.is_some() { "completed" } else { "queued" };
            json!({"number": number, "name": name, "status": status, "conclusion": conclusion})
        };
        let conclusion = self.end.map(|(_, conclusion)| conclusion);
        let reported = conclusion.filter(|_| !self.lost_contact);
        let steps = [
            step(1, "Set up job", Some("success")),
            step(2, "Run terraform", if self.step_cancelled { Some("cancelled") } else { reported }),
            step(3, "Complete job", reported.map(|_| "success")),
        ];
        let group = if self.label.ends_with("-latest") { "GitHub Actions" } else { "Default" };
        let mut job = json!({
            "id": self.id,
            "run_id": run.id,
            "run_attempt": self.attempt,
            "name": self.name,
            "workflow_name": run.name(),
            "html_url": self.url(run),
            "status": if self.end.is_some() { "completed" } else if self.runner.is_some() { "in_progress" } else { "queued" },
            "conclusion": conclusion,
            "created_at": at(epoch, self.start),
            "started_at": at(epoch, self.start),
            "completed_at": self.end.map(|(time, _)| at(epoch, time)),
            "labels": [self.label],
            "runner_id": self.runner.as_ref().map(|_| 7),
            "runner_name": self.runner,
            "runner_group_name": self.runner.as_ref().map(|_| group),
        });
        if self.shows_steps && self.runner.is_some() {
            job["steps"] = json!(steps);
        }
        self.nulls.iter().for_each(|field| job[field] = Value::Null);
        Description::shared().object("job", job)
    }

    pub fn url(&self, run: &Run) -> String {
        format!("{WEB}/{}/actions/runs/{}/job/{}", run.repo, run.id, self.id)
    }

    /// A job has no log until it ends.
    pub(super) fn log(&self, epoch: Timestamp) -> Option<String> {
        let output = self.output.as_deref().filter(|_| self.end.is_some())?;
        let machine = self.machine.as_ref().map(|name| format!("Machine name: '{name}'"));
        let lines = ["Current runner version: '2.334.0'"]
            .into_iter()
            .chain(machine.as_deref())
            .chain(["##[group]Run terraform apply", "##[endgroup]"])
            .chain(output.lines())
            .chain(self.step_cancelled.then_some("##[error]The operation was canceled."))
            .chain((!self.lost_contact).then_some("Cleaning up orphan processes"));
        let time = format!("{:.7} ", at(epoch, self.start));
        Some(lines.fold("\u{feff}".to_owned(), |log, line| log + &time + line + "\n"))
    }
}

#[derive(Debug, Clone)]
pub struct Run {
    pub id: u64,
    pub repo: &'static str,
    pub workflow: &'static str,
    /// A reusable workflow that it calls.
    pub calls: Option<&'static str>,
    pub created: i64,
    pub jobs: Vec<Job>,
}

impl Run {
    pub fn new(workflow: &'static str, jobs: impl Into<Vec<Job>>) -> Self {
        let jobs = jobs.into();
        let created = jobs.iter().map(|job| job.start).min().unwrap() - 5;
        Self { id: next_id(), repo: REPO, workflow, calls: None, created, jobs }
    }

    /// `Deploy` for `deploy.yml`.
    fn name(&self) -> String {
        self.workflow[..1].to_uppercase() + self.workflow[1..].trim_end_matches(".yml")
    }

    pub(super) fn attempt(&self) -> u32 {
        self.jobs.iter().map(|job| job.attempt).max().unwrap()
    }

    pub(super) fn json(&self, epoch: Timestamp) -> Value {
        let ends: Option<Vec<_>> = self.jobs.iter().map(|job| job.end).collect();
        let last = ends.as_ref().and_then(|ends| ends.iter().map(|(time, _)| *time).max());
        let conclusion =
            ends.map(|ends| ends.iter().map(|end| end.1).find(|end| *end != "success").unwrap_or("success"));
        let user = |login| Description::shared().object("simple-user", json!({"login": login}));
        let called =
            self.calls.map(|file| json!({"path": format!("{REPO}/.github/workflows/{file}@main"), "sha": "0"}));
        let run = json!({
            "id": self.id,
            "name": self.name(),
            "path": format!(".github/workflows/{}", self.workflow),
            "referenced_workflows": Vec::from_iter(called),
            "run_number": 812,
            "run_attempt": self.attempt(),
            "status": if last.is_some() { "completed" } else { "in_progress" },
            "conclusion": conclusion,
            "head_branch": "main",
            "created_at": at(epoch, self.created),
            "updated_at": at(epoch, last.unwrap_or(self.created)),
            "actor": user("octocat"),
            "triggering_actor": user(if self.attempt() == 1 { "octocat" } else { "hubot" }),
        });
        Description::shared().object("workflow-run", run)
    }
}

pub(super) fn at(epoch: Timestamp, seconds: i64) -> Timestamp {
    epoch + SignedDuration::from_secs(seconds)
}
