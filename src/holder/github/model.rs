//! The parts of GitHub's replies that the rules read, and what gathering needs of GitHub.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::log::Log;
use super::scope::Repo;
use super::trace::Stamp;

/// The most that GitHub puts on a page.
pub const PAGE_SIZE: usize = 100;

/// GitHub, or a made-up history in the tests.
pub trait Api {
    /// One page of the unfiltered run list, newest first. The first page is 1.
    async fn runs(&mut self, repo: &Repo, page: usize) -> Result<Page<Run>, Failure>;
    /// The jobs of every attempt.
    async fn jobs(&mut self, repo: &Repo, run: u64) -> Result<Vec<Job>, Failure>;
    /// The paths of the repository's workflows.
    async fn workflows(&mut self, repo: &Repo) -> Result<Vec<String>, Failure>;
    /// `None` if GitHub no longer has the log, or never got it.
    async fn log(&mut self, home: Home<'_>, job: u64) -> Result<Option<Log>, Failure>;
    async fn stamped_job(&mut self, stamp: Stamp) -> Result<Job, Failure>;
    async fn stamped_run(&mut self, stamp: Stamp, run: u64) -> Result<Run, Failure>;
    /// By GitHub's clock, which also dates the jobs.
    fn now(&self) -> Timestamp;
    /// How far apart calls must be to leave most of the rate limit to others.
    fn spacing(&self) -> SignedDuration;
}

/// A job's repository. A stamp gives only its ID.
#[derive(Clone, Copy)]
pub enum Home<'a> {
    Named(&'a Repo),
    Numbered(u64),
}

pub struct Page<T> {
    pub items: Vec<T>,
    /// The length of the whole list.
    pub total: usize,
    pub more: bool,
}

/// Why GitHub gave no answer. It holds no token and no signed address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    /// A lower-case clause.
    pub cause: String,
    pub remedy: Option<String>,
    /// GitHub told someone with a token that there is no such thing.
    pub absent: bool,
}

impl Failure {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: None, absent: false }
    }

    #[must_use]
    pub fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Run {
    pub id: u64,
    pub name: Option<String>,
    pub path: String,
    pub referenced_workflows: Option<Vec<Workflow>>,
    pub run_number: u64,
    pub run_attempt: Option<u32>,
    pub status: Option<String>,
    pub conclusion: Option<String>,
    pub head_branch: Option<String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub actor: Option<User>,
    /// Who began the latest attempt.
    pub triggering_actor: Option<User>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Workflow {
    pub path: String,
}

#[derive(Debug, Clone, Deserialize)]
pub struct User {
    pub login: String,
}

impl Run {
    /// Its workflow's file, then those of the reusable workflows that it calls, which have no runs of their own.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        let called = self.referenced_workflows.iter().flatten().map(|workflow| &workflow.path);
        [&self.path].into_iter().chain(called).map(|path| file_name(path))
    }
}

/// `deploy.yml` for `acme/infra/.github/workflows/deploy.yml@refs/heads/main`.
pub fn file_name(path: &str) -> &str {
    let end = [".yml@", ".yaml@"].iter().find_map(|suffix| Some(path.find(suffix)? + suffix.len() - 1));
    path[..end.unwrap_or(path.len())].rsplit(['/', '\\']).next().unwrap_or_default()
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Job {
    pub id: u64,
    pub run_id: u64,
    pub run_attempt: Option<u32>,
    pub name: String,
    pub workflow_name: Option<String>,
    pub html_url: Option<String>,
    pub status: String,
    pub conclusion: Option<String>,
    /// Set even for a job that never ran.
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
    pub steps: Option<Vec<Step>>,
    #[serde(default)]
    pub labels: Vec<String>,
    pub runner_id: Option<u64>,
    pub runner_name: Option<String>,
    pub runner_group_name: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Step {
    pub name: String,
    pub conclusion: Option<String>,
}

impl Job {
    /// When it ended. A status that we do not know is no end.
    pub fn end(&self) -> Option<Timestamp> {
        self.completed_at.filter(|_| self.status == "completed")
    }

    pub fn concluded(&self, conclusion: &str) -> bool {
        self.conclusion.as_deref() == Some(conclusion)
    }

    pub fn steps(&self) -> &[Step] {
        self.steps.as_deref().unwrap_or_default()
    }

    pub fn runner(&self) -> Option<&str> {
        self.runner_name.as_deref().filter(|name| !name.is_empty())
    }

    pub fn got_a_runner(&self) -> bool {
        const MAY_HAVE_NONE: [&str; 5] = ["queued", "waiting", "requested", "pending", "completed"];
        self.runner().is_some()
            || self.runner_id.is_some_and(|id| id != 0)
            || !self.steps().is_empty()
            || !MAY_HAVE_NONE.contains(&self.status.as_str())
    }

    /// On one of GitHub's standard runners. The API does not tell its larger runners from self-hosted ones.
    pub fn is_hosted(&self) -> bool {
        let named_so = match self.runner_group_name.as_deref().filter(|group| !group.is_empty()) {
            Some(group) => group == "GitHub Actions",
            // The group may be null. The runners in it are numbered.
            None => self
                .runner()
                .and_then(|name| name.strip_prefix("GitHub Actions "))
                .is_some_and(|number| number.parse::<u64>().is_ok()),
        };
        named_so && !self.has_label("self-hosted")
    }

    /// Whether `runs-on` has a label that begins so.
    pub fn has_label(&self, prefix: &str) -> bool {
        self.labels.iter().any(|label| label.to_ascii_lowercase().starts_with(prefix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workflow_is_known_by_its_file_however_the_path_is_written() {
        for path in [
            "deploy.yml",
            ".github/workflows/deploy.yml",
            r".github\workflows\deploy.yml",
            ".github/workflows/deploy.yml@main",
            "acme/infra/.github/workflows/deploy.yml@refs/heads/a@b",
        ] {
            assert_eq!(file_name(path), "deploy.yml");
        }
    }

    #[test]
    fn a_job_may_lack_steps_and_attempt_and_its_times_may_have_an_offset() {
        let json = r#"{"id": 1, "run_id": 2, "name": "apply", "status": "completed", "steps": null,
            "started_at": "2026-01-20T09:42:40-08:00", "completed_at": "2026-01-20T09:44:39.000-08:00"}"#;
        let job: Job = serde_json::from_str(json).unwrap();
        assert_eq!(job.end(), "2026-01-20T17:44:39Z".parse().ok());
        assert!(!job.got_a_runner());
    }
}
