//! The process rule: what this machine's processes say of a lock. Pure.

use jiff::{SignedDuration, Timestamp};
use tflatch_core::{Likeness, Lock, Record, Who};

use super::finding::{Finding, Kind, Stance};
use super::machine::{Machine, Process, Role};
use super::{Case, hosts};
use crate::words::{age, instant, quote};

/// Start times are good to a tick of the kernel's clock.
const TICKS: SignedDuration = SignedDuration::from_millis(30);
/// Between the backend's clock and ours.
const CLOCK_ERROR: SignedDuration = SignedDuration::from_mins(5);

/// For a lock with a record, or with nothing.
pub fn judge(case: &Case<'_>, machine: &Machine) -> Finding {
    let lock = case.lock;
    let without_a_process = match lock.who() {
        Some(who) => absence(case, who, machine),
        None => Finding::new(Stance::CannotTell, "The lock does not say who took it."),
    };
    let mut finding = without_a_process.clone();
    if let Some(pid) = lock.record().and_then(Record::releaser).filter(|_| finding.stance == Stance::CannotTell) {
        finding.evidence.push(format!(
            "Another tflatch, pid {pid} there, took the lock over in order to release it, and may still be at work. \
             An attestation must be about that process, and name the lock by its new ID."
        ));
    }
    let mut waiting = Vec::new();
    for process in suspects(machine) {
        match weigh(case, process, machine) {
            Some(weight) => finding = finding.and(weight),
            None if likeness(lock, process) == Likeness::Same => waiting.push(format!(
                "{} uses this state but cannot have taken this lock: it is probably waiting for it.",
                name(process)
            )),
            None => {}
        }
    }
    finding.evidence.extend(waiting);
    releaser(case, machine)
        .into_iter()
        .chain(orphans(case, machine))
        .fold(finding, Finding::and)
        .beside(without_a_process)
}

/// For a lock that the kernel would have dropped had its holder died.
pub fn judge_kernel(case: &Case<'_>, pid: Option<u32>, machine: &Machine) -> Finding {
    let why = "The kernel holds this lock for a live process, and drops it when that process ends.";
    match (pid, machine.terraforms().find(|process| Some(process.pid) == pid)) {
        (_, Some(process)) => running(case, process, why),
        (Some(pid), None) => Finding {
            kind: Some(Kind::Process),
            pid: Some(pid),
            summary: vec![format!("pid {pid}")],
            ..Finding::new(Stance::Running, why).next(format!("Wait for pid {pid} to finish, or stop it."))
        },
        (None, None) => Finding {
            kind: Some(Kind::Process),
            summary: vec![
                "a process out of our sight: in another container, or on a machine that shares the disk".into(),
            ],
            ..Finding::new(Stance::Running, why).next("Wait for it to finish, or stop it where it runs.")
        },
    }
}

/// Every Terraform, the real one before a wrapper of the same name that started it.
pub fn suspects(machine: &Machine) -> Vec<&Process> {
    let mut all: Vec<_> = machine.terraforms().collect();
    all.sort_by_key(|process| {
        (machine.terraforms().any(|child| child.parent == Some(process.pid)), process.start.earliest)
    });
    all
}

pub fn likeness(lock: &Lock, process: &Process) -> Likeness {
    process.place.state.as_ref().map_or(Likeness::Different, |state| lock.suspects.likeness(&state.key))
}

/// What one Terraform means for the lock, or `None` if it cannot be the holder.
fn weigh(case: &Case<'_>, process: &Process, machine: &Machine) -> Option<Finding> {
    let who = case.lock.who().filter(|who| !who.host.is_empty());
    let named_here = who.is_none_or(|who| machine.is_named(who.host));
    // A machine can be renamed under a run, but not from the name of a hosted one.
    if !named_here && process.same_host_name && who.is_some_and(|who| hosts::is_hosted_ci(who.host)) {
        return None;
    }
    let is_older = case.lock.since().is_none_or(|since| since.duration_until(process.start.earliest) <= TICKS);
    match (likeness(case.lock, process), is_older) {
        (Likeness::Same, true) => Some(running(case, process, "It works on this state and could have taken the lock.")),
        (Likeness::Different, _) if process.place.doubt.is_none() => None,
        _ if !named_here => None,
        (Likeness::Same | Likeness::Possible, false) if !process.start.certain => Some(doubt(
            process,
            "seems to have started after the lock was taken, but so would a holder after a step of the clock",
        )),
        (_, false) => None,
        // The record names us, and this is somebody else's.
        _ if !process.same_user && !machine.is_root && who.is_some_and(|who| machine.is_our_user(who.user)) => None,
        (_, true) => Some(unplaced(case, process, machine)),
    }
}

