//! The rules for one job: could it hold the lock, is it dead, and would it have left the lock behind?

use jiff::{SignedDuration, Timestamp};
use tflatch_core::Env;

use super::log::Log;
use super::model::{Job, Run};
use super::trace::{Machine, System, shift};
use crate::holder::hosts;

/// How long a throwaway machine may outlast its job. These are choices, not measurements.
pub const GRACE: SignedDuration = SignedDuration::from_secs(60);
pub const GRACE_IF_LOST: SignedDuration = SignedDuration::from_mins(30);

/// Terraform says that it is acquiring the lock 0.4 seconds after it began to. One machine's clock dates both.
const ASKING_DELAY: SignedDuration = SignedDuration::from_secs(2);

/// A job, with all that is known of it.
#[derive(Debug, Clone)]
pub struct Sighting {
    pub job: Job,
    pub run: Option<Run>,
    pub log: Logged,
    /// It is the job that we run in, and no Terraform runs on this machine.
    pub idle_here: bool,
}

/// The job that we run in, as far as the environment tells.
#[derive(Debug, Clone)]
pub struct OwnJob {
    pub run: u64,
    pub runner: String,
}

impl OwnJob {
    pub fn of(env: &Env) -> Option<Self> {
        Some(Self { run: env.get("GITHUB_RUN_ID")?.parse().ok()?, runner: env.get("RUNNER_NAME")?.to_owned() })
    }

    pub fn is(&self, job: &Job) -> bool {
        job.run_id == self.run && job.end().is_none() && job.runner() == Some(&self.runner)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Logged {
    Unread,
    Gone,
    Read(Log),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Alive,
    /// It has ended, but its machine may be there until then.
    Dying(Timestamp),
    /// It has ended on a machine that stays, where Terraform may have outlived it.
    Unproven,
    Dead,
}

/// An end that leaves a lock behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mishap {
    Cancelled,
    TimedOut,
    Killed,
    Lost,
    FailedToRelease,
}

impl Sighting {
    pub fn log(&self) -> Option<&Log> {
        match &self.log {
            Logged::Read(log) => Some(log),
            Logged::Unread | Logged::Gone => None,
        }
    }

    /// The runner saw the job out. One that lost contact also reads `completed`.
    pub fn ended_in_contact(&self) -> bool {
        match self.job.steps().last() {
            // Only a runner can report success, whatever the list of steps has caught up with.
            _ if self.job.concluded("success") => true,
            Some(step) => step.name == "Complete job" && step.conclusion.as_deref() == Some("success"),
            // GitHub may leave out the steps, as it does for earlier attempts.
            None => self.log().is_some_and(|log| log.cleaned_up),
        }
    }

    /// When a throwaway machine is surely gone.
    fn gone_at(&self) -> Option<Timestamp> {
        Some(shift(self.job.end()?, if self.ended_in_contact() { GRACE } else { GRACE_IF_LOST }))
    }

    pub fn fate(&self, now: Timestamp, throwaway_runners: bool) -> Fate {
        match self.gone_at() {
            _ if self.idle_here => Fate::Dead,
            None => Fate::Alive,
            Some(_) if !self.job.is_hosted() && !throwaway_runners => Fate::Unproven,
            Some(gone) if now < gone => Fate::Dying(gone),
            Some(_) => Fate::Dead,
        }
    }

    /// Asking again may tell more: it is alive, or its steps may not have caught up with its end.
    pub fn can_change(&self, now: Timestamp) -> bool {
        match self.fate(now, true) {
            Fate::Alive => true,
            Fate::Dying(_) => !self.job.steps().is_empty() && !self.ended_in_contact(),
            Fate::Unproven | Fate::Dead => false,
        }
    }

    /// By GitHub's account it was running at `time`, give or take `slack`.
    pub fn ran_at(&self, time: Timestamp, slack: SignedDuration) -> bool {
        self.job.got_a_runner()
            && self.job.started_at.is_none_or(|start| start <= shift(time, slack))
            && self.job.end().is_none_or(|end| end >= shift(time, -slack))
    }

    /// It can have asked for the lock at `taken`. A runner that lost contact goes on to later steps, so that
    /// holds for as long as its machine may be there, not just until GitHub gave up on it.
    pub fn could_lock_at(&self, taken: Timestamp, slack: SignedDuration, now: Timestamp) -> bool {
        let lingers = self.job.end().is_some_and(|end| end < taken) && self.gone_at().is_some_and(|gone| now < gone);
        self.ran_at(taken, slack) || (lingers && self.job.got_a_runner())
    }

    /// Nothing shows that it ran on another machine than `machine`.
    pub fn could_be_on(&self, machine: &Machine) -> bool {
        let job = &self.job;
        if job.is_hosted() {
            return match machine.hosted {
                Some(System::Linux) => !job.has_label("windows") && !job.has_label("macos"),
                Some(System::Windows) => !job.has_label("ubuntu") && !job.has_label("macos"),
                None => false,
            };
        }
        match self.log().and_then(|log| log.machine.as_deref()) {
            Some(name) => machine.goes_by(name),
            // Without that label it may be one of GitHub's larger runners.
            None => !(job.has_label("self-hosted") && machine.is_surely_hosted()),
        }
    }

    /// Something shows that it ran on a machine like `machine`. Any laptop could pass for a self-hosted runner
    /// that was not ruled out.
    pub fn is_tied_to(&self, machine: &Machine) -> bool {
        let named = self.log().and_then(|log| log.machine.as_deref()).or(self.job.runner());
        let by_name = named.is_some_and(|name| machine.goes_by(name)) && !hosts::is_generic(&machine.host);
        let by_kind = machine.hosted.is_some()
            && !self.job.has_label("self-hosted")
            && !self.log().is_some_and(|log| log.names_a_machine);
        by_name || by_kind
    }

    pub fn mishap(&self) -> Option<Mishap> {
        let (job, logged) = (&self.job, |sign: fn(&Log) -> bool| self.log().is_some_and(sign));
        let step_cancelled = job.steps().iter().any(|step| step.conclusion.as_deref() == Some("cancelled"));
        [
            (job.end().is_some() && !job.steps().is_empty() && !self.ended_in_contact(), Mishap::Lost),
            (job.concluded("cancelled") || (self.idle_here && step_cancelled), Mishap::Cancelled),
            (job.concluded("timed_out") || logged(|log| log.timed_out), Mishap::TimedOut),
            (logged(|log| log.killed), Mishap::Killed),
            (logged(|log| log.failed_to_release), Mishap::FailedToRelease),
        ]
        .into_iter()
        .find_map(|(happened, mishap)| happened.then_some(mishap))
    }

    /// It ended badly with Terraform at work. With no log, the word of whoever named its workflow stands in.
    pub fn strands_a_lock(&self, taken: Timestamp, workflows_named: bool) -> bool {
        // A Terraform that waits prints the same line, but only the holder's first attempt is the lock's date.
        let dates_the_lock = |asked: Timestamp| (taken..=shift(taken, ASKING_DELAY)).contains(&asked);
        let at_work = match &self.log {
            Logged::Read(log) => log.worked || log.asked_at.is_some_and(dates_the_lock),
            Logged::Gone => workflows_named,
            Logged::Unread => workflows_named && self.idle_here,
        };
        at_work && self.mishap().is_some()
    }

    /// Whether its log can change what the rules say. A job has none until it ends.
    pub fn needs_log(&self, throwaway_runners: bool) -> bool {
        let unproven = !self.job.is_hosted() && !throwaway_runners;
        self.job.end().is_some() && (!self.job.concluded("success") || unproven)
    }
}
