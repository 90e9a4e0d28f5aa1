//! The table of locks.

use jiff::Timestamp;
use tflatch_core::{DEFAULT_WORKSPACE, Verdict};

use super::report::{verdict, who};
use super::screen::{Screen, Tone};
use crate::commands::list::Listed;
use crate::report::Report;
use crate::words::{age, count};

pub fn screen(listed: &Listed) -> Screen {
    let mut screen = Screen::default();
    let stranded = listed.locks.iter().filter(|report| report.verdict() == Some(Verdict::Finished)).count();
    let mut text = format!("{} in {}", count(listed.locks.len(), "lock"), count(listed.states, "state"));
    if stranded > 0 {
        text += &format!(", {stranded} safe to unlock");
    }
    if !listed.failures.is_empty() {
        let unread = format!("{} could not be read", count(listed.failures.len(), "target"));
        // With nothing read, "0 locks" would pass for an answer.
        text = if listed.states == 0 && listed.locks.is_empty() { unread } else { format!("{text}. {unread}") };
    }
    screen.headline(if listed.failures.is_empty() { Tone::Neutral } else { Tone::Bad }, &format!("{text}."));
    if !listed.locks.is_empty() {
        screen.table(["STATE", "AGE", "OPERATION", "WHO", "VERDICT"], listed.locks.iter().filter_map(row));
    }
    screen.section("Warnings", &listed.warnings);
    for failure in &listed.failures {
        screen.headline(Tone::Bad, &format!("Error: {}: {}", failure.target, failure.error.message));
        screen.items(&failure.error.hints);
    }
    screen.section("Next", &listed.next_steps);
    screen
}

fn row(report: &Report) -> Option<[String; 5]> {
    let (lock, holder) = report.lock.as_ref().zip(report.holder.as_ref())?;
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    Some([
        state(&report.target.address, &report.target.workspace),
        or_dash(lock.since().map(|since| age(since, Timestamp::now()))),
        or_dash(lock.operation.clone()),
        or_dash(who(lock)),
        verdict(holder.verdict).to_owned(),
    ])
}

pub fn state(address: &str, workspace: &str) -> String {
    if workspace == DEFAULT_WORKSPACE { address.to_owned() } else { format!("{address} ({workspace})") }
}
