//! A report as a person sees it: the verdict, the facts, why, and the next command.

use jiff::Timestamp;
use tflatch_core::{DEFAULT_WORKSPACE, Verdict};

use super::screen::{Screen, Tone};
use crate::report::{HolderReport, LockReport, Report, Status};
use crate::unlock::Outcome;
use crate::words::{age, instant};

pub fn whole(report: &Report) -> Screen {
    let mut screen = Screen::default();
    add(&mut screen, report);
    screen
}

pub fn add(screen: &mut Screen, report: &Report) {
    let (tone, text) = headline(report);
    screen.headline(tone, text);
    findings(screen, report);
    screen.section("Next", &report.next_steps);
}

/// What `unlock` shows before it asks.
pub fn question(report: &Report, attested: bool) -> Screen {
    let mut screen = Screen::default();
    let (tone, text) = headline(report);
    screen.headline(tone, text);
    findings(&mut screen, report);
    screen.headline(Tone::Neutral, if attested { "Release this lock on your word?" } else { "Release this lock?" });
    screen
}

/// What `unlock` shows once the question has shown the rest. The first `seen` warnings were in that.
pub fn answer(report: &Report, seen: usize) -> Screen {
    if report.outcome == Some(Outcome::Refused) {
        return whole(report);
    }
    let mut screen = Screen::default();
    let (tone, text) = headline(report);
    screen.headline(tone, text);
    screen.section("Warnings", report.warnings.iter().skip(seen));
    screen.section("Next", &report.next_steps);
    screen
}

fn headline(report: &Report) -> (Tone, &'static str) {
    match (report.outcome, report.verdict()) {
        (None, None) => (Tone::Good, "Free. Nothing holds a lock on this state."),
        (None, Some(Verdict::Finished)) => (Tone::Good, "Locked. The holder has finished: safe to unlock."),
        (None, Some(Verdict::Running)) => (Tone::Bad, "Locked. The holder is still running: do not unlock."),
        (None, Some(Verdict::Unknown)) => (Tone::Careful, "Locked. It is unknown whether the holder has finished."),
        (Some(Outcome::AlreadyFree), None) => (Tone::Good, "Already free. Nothing was changed."),
        (Some(Outcome::AlreadyFree), _) => (Tone::Good, "The lock went away by itself. Nothing was changed."),
        (Some(Outcome::Cleared), _) => match report.status_after {
            Some(Status::Free) => (Tone::Good, "Unlocked. A second read shows that the state is free."),
            Some(Status::Locked) => (Tone::Careful, "That lock is gone, but the state's other lock remains."),
            None => (Tone::Careful, "That lock is gone, but the state may be locked somewhere that was not read."),
        },
        (Some(Outcome::Retaken), _) => (Tone::Good, "Unlocked. Another run has since taken a new lock."),
        (Some(Outcome::Refused), Some(Verdict::Running)) => (Tone::Bad, "Not unlocked. The holder is still running."),
        (Some(Outcome::Refused), _) => (Tone::Careful, "Not unlocked. It is unknown whether the holder has finished."),
        (Some(Outcome::Declined), _) => (Tone::Careful, "Not unlocked: it was not confirmed. Nothing was changed."),
        (Some(Outcome::Changed), _) => {
            (Tone::Careful, "Not unlocked: the lock is not the one that was meant, and was left alone.")
        }
        (Some(Outcome::NotCleared), _) => (Tone::Bad, "The release was sent, but the same lock is still there."),
        (Some(Outcome::DryRun), _) => (Tone::Good, "Dry run: this lock would be released. Nothing was changed."),
    }
}

fn findings(screen: &mut Screen, report: &Report) {
    screen.gap();
    screen.fact("State", [&report.target.address]);
    screen.fact("Workspace", Some(&report.target.workspace).filter(|name| *name != DEFAULT_WORKSPACE));
    if let (Some(lock), Some(holder)) = (&report.lock, &report.holder) {
        held(screen, lock, holder);
    }
    for other in &report.other_locks {
        screen.headline(
            Tone::Neutral,
            &format!("There is another lock, whose holder is {}.", verdict(other.holder.verdict)),
        );
        screen.gap();
        held(screen, &other.lock, &other.holder);
    }
    screen.section("Warnings", &report.warnings);
}

fn held(screen: &mut Screen, lock: &LockReport, holder: &HolderReport) {
    let version = lock.version.as_ref().map(|version| format!(", version {version}")).unwrap_or_default();
    let when = |time| format!("{} ({} ago)", instant(time), age(time, Timestamp::now()));
    screen.fact("Lock", [&lock.id]);
    screen.fact("Operation", lock.operation.as_ref().map(|operation| format!("{operation}{version}")));
    screen.fact("Since", lock.created.map(when));
    screen.fact("Who", who(lock));
    if let Some(session) = &lock.session {
        let began = session.started.map(|time| format!(", began {}", when(time))).unwrap_or_default();
        let application = session.application_name.as_ref().map(|name| format!("application {name}"));
        screen.fact("Session", [format!("server pid {}{began}", session.pid)].into_iter().chain(application));
    }
    screen.fact("Holder", holder.summary.iter().chain(&holder.url));

    let mark = if holder.verdict == Verdict::Unknown { '?' } else { '+' };
    let evidence = holder.evidence.iter().map(|line| format!("{mark} {line}"));
    screen.section("Why", lock.notes.iter().cloned().chain(evidence).chain(holder.assumptions.iter().cloned()));
}

/// The record's `Who`, or the role and client of a session.
pub fn who(lock: &LockReport) -> Option<String> {
    let Some(session) = &lock.session else { return lock.who.clone() };
    let client = session.client.as_ref().map(|client| format!(" from {client}")).unwrap_or_default();
    Some(format!("role {}{client}", session.role.as_deref().unwrap_or("?")))
}

pub fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Finished => "finished",
        Verdict::Running => "running",
        Verdict::Unknown => "unknown",
    }
}
