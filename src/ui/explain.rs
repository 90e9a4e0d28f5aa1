//! Lock errors as a person sees them: what happened, the facts, what misleads, and the next command.

use super::report;
use super::screen::{Screen, Tone};
use crate::commands::explain::{Explained, Explanation};
use crate::explain::{Comparison, Describes, Kind};
use crate::platform::END_OF_INPUT;
use crate::words::instant;

pub fn waiting() -> Screen {
    let mut screen = Screen::default();
    screen.line(&format!("Waiting for a paste. Paste the error or log, then press {END_OF_INPUT} on an empty line."));
    screen
}

pub fn whole(explanation: &Explanation) -> Screen {
    let mut screen = Screen::default();
    let count = explanation.errors.len();
    if count == 0 {
        screen.headline(Tone::Neutral, "No state lock error was found in this text.");
        screen.items(["Terraform prints its errors on standard error: capture them with 2>&1."]);
    }
    for (index, explained) in explanation.errors.iter().enumerate() {
        let number = if count > 1 { format!("{} of {count}. ", index + 1) } else { String::new() };
        let tone = if explained.error.kind == Kind::NotALock { Tone::Bad } else { Tone::Careful };
        screen.headline(tone, &format!("{number}{}", explained.advice.summary));
        add(&mut screen, explained);
    }
    if explanation.truncated {
        screen
            .headline(Tone::Careful, &format!("The log has more errors than these {count}. Split it to see the rest."));
    }
    if let Some(live) = &explanation.live {
        screen.headline(Tone::Neutral, "The target, as it is now:");
        report::add(&mut screen, live);
    }
    screen
}

fn add(screen: &mut Screen, Explained { error, advice, comparison }: &Explained) {
    screen.gap();
    screen.fact("Backend", [error.backend.map_or("not shown in this text", |backend| backend.name())]);
    screen.fact("State", &error.state);
    screen.fact("Workspace", &error.workspace);
    screen.fact("Message", &error.cause);
    screen.fact("Lock", &error.holder_id);

    let operation = error.operation.as_deref().map(|name| name.trim_start_matches("OperationType").to_lowercase());
    // What `console` and some other commands record. It does not mean that the lock is invalid.
    let operation = operation.filter(|name| name != "invalid");
    let version = error.version.as_ref().map(|version| format!("version {version}"));
    let details = [error.who.clone(), operation, version, error.created.map(instant)];
    let details = Some(details.into_iter().flatten().collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty());
    let id = error.id.as_ref().filter(|_| error.id != error.holder_id).map(|id| format!("ID {id}"));
    let label = match error.describes {
        Some(Describes::Holder) => "Holder",
        Some(Describes::Requester) => "Refused",
        None => "Lock Info",
    };
    screen.fact(label, details.into_iter().chain(id));
    screen.fact("Now", comparison.map(now));

    screen.section("Note", &advice.notes);
    // The live report ends with the steps for a state that is locked.
    if matches!(comparison, None | Some(Comparison::Gone | Comparison::OtherState)) {
        screen.section("Next", &advice.steps);
    }
}

fn now(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::StillHeld => "This lock is still the one held.",
        Comparison::Gone => "This lock is gone: the target is free.",
        Comparison::Replaced => "This lock is gone, and a different one is held.",
        Comparison::Unknown => "The target is locked. With no ID to compare, it may or may not be this lock.",
        Comparison::OtherState => "Not compared: this error is about another state than the target.",
    }
}
