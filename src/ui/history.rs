//! Past unlocks, oldest first, so that the latest is next to the prompt.

use super::list::state;
use super::report::{verdict, who};
use super::screen::{Screen, Tone};
use crate::audit::{Attempt, Ending, Fault};
use crate::commands::history::Past;
use crate::unlock::Outcome;
use crate::words::instant;

pub fn screen(past: &Past) -> Screen {
    let mut screen = Screen::default();
    if past.entries.is_empty() {
        screen.line(&format!("No unlocks are recorded in {}.", past.audit_log));
    }
    past.entries.iter().for_each(|attempt| entry(&mut screen, attempt));
    screen.section("Warnings", &past.warnings);
    screen
}

fn entry(screen: &mut Screen, attempt: &Attempt) {
    let (tone, outcome) = match attempt.outcome {
        Some(Ending::Outcome(Outcome::Cleared)) => (Tone::Good, "cleared"),
        Some(Ending::Outcome(Outcome::Retaken)) => (Tone::Good, "cleared, then retaken by another run"),
        Some(Ending::Outcome(Outcome::NotCleared)) => (Tone::Bad, "released, but not cleared"),
        Some(Ending::Outcome(Outcome::AlreadyFree)) => (Tone::Neutral, "already free"),
        Some(Ending::Outcome(_)) => (Tone::Careful, "left alone: the lock had changed"),
        Some(Ending::Fault(Fault::Failed)) => (Tone::Bad, "failed"),
        Some(Ending::Fault(Fault::Unverified)) => (Tone::Careful, "tried, but not verified"),
        None => (Tone::Careful, "interrupted: the outcome is not known"),
    };
    let lock = &attempt.lock;
    let on_behalf = attempt.on_behalf_of.as_ref().map(|person| format!(", for {person}")).unwrap_or_default();
    let breaking = if attempt.break_lease { " (with --break-lease)" } else { "" };
    screen.headline(tone, &format!("{}  {outcome}", instant(attempt.time)));
    screen.fact("State", [state(&attempt.target.address, &attempt.target.workspace)]);
    screen.fact("By", [format!("{}{on_behalf}", attempt.who)]);
    let parts = [Some(lock.id.clone()), lock.operation.clone(), who(lock)];
    screen.fact("Lock", [parts.into_iter().flatten().collect::<Vec<_>>().join(", ")]);
    screen.fact("Verdict", [verdict(attempt.verdict)].into_iter().chain(attempt.evidence.iter().map(String::as_str)));
    screen.fact("Holder", &attempt.holder_url);
    screen.fact("Attested", attempt.attestation.as_ref().map(|reason| format!("{reason}{breaking}")));
    screen.fact("Error", &attempt.error);
}
