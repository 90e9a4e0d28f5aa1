//! Real applies start, finish and are killed while several `tflatch unlock --yes` run against them.
//!
//! The seed fixes what each round does. The operating system decides who wins each race, so counts vary a little.

mod lane;
mod round;
mod run;
pub mod sabotage;
mod script;
mod tally;
mod trap;

use std::path::Path;
use std::sync::Mutex;
use std::thread;

pub use tally::{Invariant, Tally, Violation};

use self::lane::Lane;
use self::script::Script;
use crate::Tool;
use crate::site::Store;

/// Rounds spend some of their time waiting, so this many lanes keep two cores busy.
const LANES_AT_ONCE: usize = 5;

pub struct Campaign<'a> {
    pub binary: &'a Path,
    /// In all. They are dealt out evenly to a lane for each store and tool.
    pub rounds: usize,
    pub seed: u64,
    pub stores: &'a [Store],
}

impl Campaign<'_> {
    /// Plays every round, or stops at the first that breaks an invariant. `progress` is told of each.
    pub fn run(&self, progress: impl Fn(&Tally) + Sync) -> Tally {
        let lanes: Vec<_> = Tool::ALL.iter().flat_map(|tool| self.stores.iter().map(|store| (*store, *tool))).collect();
        let (waiting, total) = (Mutex::new(lanes.iter().enumerate()), Mutex::new(Tally::default()));
        let next = || waiting.lock().unwrap().next().filter(|_| total.lock().unwrap().violations.is_empty());
        let record = |tally| {
            let mut total = total.lock().unwrap();
            total.add(tally);
            progress(&total);
            total.violations.is_empty()
        };
        thread::scope(|scope| {
            for _ in 0..LANES_AT_ONCE {
                scope.spawn(|| {
                    while let Some((first, &(store, tool))) = next() {
                        self.play(store, tool, (first..self.rounds).step_by(lanes.len()), record);
                    }
                });
            }
        });
        total.into_inner().unwrap()
    }

    /// `record` says whether to go on.
    fn play(&self, store: Store, tool: Tool, rounds: impl Iterator<Item = usize>, record: impl Fn(Tally) -> bool) {
        let mut rounds = rounds.peekable();
        if rounds.peek().is_none() {
            return;
        }
        let (lane, mut holder) = (Lane::open(self.binary, store, tool), None);
        while let Some(number) = rounds.next() {
            let script = Script::of(self.seed, number);
            holder = round::play(&lane, &script, holder);
            if let Some(last) = holder.take_if(|_| rounds.peek().is_none()) {
                last.finish();
            }
            lane.check_state();
            if !record(lane.end_round(number, &script)) {
                return;
            }
        }
    }
}