/// What it means that no Terraform here can be the holder.
fn absence(case: &Case<'_>, who: Who<'_>, machine: &Machine) -> Finding {
    let cannot_tell = |why: String| Finding::new(Stance::CannotTell, why);
    let Who { user, host } = who;
    if hosts::is_hosted_ci(host) {
        return cannot_tell(format!("{host} is a name that many hosted CI machines have at once."));
    }
    if hosts::is_generic(host) {
        return cannot_tell(format!("The host name \"{host}\" could be any machine's."));
    }
    let go_there = || format!("On {host}, run: {}", case.command_anywhere);
    if !machine.is_named(host) {
        return cannot_tell(format!("The lock was taken on {host}, and this machine is {}.", machine.name()))
            .next(go_there());
    }
    let is_us = machine.is_our_user(user);
    if !is_us && user.contains('\\') != machine.is_windows {
        let side = if machine.is_windows { "WSL" } else { "Windows" };
        return cannot_tell(format!("The lock was taken in {side}, whose processes cannot be seen from here."))
            .next(format!("In {side}, run: {}", case.command_anywhere));
    }
    if !is_us && !machine.is_root {
        let step =
            if machine.is_windows { format!("As {user}, run: {}", case.command) } else { with_sudo(case, machine) };
        let whom = if user.is_empty() { "a user with no name".to_owned() } else { format!("\"{user}\"") };
        return cannot_tell(format!("The lock was taken by {whom}, whose processes we may not look into.")).next(step);
    }
    if let Some(why) = blind_spot(case.lock.since(), machine) {
        return cannot_tell(why)
            .next(format!("Where all of {host}'s processes can be seen, run: {}", case.command_anywhere));
    }
    let rebooted = machine.booted.filter(|booted| case.lock.since().is_some_and(|since| since < *booted));
    if let Some(written) =
        case.lock.last_write.filter(|written| rebooted.is_some_and(|booted| *written > booted + CLOCK_ERROR))
    {
        let why = format!(
            "The state was written at {}, after this machine restarted: the holder may be elsewhere.",
            instant(written)
        );
        return Finding::new(Stance::Doubt, why);
    }
    Finding {
        kind: Some(Kind::Process),
        summary: vec!["a process on this machine, which has ended".to_owned()],
        evidence: vec![
            format!("The lock was taken on this machine, {host}."),
            "No Terraform or OpenTofu that could have taken it is still running here.".to_owned(),
        ],
        assumptions: vec![format!("Assumes that no other machine is named {host}.")],
        stance: Stance::Finished,
        ..Finding::default()
    }
}

/// sudo has a search path of its own, which lacks `~/.cargo/bin`.
pub fn with_sudo(case: &Case<'_>, machine: &Machine) -> String {
    let command = match &machine.program {
        Some(path) => case.command.replacen("tflatch", &quote(&path.to_string_lossy()), 1),
        None => case.command.clone(),
    };
    format!("Run it with sudo: sudo -E {command}")
}

/// Why a holder that started at `since` could be alive on this machine and unseen.
pub fn blind_spot(since: Option<Timestamp>, machine: &Machine) -> Option<String> {
    let younger = machine.container_started.is_some_and(|started| since.is_none_or(|since| started > since));
    let why = machine
        .blind_spot
        .as_deref()
        .or(younger.then_some("we are in a container that started after the lock was taken"));
    why.map(|why| format!("The holder may be out of sight: {why}."))
}

