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

pub use advice::{Advice, advise};
pub use compare::{Comparison, compare};
pub use error::{Describes, Kind, LockError};
use regex::Regex;
pub use tally::Found;
use tally::Tally;
use tflatch_core::Result;

/// Every lock error in `log`, in order of first appearance. Memory does not grow with the log.
pub fn scan(log: impl Read) -> Result<Found> {
    let mut tally = Tally::default();
    window::each(log, |window| {
        let streams = peel::streams(&String::from_utf8_lossy(window.bytes));
        let mut sightings: Vec<_> = streams.iter().flat_map(recognise::errors).collect();
        sightings.retain(|sighting| window.whole.contains(&sighting.at));
        sightings.sort_by_key(|sighting| sighting.at);
        sightings.into_iter().for_each(|sighting| tally.add(sighting));
    })?;
    Ok(tally.finish())
}

/// Compiles a pattern written in this module's source.
fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a constant, and tested")
}
