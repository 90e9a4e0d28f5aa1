//! A made-up repository in which the truth is known, and what GitHub would say of it at any time.

use jiff::{SignedDuration, Timestamp};

use crate::holder::github::log::Log;
use crate::holder::github::model::{Api, Failure, Home, Job, Page, Run, Step};
use crate::holder::github::scope::Repo;
use crate::holder::github::trace::Stamp;

/// Small, so that short histories have many pages.
const PAGE_SIZE: usize = 3;
pub const WORKFLOWS: [&str; 2] = ["deploy.yml", "lint.yml"];

/// Times are seconds from the holder's first attempt at the lock, by GitHub's clock.
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_790_000_000 + seconds).unwrap()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Runner {
    Linux,
    Windows,
    /// One of GitHub's larger runners, which the API shows like a self-hosted one.
    Larger,
    /// On the machine `build-N`.
    SelfHosted(u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Green,
    Failed,
    Cancelled,
    TimedOut,
    Killed,
    Lost,
    FailedToRelease,
}

#[derive(Debug, Clone)]
pub struct TrueJob {
    pub id: u64,
    pub attempt: u32,
    pub runner: Runner,
    pub queued: i64,
    pub start: i64,
    /// When GitHub calls it completed.
    pub end: i64,
    pub ending: Ending,
    /// Its log shows Terraform at work.
    pub worked: bool,
    pub has_log: bool,
    pub has_steps: bool,
    pub name_masked: bool,
}

#[derive(Debug, Clone)]
pub struct TrueRun {
    pub id: u64,
    pub workflow: &'static str,
    pub created: i64,
    pub jobs: Vec<TrueJob>,
}

#[derive(Debug, Clone)]
pub struct World {
    /// Newest first.
    pub runs: Vec<TrueRun>,
    pub now: i64,
    /// How far behind the truth the API is.
    pub lag: i64,
    /// The share of calls that fail.
    pub failures: f64,
    /// A run that somebody deletes as soon as a page has been read.
    pub doomed: Option<u64>,
    pub dice: fastrand::Rng,
}

impl TrueJob {
    pub fn runner_name(&self) -> String {
        match self.runner {
            Runner::Linux | Runner::Windows => format!("GitHub Actions {}", self.id),
            Runner::Larger | Runner::SelfHosted(_) => format!("pool-{}", self.id),
        }
    }

    fn shown(&self, run: u64, time: i64) -> Job {
        let (started, ended) = (time >= self.start, time >= self.end);
        let (label, group) = match self.runner {
            Runner::Linux => ("ubuntu-latest", "GitHub Actions"),
            Runner::Windows => ("windows-latest", "GitHub Actions"),
            Runner::Larger => ("ubuntu-8-cores", "Larger"),
            Runner::SelfHosted(_) => ("self-hosted", "Default"),
        };
        let conclusion = match self.ending {
            Ending::Green => "success",
            Ending::Cancelled => "cancelled",
            Ending::TimedOut => "timed_out",
            Ending::Failed | Ending::Killed | Ending::Lost | Ending::FailedToRelease => "failure",
        };
        let done = (ended && self.ending != Ending::Lost).then(|| "success".to_owned());
        let steps = vec![Step { name: "Complete job".into(), conclusion: done }];
        Job {
            id: self.id,
            run_id: run,
            run_attempt: Some(self.attempt),
            name: "job".into(),
            status: ["queued", "in_progress", "completed"][usize::from(started) + usize::from(ended)].into(),
            conclusion: ended.then(|| conclusion.into()),
            started_at: Some(at(if started { self.start } else { self.queued })),
            completed_at: ended.then(|| at(self.end)),
            steps: (started && self.has_steps).then_some(steps),
            labels: vec![label.into()],
            runner_name: started.then(|| self.runner_name()),
            runner_group_name: started.then(|| group.into()),
            ..Job::default()
        }
    }

    fn log(&self) -> Log {
        let machine = if let Runner::SelfHosted(number) = self.runner { Some(format!("build-{number}")) } else { None };
        Log {
            names_a_machine: machine.is_some(),
            machine: machine.filter(|_| !self.name_masked),
            worked: self.worked,
            asked_at: None,
            refused: !self.worked,
            killed: self.ending == Ending::Killed,
            timed_out: false,
            failed_to_release: self.worked && self.ending == Ending::FailedToRelease,
            cleaned_up: self.ending != Ending::Lost,
        }
    }
}

impl TrueRun {
    fn jobs_at(&self, time: i64) -> impl Iterator<Item = &TrueJob> {
        self.jobs.iter().filter(move |job| job.queued <= time)
    }

    fn shown(&self, time: i64) -> Run {
        let ended = self.jobs_at(time).all(|job| job.end <= time);
        let attempt = self.jobs_at(time).map(|job| job.attempt).max();
        let green = self.jobs_at(time).all(|job| Some(job.attempt) < attempt || job.ending == Ending::Green);
        // A run is not touched while its jobs come and go.
        let updated = self.jobs_at(time).map(|job| if ended { job.end } else { job.queued }).max();
        Run {
            id: self.id,
            path: format!(".github/workflows/{}", self.workflow),
            run_attempt: attempt,
            status: Some(if ended { "completed" } else { "in_progress" }.into()),
            conclusion: ended.then(|| if green { "success" } else { "failure" }.into()),
            created_at: at(self.created),
            updated_at: at(updated.unwrap_or(self.created)),
            ..Run::default()
        }
    }
}

impl World {
    /// Takes a second, and may fail. Gives the time that the answer describes.
    fn call(&mut self) -> Result<i64, Failure> {
        self.now += 1;
        if self.dice.f64() < self.failures { Err(Failure::new("it failed")) } else { Ok(self.now - self.lag) }
    }

    fn job(&self, id: u64) -> (&TrueRun, &TrueJob) {
        self.runs.iter().find_map(|run| Some((run, run.jobs.iter().find(|job| job.id == id)?))).unwrap()
    }
}

impl Api for World {
    async fn runs(&mut self, _: &Repo, page: usize) -> Result<Page<Run>, Failure> {
        let time = self.call()?;
        let listed = || self.runs.iter().filter(|run| run.created <= time);
        let items = listed().skip((page - 1) * PAGE_SIZE).take(PAGE_SIZE).map(|run| run.shown(time)).collect();
        let total = listed().count();
        self.runs.retain(|run| Some(run.id) != self.doomed);
        Ok(Page { items, total, more: total > page * PAGE_SIZE })
    }

    async fn jobs(&mut self, _: &Repo, id: u64) -> Result<Vec<Job>, Failure> {
        let time = self.call()?;
        let run = self.runs.iter().find(|run| run.id == id).ok_or_else(|| Failure::new("it was deleted"))?;
        Ok(run.jobs_at(time).map(|job| job.shown(id, time)).collect())
    }

    async fn workflows(&mut self, _: &Repo) -> Result<Vec<String>, Failure> {
        self.call().map(|_| WORKFLOWS.map(str::to_owned).into())
    }

    async fn log(&mut self, _: Home<'_>, id: u64) -> Result<Option<Log>, Failure> {
        let time = self.call()?;
        let job = self.runs.iter().flat_map(|run| &run.jobs).find(|job| job.id == id);
        Ok(job.filter(|job| job.has_log && job.end <= time).map(TrueJob::log))
    }

    async fn stamped_job(&mut self, stamp: Stamp) -> Result<Job, Failure> {
        let time = self.call()?;
        let (run, job) = self.job(stamp.job);
        Ok(job.shown(run.id, time))
    }

    async fn stamped_run(&mut self, stamp: Stamp, _: u64) -> Result<Run, Failure> {
        let time = self.call()?;
        Ok(self.job(stamp.job).0.shown(time))
    }

    fn now(&self) -> Timestamp {
        at(self.now)
    }

    fn spacing(&self) -> SignedDuration {
        SignedDuration::ZERO
    }
}
