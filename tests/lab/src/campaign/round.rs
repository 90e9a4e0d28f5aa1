//! Plays a script.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, ScopedJoinHandle};

use super::Invariant;
use super::lane::Lane;
use super::run::Run;
use super::script::{Arrival, Cue, Fate, Script, Unlock};
use crate::site::{BARE_LEASE, TAKEN_OVER};
use crate::wait_until;

/// Gives the successor, if it is at work. Otherwise the state is left free.
pub fn play<'a>(lane: &'a Lane<'a>, script: &Script, holder: Option<Run<'a>>) -> Option<Run<'a>> {
    let Script { successor: plan, .. } = script;
    let Some(holder) = holder.or_else(|| Run::start(lane, 0, plan.strands, false).arrive()) else {
        lane.violated(Invariant::EveryDeadLockCanBeCleared, "an apply could not lock a free state".to_owned());
        return None;
    };
    let (lock, home) = (holder.lock.clone(), holder.machine);
    let machine = |here| if here { home } else { 1 - home };
    let start_successor = || Run::start(lane, machine(plan.here), plan.strands, plan.arrival == Arrival::Waits);
    let succeeded = AtomicBool::new(false);
    script.slow_write.inspect(|write| lane.unlock_trap.set(*write));

    let (successor, _stranded) = thread::scope(|scope| {
        let succeeded = &succeeded;
        let cue = |cue, lock: &str, holder_is_dead: bool| -> Vec<_> {
            let unlocks = script.unlocks.iter().filter(|unlock| unlock.cue == cue);
            let spawn = |unlock: &Unlock| {
                let (delay, on) = (unlock.delay, machine(unlock.here));
                let (lock, attests) = (lock.to_owned(), unlock.attests && holder_is_dead);
                scope.spawn(move || {
                    thread::sleep(delay);
                    succeeded.fetch_or(lane.unlock(on, &lock, attests.then_some(&lock)).code == 0, SeqCst);
                })
            };
            unlocks.map(spawn).collect()
        };
        let are_over = |unlocks: &[ScopedJoinHandle<()>]| {
            unlocks.iter().filter(|unlock| !unlock.is_finished()).count() <= lane.unlock_trap.is_sprung().into()
        };

        let waiter = (plan.arrival == Arrival::Waits).then(start_successor);
        let mut unlocks = cue(Cue::HolderAtWork, &lock, false);
        if script.patient {
            wait_until("the early unlocks have ended", || are_over(&unlocks));
        } else {
            thread::sleep(script.fate_after);
        }
        let stranded = match script.fate {
            Fate::Finishes => holder.leave(None),
            Fate::Killed => Some(holder.kill()),
            Fate::KilledLeaving(write) => holder.leave(Some(write)),
        };
        // Killed as it unlocks, it can leave a lease with no record. No run is waiting then, so that is surely its own.
        let killed_leaving = matches!(script.fate, Fate::KilledLeaving(_));
        let bare = killed_leaving.then(|| lane.site.locks().pop()).flatten().filter(|id| id.starts_with(BARE_LEASE));
        let lock = bare.unwrap_or(lock);
        unlocks.extend(cue(Cue::HolderGone, &lock, stranded.is_some()));

        if matches!(plan.arrival, Arrival::AfterUnlock | Arrival::KilledLocking) {
            wait_until("the unlocks have had their turn", || succeeded.load(SeqCst) || are_over(&unlocks));
        }
        if plan.arrival == Arrival::KilledLocking {
            lane.apply_trap.set(0);
        }
        let successor = waiter.unwrap_or_else(start_successor);
        cue(Cue::SuccessorStarted, &lock, stranded.is_some());
        let successor = successor.arrive();
        lane.apply_trap.open();
        if lane.unlock_trap.is_sprung() && successor.is_some() {
            lane.count("Writes delayed past a new lock");
        }
        lane.unlock_trap.open();
        (successor, stranded)
    });

    match &successor {
        Some(successor) => successor.check_lock(),
        None if lane.site.locks().iter().any(|id| id.ends_with(TAKEN_OVER)) => {
            lane.violated(Invariant::EverySuccessIsTrue, "an unlock has left its own record behind".to_owned());
        }
        None if lane.is_sound() => sweep(lane, home),
        None => {}
    }
    successor
}

/// No run is alive, so whatever lock there is may be vouched for.
fn sweep(lane: &Lane, machine: usize) {
    // Each half may be another run's.
    for _ in 0..=lane.store.halves() {
        let Some(id) = lane.site.locks().pop() else { return };
        lane.unlock(machine, &id, Some(&id));
    }
    let left = lane.site.locks();
    if !left.is_empty() {
        lane.violated(Invariant::EveryDeadLockCanBeCleared, format!("{left:?} could not be cleared"));
    }
}
