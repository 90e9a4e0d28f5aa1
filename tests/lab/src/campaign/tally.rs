//! What happened, and what should not have.

use std::collections::BTreeMap;
use std::fmt;

use crate::site::Store;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Invariant {
    /// The server shows one lock from when an apply gets to work until it is let go, and the apply ends well.
    NoLiveHolderLosesItsLock,
    /// The stored state has the resource of every apply that ended well.
    NoStateUpdateIsLost,
    /// When an unlock has exited 0, the server no longer shows the lock.
    EverySuccessIsTrue,
    /// With no run alive, unlocking one at a time frees the state.
    EveryDeadLockCanBeCleared,
}

#[derive(Debug)]
pub struct Violation {
    pub invariant: Invariant,
    pub evidence: String,
}

#[derive(Debug, Default)]
pub struct Tally {
    counts: BTreeMap<String, BTreeMap<Store, usize>>,
    pub violations: Vec<Violation>,
}

impl Tally {
    pub const ROUNDS: &str = "Rounds";

    pub fn total(&self, row: &str) -> usize {
        self.counts.get(row).map_or(0, |counts| counts.values().sum())
    }

    pub(super) fn count(&mut self, row: &str, store: Store, more: usize) {
        *self.counts.entry(row.to_owned()).or_default().entry(store).or_default() += more;
    }

    pub(super) fn add(&mut self, other: Self) {
        for (row, counts) in other.counts {
            counts.into_iter().for_each(|(store, more)| self.count(&row, store, more));
        }
        self.violations.extend(other.violations);
    }
}

/// A Markdown table, and then each violation.
impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let stores: Vec<_> = self.counts.get(Self::ROUNDS).into_iter().flat_map(BTreeMap::keys).collect();
        let mut line = |name: &str, cell: &dyn Fn(&Store) -> String, total: &str| {
            let cells: String = stores.iter().map(|store| format!(" {:>8} |", cell(store))).collect();
            writeln!(f, "| {name:<32} |{cells} {total:>5} |")
        };
        line("", &|store| store.name().to_owned(), "All")?;
        line("---", &|_| "--:".to_owned(), "--:")?;
        let mut rows: Vec<_> = self.counts.iter().collect();
        rows.sort_by_key(|(row, _)| *row != Self::ROUNDS);
        for (row, counts) in rows {
            line(row, &|store| counts.get(store).unwrap_or(&0).to_string(), &self.total(row).to_string())?;
        }
        writeln!(f, "\nViolations: {}", self.violations.len())?;
        self.violations.iter().try_for_each(|broken| writeln!(f, "\n{:?}: {}", broken.invariant, broken.evidence))
    }
}