/// Another tflatch that has taken the lock over in order to release it.
fn releaser(case: &Case<'_>, machine: &Machine) -> Option<Finding> {
    let pid = case
        .lock
        .record()
        .and_then(Record::releaser)
        .filter(|_| case.lock.who().is_some_and(|who| machine.is_named(who.host)))?;
    let process = machine.processes.iter().find(|process| process.role == Role::Tflatch && process.pid == pid)?;
    Some(Finding {
        next_steps: vec!["Wait for it to finish.".to_owned()],
        ..running(case, process, "Another tflatch is releasing this lock.")
    })
}

/// Provider plugins outlive a killed Terraform, and may still be changing things.
pub fn orphans(case: &Case<'_>, machine: &Machine) -> Option<Finding> {
    let named_here = case.lock.who().is_none_or(|who| machine.is_named(who.host));
    let is_orphan = |process: &&Process| {
        process.role == Role::Provider && !machine.processes.iter().any(|parent| Some(parent.pid) == process.parent)
    };
    let weigh = |process: &Process| {
        let kill = format!("{} {}", if machine.is_windows { "taskkill /F /PID" } else { "kill" }, process.pid);
        let finding = match likeness(case.lock, process) {
            Likeness::Same => {
                running(case, process, "Terraform is gone, but this provider of its may still be changing things.")
            }
            Likeness::Different if process.place.doubt.is_none() => return None,
            _ if !named_here || !(process.same_user || machine.is_root) => return None,
            // Terraform starts its providers once it has the lock, so this is some earlier run's.
            _ if case.lock.since().is_some_and(|since| process.start.earliest + CLOCK_ERROR < since) => return None,
            _ => unplaced(case, process, machine),
        };
        Some(Finding { next_steps: vec![kill], operation: None, ..finding })
    };
    machine.processes.iter().filter(is_orphan).filter_map(weigh).reduce(Finding::and)
}

pub fn running(case: &Case<'_>, process: &Process, why: &str) -> Finding {
    let pid = process.pid;
    let terminal = process.terminal.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
    let mut summary = vec![format!(
        "pid {pid}{terminal}: {}, started {} ago",
        process.command,
        age(process.start.earliest, case.now)
    )];
    summary.extend(process.dir.as_ref().map(|dir| format!("in {}", dir.display())));
    let step = if process.stopped {
        format!("It is suspended. Let it go on with `fg` in its terminal, or: kill -CONT {pid}")
    } else if cfg!(windows) {
        "Wait for it, or press Ctrl-C once in its window: it then stops cleanly and unlocks.".to_owned()
    } else {
        format!("Wait for it, or interrupt it once so that it stops cleanly and unlocks: kill -INT {pid}")
    };
    Finding {
        kind: Some(Kind::Process),
        pid: Some(pid),
        summary,
        operation: process.subcommand.clone(),
        ..Finding::new(Stance::Running, format!("{} is alive on this machine. {why}", name(process))).next(step)
    }
}

/// For a process that may or may not be on this state.
pub fn unplaced(case: &Case<'_>, process: &Process, machine: &Machine) -> Finding {
    let why = process.place.doubt.as_deref().unwrap_or("the server that it uses may be this one");
    let finding = doubt(process, &format!("may be working on this state: {why}"));
    if process.dir.is_none() && !machine.is_root && !machine.is_windows {
        return Finding { next_steps: vec![with_sudo(case, machine)], ..finding };
    }
    finding
}

pub fn doubt(process: &Process, predicate: &str) -> Finding {
    let dir = process.dir.as_ref().map(|dir| format!(" in {}", dir.display())).unwrap_or_default();
    let finding = Finding::new(Stance::Doubt, format!("{}{dir} {predicate}.", name(process)));
    Finding { kind: Some(Kind::Process), pid: Some(process.pid), ..finding }
        .next(format!("Look at pid {}, and try again once it has ended.", process.pid))
}

fn name(process: &Process) -> String {
    format!("Process {} ({})", process.pid, process.command)
}
