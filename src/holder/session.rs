//! The session rule: what this machine's sockets and processes say of a database session. Pure.

use std::net::SocketAddr;

use jiff::SignedDuration;
use tflatch_core::{Client, Likeness, Session, Suspects};

use super::Case;
use super::finding::{Finding, Kind, Stance};
use super::machine::{Machine, Process, Socket};
use super::process::{blind_spot, doubt, likeness, orphans, running, suspects, unplaced, with_sudo};

/// How far the server's clock is usually from ours, and how far it may be.
const USUAL_CLOCK_ERROR: SignedDuration = SignedDuration::from_secs(2);
const CLOCK_ERROR: SignedDuration = SignedDuration::from_mins(5);

/// Where the other end of the session is.
#[derive(Clone, Copy)]
enum End<'a> {
    /// A socket here that is not Terraform's, so it passes on somebody else's connection.
    Relay(&'a Socket),
    /// A pooler that we go through too.
    Pooler,
    /// This machine's address, with no socket behind it.
    Gone(SocketAddr),
    /// Certainly not this machine's own network stack.
    Elsewhere,
    /// Hidden, translated or on a Unix socket: it may be here or not.
    Unclear,
}

pub fn judge(case: &Case<'_>, session: &Session, machine: &Machine) -> Finding {
    if let Client::Tcp(client) = session.client
        && let Some(process) = machine.terraforms().find(|process| process.sockets.contains(&client))
    {
        let mut finding = running(case, process, &format!("It owns the connection from {client} that holds the lock."));
        if let Some(state) = process.place.state.as_ref().filter(|state| state.key != case.state.key) {
            finding.evidence.push(format!("It works on {}, workspace {}.", state.address, state.workspace));
        }
        return finding;
    }
    let end = end(session, machine);
    let processes = suspects(machine).into_iter().filter_map(|process| weigh(case, session, end, process, machine));
    let otherwise = without_a_process(case, session, end, machine);
    processes.chain(orphans(case, machine)).fold(otherwise.clone(), Finding::and).beside(otherwise)
}

/// Whether the session may be shared, so that what it says of its client may be an earlier client's.
pub fn is_relayed(session: &Session, machine: &Machine) -> bool {
    matches!(end(session, machine), End::Relay(_) | End::Pooler)
}

fn end<'a>(session: &Session, machine: &'a Machine) -> End<'a> {
    let otherwise = if session.pooled { End::Pooler } else { End::Unclear };
    let (Client::Tcp(client), Some(network)) = (session.client, &machine.network) else { return otherwise };
    if let Some(socket) =
        network.sockets.iter().filter(|socket| socket.local == client).max_by_key(|s| s.owner.is_some())
    {
        return End::Relay(socket);
    }
    // Only the address that we reach the server from is surely ours: loopback and bridge addresses are everybody's.
    match network.sources.iter().find(|(server, _)| Some(*server) == session.server) {
        Some(_) if session.pooled || !session.untranslated => otherwise,
        Some((_, source)) if *source == client.ip() => End::Gone(client),
        Some(_) => End::Elsewhere,
        None => otherwise,
    }
}

/// What a Terraform that does not own the session's socket means for it, or `None` if it cannot be the holder.
fn weigh(case: &Case<'_>, session: &Session, end: End<'_>, process: &Process, machine: &Machine) -> Option<Finding> {
    let likeness = likeness(case.lock, process);
    if likeness == Likeness::Different && process.place.doubt.is_none() {
        return None;
    }
    let started_within =
        |error| session.started.is_none_or(|started| started.duration_until(process.start.earliest) <= error);
    let could_hold =
        || running(case, process, "It works on this state, and could be at the other end of that session.");
    match end {
        // A pooled session is older than its clients, so times say nothing. The pooler has its own host or port.
        End::Relay(_) | End::Pooler => match &process.place.state {
            Some(state) if state.key.likeness(&case.state.key) != Likeness::Different => Some(could_hold()),
            _ if likeness == Likeness::Same => Some(could_hold()),
            _ if likeness == Likeness::Possible && matches!(case.lock.suspects, Suspects::States(_)) => {
                Some(could_hold())
            }
            _ => Some(unplaced(case, process, machine)),
        },
        _ if process.start.certain && !started_within(CLOCK_ERROR) => None,
        // It connects as we do, so the server would have shown its address.
        End::Elsewhere if likeness == Likeness::Same && process.same_network => None,
        End::Gone(_) if likeness == Likeness::Same && process.same_network => Some(doubt(
            process,
            "works on this state. It may be waiting, or be the holder and have lost its connection",
        )),
        _ if likeness != Likeness::Same => Some(unplaced(case, process, machine)),
        _ if started_within(USUAL_CLOCK_ERROR) => Some(could_hold()),
        _ => Some(doubt(
            process,
            "works on this state. It seems younger than the session, but the two clocks may differ",
        )),
    }
}

