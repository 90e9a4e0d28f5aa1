//! What one round does. Only this file draws random numbers.

use std::time::Duration;

use fastrand::Rng;

/// A round begins with an apply at work. The successor that it ends with is the next round's holder.
#[derive(Debug)]
pub struct Script {
    pub unlocks: Vec<Unlock>,
    /// The holder meets its fate only once the early unlocks have ended, rather than after `fate_after`.
    pub patient: bool,
    pub fate_after: Duration,
    pub fate: Fate,
    pub successor: Successor,
    /// This write of the unlocks', counted from 0, is held back until the successor has had its turn.
    pub slow_write: Option<usize>,
}

#[derive(Debug)]
pub struct Unlock {
    pub cue: Cue,
    pub delay: Duration,
    /// Whether it runs on the holder's machine.
    pub here: bool,
    /// Whether it vouches for the holder, if that has been killed by then.
    pub attests: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cue {
    HolderAtWork,
    HolderGone,
    SuccessorStarted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Finishes,
    Killed,
    /// It is let go on, and killed as this write of its takes effect: the state, its digest, or a part of unlocking.
    KilledLeaving(usize),
}

#[derive(Debug)]
pub struct Successor {
    pub arrival: Arrival,
    /// Whether it runs on the holder's machine.
    pub here: bool,
    /// Whether its lock will outlive it on a store where that takes a stuck tunnel.
    pub strands: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    /// It starts with the round, and waits for the lock.
    Waits,
    /// It starts when the holder has gone, whatever became of the lock.
    AtOnce,
    /// It starts when an unlock reports success, or none is left that could.
    AfterUnlock,
    /// As `AfterUnlock`, and it is killed as its first write takes effect.
    KilledLocking,
}

impl Script {
    pub fn of(seed: u64, round: usize) -> Self {
        let rng = &mut Rng::with_seed(Rng::with_seed(seed).u64(..) ^ Rng::with_seed(round as u64).fork().u64(..));
        let arrivals =
            [(1, Arrival::Waits), (1, Arrival::AtOnce), (7, Arrival::AfterUnlock), (1, Arrival::KilledLocking)];
        let arrival = pick(rng, &arrivals);
        // A waiting run's writes could be taken for the holder's.
        let leaving = (if arrival == Arrival::Waits { 0 } else { 2 }, Fate::KilledLeaving(rng.usize(..3)));
        let fate = pick(rng, &[(2, Fate::Finishes), (6, Fate::Killed), leaving]);
        let third = pick(rng, &[(1, Cue::HolderAtWork), (1, Cue::SuccessorStarted)]);
        let second = if fate == Fate::Finishes { Cue::HolderAtWork } else { Cue::HolderGone };
        let unlock = |cue| Unlock {
            cue,
            delay: millis(rng, if cue == Cue::SuccessorStarted { 300 } else { 40 }),
            here: rng.u8(..4) > 0,
            attests: rng.u8(..3) > 0,
        };
        Self {
            unlocks: [Cue::HolderGone, second, third].map(unlock).into(),
            patient: rng.bool(),
            fate_after: millis(rng, 100),
            fate,
            successor: Successor { arrival, here: rng.u8(..3) > 0, strands: rng.u8(..4) > 0 },
            slow_write: pick(rng, &[(3, None), (3, Some(0)), (2, Some(1))]),
        }
    }
}

fn pick<T: Copy>(rng: &mut Rng, weighted: &[(usize, T)]) -> T {
    let all: Vec<_> = weighted.iter().flat_map(|&(weight, item)| std::iter::repeat_n(item, weight)).collect();
    all[rng.usize(..all.len())]
}

fn millis(rng: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(rng.u64(..most))
}
