//! Lock errors in text: a pasted message or a whole log.
//!
//! [`window`] skips to the stretches that may hold an error, [`peel`] takes off what logs put around it,
//! [`recognise`] reads it, [`tally`] drops repeats, and [`advice`] says what to do.

mod advice;
mod compare;
mod error;
mod peel;
#[cfg(test)]
mod properties;
mod recognise;
mod redact;
mod tally;
#[cfg(test)]
mod tests;
mod window;

use std::io::Read;
use std::ops::Range;

pub use advice::{Advice, advise};
pub use compare::{Comparison, compare};
pub use error::{Describes, Kind, LockError};
use recognise::Sighting;
use regex::Regex;
pub use tally::Found;
use tally::Tally;
use tflatch_core::Result;
use window::Window;

/// Every lock error in `log`, in order of first appearance. Memory does not grow with the log.
pub fn scan(log: impl Read) -> Result<Found> {
    let mut tally = Tally::default();
    window::each(log, |window| {
        let close_up = window.is_long().then(|| in_excerpts(&window)).flatten();
        let sightings = close_up.unwrap_or_else(|| sightings(&window, 0..window.bytes.len()));
        for sighting in sightings.into_iter().filter(|sighting| window.whole.contains(&sighting.at)) {
            tally.add(sighting);
        }
    })?;
    Ok(tally.finish())
}

/// Peeling is slow, so this leaves out what lies between the errors. `None` if any of them may reach into that.
fn in_excerpts(window: &Window<'_>) -> Option<Vec<Sighting>> {
    let mut all = Vec::new();
    for excerpt in window.excerpts() {
        let found = sightings(window, excerpt);
        if found.is_empty() || !found.iter().all(|sighting| sighting.whole) {
            return None;
        }
        all.extend(found);
    }
    Some(all)
}

fn sightings(window: &Window<'_>, part: Range<usize>) -> Vec<Sighting> {
    let bytes = &window.bytes[part.clone()];
    let text = String::from_utf8_lossy(bytes);
    let mut found: Vec<_> = peel::streams(&text).iter().flat_map(recognise::errors).collect();
    for sighting in &mut found {
        sighting.at = part.start + if text.len() == bytes.len() { sighting.at } else { undecoded(bytes, sighting.at) };
    }
    found.sort_by_key(|sighting| sighting.at);
    found
}

/// From an offset in the lossy text of `bytes`, where a replacement is longer than what it replaces, to one in them.
fn undecoded(bytes: &[u8], offset: usize) -> usize {
    let (mut raw, mut left) = (0, offset);
    for chunk in bytes.utf8_chunks() {
        let Some(after) = left.checked_sub(chunk.valid().len() + char::REPLACEMENT_CHARACTER.len_utf8()) else { break };
        (raw, left) = (raw + chunk.valid().len() + chunk.invalid().len(), after);
    }
    raw + left
}

/// Compiles a pattern written in this module's source.
fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a constant, and tested")
}
