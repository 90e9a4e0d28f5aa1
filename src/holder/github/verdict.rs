//! The verdict by stamp, and the steps that it shares with elimination. All of it is pure.

use jiff::Timestamp;

use super::describe::{self, Commands, about, title};
use super::model::Failure;
use super::sighting::{Fate, GRACE, Sighting};
use super::trace::{HOSTED_LINUX_SLACK, OTHER_SLACK, Trace, shift};
use crate::holder::finding::{Finding, Stance};
use crate::words;

/// Judges the one job that a stamp names.
pub fn by_stamp(
    trace: &Trace,
    seen: &Sighting,
    throwaway_runners: bool,
    commands: Commands<'_>,
    now: Timestamp,
) -> Finding {
    let own_clock = !trace.session && seen.job.is_hosted() && seen.job.has_label("ubuntu");
    let slack = if own_clock { HOSTED_LINUX_SLACK } else { OTHER_SLACK };
    let bearer = if trace.session { "The session's application_name" } else { "The lock's host name" };
    if !seen.could_lock_at(trace.taken, slack, now) {
        let (job, time) = (title(seen), words::instant(trace.taken));
        let evidence =
            format!("{bearer} is the stamp of {job}, which was not running at {time}. Something else bears it.");
        return Finding::new(Stance::Doubt, evidence);
    }
    let mut finding = about(Stance::Doubt, &[seen], now);
    finding.evidence.push(format!("{bearer} is this job's stamp."));
    match seen.fate(now, throwaway_runners) {
        Fate::Alive => {
            finding.stance = Stance::Running;
            finding.evidence.push(describe::still_running(seen));
            finding.next_steps = describe::cancelling(&[seen]);
        }
        Fate::Dead => {
            if let Some(contradiction) = contradiction(trace, seen, now) {
                return contradiction;
            }
            finding.stance = Stance::Finished;
            add_deaths(&mut finding, &[seen]);
            if trace.session {
                finding.assumptions.push("Assumes that no pooler shares this session between clients.".to_owned());
            }
        }
        fate => {
            let Obstacle { why, steps } = obstacle(seen, fate, None, commands);
            finding.evidence.push(why);
            finding.next_steps = steps;
        }
    }
    finding
}

pub fn unreadable(failure: &Failure) -> Finding {
    let mut finding = Finding::new(Stance::CannotTell, format!("GitHub could not be read in full: {}.", failure.cause));
    finding.next_steps.extend(failure.remedy.clone());
    finding
}

/// A write to the state after its supposed holder's end shows that something else is at work.
pub fn contradiction(trace: &Trace, holder: &Sighting, now: Timestamp) -> Option<Finding> {
    let (written, end) = (trace.last_write?, holder.job.end()?);
    (written > shift(end, GRACE)).then(|| {
        let mut finding = about(Stance::Doubt, &[holder], now);
        let (written, job) = (words::instant(written), title(holder));
        finding.evidence.push(format!(
            "The state was written at {written}, after {job} had ended. Something else may hold the lock."
        ));
        finding
    })
}

/// Why a job that is not dead stands in the way, and what would settle it.
pub struct Obstacle {
    pub why: String,
    pub steps: Vec<String>,
}

/// `host` is the lock's, if it has one.
pub fn obstacle(seen: &Sighting, fate: Fate, host: Option<&str>, commands: Commands<'_>) -> Obstacle {
    let job = title(seen);
    match fate {
        Fate::Dying(gone) => {
            let how =
                if seen.ended_in_contact() { "has only just ended" } else { "ended without word from its runner" };
            let why = format!("{job} {how}, and its machine may be at work until {}.", words::instant(gone));
            Obstacle { why, steps: vec![commands.waiting()] }
        }
        Fate::Unproven => {
            let runner = seen.job.runner().map(|name| format!(" \"{name}\"")).unwrap_or_default();
            let machine = host.map_or_else(|| format!("the machine of the runner{runner}"), str::to_owned);
            let steps = vec![
                format!("On {machine}, run: {}", commands.anywhere),
                format!("If each such runner is destroyed after one job: {} --github-throwaway-runners", commands.here),
            ];
            let why = format!("{job} ended on the self-hosted runner{runner}, where Terraform can outlive its job.");
            Obstacle { why, steps }
        }
        Fate::Alive | Fate::Dead => Obstacle { why: describe::still_running(seen), steps: vec![commands.waiting()] },
    }
}

/// Says why these jobs, all dead, have no Terraform left.
pub fn add_deaths(finding: &mut Finding, dead: &[&Sighting]) {
    let ended = || dead.iter().filter(|seen| !seen.idle_here);
    if dead.iter().any(|seen| seen.idle_here) {
        finding
            .evidence
            .push("This command runs in a job from that time, and no Terraform runs on this machine.".to_owned());
    }
    if ended().any(|seen| seen.job.is_hosted()) {
        finding.evidence.push("A GitHub-hosted machine is destroyed after its job.".to_owned());
    }
    if ended().any(|seen| !seen.job.is_hosted()) {
        finding
            .assumptions
            .push("Assumes that every self-hosted runner is destroyed after its job, as declared.".to_owned());
    }
    if ended().any(|seen| !seen.ended_in_contact()) {
        finding
            .assumptions
            .push("Assumes that a runner that lost contact is gone 30 minutes after its job.".to_owned());
    }
}