fn without_a_process(case: &Case<'_>, session: &Session, end: End<'_>, machine: &Machine) -> Finding {
    let cannot_tell = |why: String| Finding::new(Stance::CannotTell, why);
    let behind_it = "Check that no Terraform that connects through it is still running on this state.";
    match (end, session.client) {
        (End::Relay(Socket { owner: Some((pid, name)), .. }), _) => Finding {
            summary: vec![format!("{name} (pid {pid}), for a client of its own")],
            ..cannot_tell(format!(
                "The connection belongs to {name} (pid {pid}), not to Terraform. Its client may be alive or gone."
            ))
            .next(behind_it)
        },
        (End::Relay(Socket { owner: None, local }), _) => cannot_tell(format!(
            "The connection from {local} is open on this machine, in a process that we may not look into."
        ))
        .next(if machine.is_root {
            format!("Outside any container, run: {}", case.command_anywhere)
        } else {
            with_sudo(case, machine)
        }),
        (End::Gone(client), _) => vanished(session, client, machine),
        (_, Client::Hidden) => cannot_tell("Our role may not see where the session comes from.".to_owned())
            .next("Connect as the role that Terraform uses, or have pg_read_all_stats granted to this one."),
        (End::Pooler, _) => {
            cannot_tell("The session is a pooler's. Its client may be alive or gone.".to_owned()).next(behind_it)
        }
        (_, Client::Unix) => {
            cannot_tell("The session comes through a Unix socket, from the server's own machine.".to_owned())
                .next(format!("On the database server, run: {}", case.command_anywhere))
        }
        (End::Elsewhere, Client::Tcp(client)) => {
            let place =
                if client.ip().is_loopback() { "the database server".to_owned() } else { client.ip().to_string() };
            cannot_tell(format!("The session comes from {client}, which is not this machine's address."))
                .next(format!("On {place}, run: {}", case.command_anywhere))
        }
        (End::Unclear, Client::Tcp(client)) => {
            let obstacle = match machine.network {
                Some(_) => "something on the way to the server rewrites addresses",
                None => "this machine's sockets cannot be listed",
            };
            cannot_tell(format!("The session comes from {client}, but {obstacle}, so that does not tell whose it is."))
                .next(format!("On the machine behind {}, run: {}", client.ip(), case.command_anywhere))
        }
    }
}

fn vanished(session: &Session, client: SocketAddr, machine: &Machine) -> Finding {
    if let Some(why) = blind_spot(session.started, machine) {
        return Finding::new(Stance::CannotTell, why);
    }
    let before_boot = session
        .started
        .zip(machine.booted)
        .is_some_and(|(started, booted)| started.duration_until(booted) > USUAL_CLOCK_ERROR);
    if machine.network.as_ref().is_some_and(|network| network.forwards_packets) && !before_boot {
        let why = format!(
            "No socket here has the address {client}, but this machine forwards packets: the holder may be a guest behind it."
        );
        return Finding::new(Stance::CannotTell, why).next("Check the containers and virtual machines on this host.");
    }
    Finding {
        stance: Stance::Finished,
        kind: Some(Kind::Process),
        summary: vec!["a process on this machine, which ended without the server noticing".to_owned()],
        evidence: vec![
            format!("The session comes from {client}. That address is this machine's, and no such socket exists here."),
            "No Terraform or OpenTofu that could have opened it is still running here.".to_owned(),
        ],
        assumptions: vec![format!("Assumes that {} was this machine's address when the session began.", client.ip())],
        ..Finding::default()
    }
}
