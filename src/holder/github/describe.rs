//! Jobs in words.

use jiff::Timestamp;
use url::Url;

use super::model::file_name;
use super::scope::FILE;
use super::sighting::{Logged, Mishap, Sighting};
use crate::holder::finding::{Finding, Kind, Stance};
use crate::words;

/// A report fits one screen, even for a wide matrix.
pub const MOST_SHOWN: usize = 3;

/// The `unlock` command for the lock, for use here and on another machine.
#[derive(Clone, Copy, Default)]
pub struct Commands<'a> {
    pub here: &'a str,
    pub anywhere: &'a str,
}

impl Commands<'_> {
    /// Long enough for a runner that lost contact.
    pub fn waiting(self) -> String {
        format!("Look again later, or wait: {} --wait 35m", self.here)
    }

    /// How to declare `repo`, now and for good.
    pub fn declaring(self, repo: &str) -> [String; 2] {
        [
            format!("If only {repo} writes this state: {} --github-repo {repo}", self.here),
            format!("To declare that for good, put this line in {FILE}: github.repos = [\"{repo}\"]"),
        ]
    }
}

/// A finding that presents the holder as one of `jobs`, and links to the first.
pub fn about(stance: Stance, jobs: &[&Sighting], now: Timestamp) -> Finding {
    let headline = |seen: &Sighting| format!("{}: {}", title(seen), outcome(seen, now));
    let summary = match jobs {
        [] => return Finding { stance, ..Finding::default() },
        [only] => vec![headline(only), particulars(only)],
        several => {
            let lines = each(several, |seen| format!("{} ({})", headline(seen), particulars(seen)));
            ["One of these:".to_owned()].into_iter().chain(lines).collect()
        }
    };
    let url = jobs.first().and_then(|seen| seen.job.html_url.clone());
    Finding { stance, kind: Some(Kind::GithubActions), url, summary, ..Finding::default() }
}

/// A line on each of the first few jobs, and a count of the rest.
pub fn each(jobs: &[&Sighting], line: impl Fn(&Sighting) -> String) -> Vec<String> {
    let rest = (jobs.len() > MOST_SHOWN).then(|| format!("And {} more.", jobs.len() - MOST_SHOWN));
    jobs.iter().take(MOST_SHOWN).map(|seen| line(seen)).chain(rest).collect()
}

/// `Deploy #812, job "apply"`.
pub fn title(Sighting { job, run, .. }: &Sighting) -> String {
    let workflow = match run {
        Some(run) => format!("{} #{}", run.name.as_deref().unwrap_or_else(|| file_name(&run.path)), run.run_number),
        None => format!("{} (run {})", job.workflow_name.as_deref().unwrap_or("Workflow"), job.run_id),
    };
    format!("{workflow}, job \"{}\"", job.name)
}

/// `cancelled 39m ago`.
fn outcome(seen: &Sighting, now: Timestamp) -> String {
    let Some(end) = seen.job.end() else {
        return match seen.job.started_at {
            _ if seen.idle_here => "this job, in an earlier step".to_owned(),
            Some(start) => format!("running for {}", words::age(start, now)),
            None => "running".to_owned(),
        };
    };
    let how = match seen.job.conclusion.as_deref() {
        Some("success") => "succeeded",
        Some("failure") => "failed",
        Some("timed_out") => "timed out",
        Some("cancelled") => "cancelled",
        _ => "ended",
    };
    format!("{how} {} ago", words::age(end, now))
}

/// `attempt 2, by alice, on main, ended 2026-11-15 08:15:02 UTC`.
fn particulars(Sighting { job, run, .. }: &Sighting) -> String {
    // The run knows who began its first attempt and its latest.
    let actor = run.as_ref().and_then(|run| match job.run_attempt {
        None | Some(1) => run.actor.as_ref(),
        attempt => run.triggering_actor.as_ref().filter(|_| attempt == run.run_attempt),
    });
    let parts = [
        job.run_attempt.map(|attempt| format!("attempt {attempt}")),
        actor.map(|actor| format!("by {}", actor.login)),
        run.as_ref().and_then(|run| run.head_branch.as_ref()).map(|branch| format!("on {branch}")),
        job.end().map(|end| format!("ended {}", words::instant(end))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub fn still_running(seen: &Sighting) -> String {
    format!("{} was running when the lock was taken, and has not ended.", title(seen))
}

/// Why a witness explains the lock.
pub fn stranding(seen: &Sighting) -> String {
    let how = match seen.mishap() {
        Some(Mishap::Cancelled) => "was cancelled",
        Some(Mishap::TimedOut) => "timed out",
        Some(Mishap::Killed) => "was killed",
        Some(Mishap::Lost) => "lost its runner",
        Some(Mishap::FailedToRelease) => "failed to release a lock",
        None => "ended",
    };
    match seen.log() {
        Some(_) => format!("{} {how}, and its log shows Terraform at work.", title(seen)),
        None => format!("{} {how}. It has no log, but its workflow is declared.", title(seen)),
    }
}

/// Why a job that is over does not explain the lock.
pub fn no_witness(seen: &Sighting, now: Timestamp) -> String {
    let why = match &seen.log {
        _ if seen.idle_here => return format!("{} is this job, and no Terraform runs here.", title(seen)),
        Logged::Read(log) if log.refused && !log.worked => "; it was only refused a lock",
        Logged::Read(log) if !log.worked => "; its log does not show Terraform at work",
        Logged::Gone => "; it has no log",
        Logged::Read(_) | Logged::Unread => "",
    };
    format!("{}: {}{why}.", title(seen), outcome(seen, now))
}

/// Advice on live jobs, with the commands that cancel their runs.
pub fn cancelling(jobs: &[&Sighting]) -> Vec<String> {
    let mut commands: Vec<_> = jobs.iter().take(MOST_SHOWN).filter_map(|seen| cancel_command(seen)).collect();
    commands.dedup();
    if !commands.is_empty() {
        commands.insert(
            0,
            "Let it finish or, if it is stuck, cancel it. Cancelling an apply leaves it half done.".to_owned(),
        );
    }
    commands
}

fn cancel_command(seen: &Sighting) -> Option<String> {
    let page = Url::parse(seen.job.html_url.as_deref()?).ok()?;
    let mut path = page.path_segments()?;
    let repo = format!("{}/{}/{}", page.host_str()?, path.next()?, path.next()?);
    let repo = words::quote(repo.strip_prefix("github.com/").unwrap_or(&repo));
    Some(format!("gh run cancel {} --repo {repo}", seen.job.run_id))
}
