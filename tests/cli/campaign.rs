//! A short campaign. `cargo campaign` plays a long one.

use std::path::Path;

use tflatch_lab::campaign::{Campaign, Tally, sabotage};
use tflatch_lab::site::Store;

use crate::support::BINARY;

#[test]
fn the_promise_holds_while_applies_and_unlocks_race() {
    let tally = Campaign { binary: Path::new(BINARY), rounds: 42, seed: 1, stores: &Store::ALL }.run(|_| {});
    assert!(tally.violations.is_empty(), "{tally}");
    assert_eq!(tally.total(Tally::ROUNDS), 42);
    for row in ["Applies: finished", "Applies: killed at work", "Unlocks: cleared", "Unlocks: refused, running"] {
        assert!(tally.total(row) > 0, "the campaign never came to {row:?}\n{tally}");
    }
}

#[test]
fn each_sabotage_still_fits_the_source() {
    for sabotage in sabotage::ALL {
        assert!(sabotage.edited().iter().any(|(file, _)| file.ends_with(".rs")), "{sabotage:?}");
    }
}
