//! The local rules, over facts that a test cannot make a real machine show.

use std::net::SocketAddr;

use jiff::{SignedDuration, Timestamp};
use tflatch_core::{Client, Holding, Locator, Lock, Record, Session, State, StateKey, Suspects, Tool};

use super::finding::{Finding, Stance};
use super::machine::{Machine, Network, Process, Role, Socket, Start};
use super::{Case, local_rules};
use crate::target::placement::Placement;

/// Seconds after the lock was taken.
fn at(seconds: i64) -> Timestamp {
    Timestamp::constant(1_800_000_000, 0) + SignedDuration::from_secs(seconds)
}

fn state(server: &str, name: &str) -> State {
    let key = StateKey { backend: "test", server: server.into(), name: name.into() };
    State { backend: "test", address: name.into(), workspace: "default".into(), key, locator: Locator::default() }
}

fn ours() -> State {
    state("db", "prod")
}

fn machine(processes: impl IntoIterator<Item = Process>) -> Machine {
    Machine {
        names: vec!["build-7".into()],
        user: "ana".into(),
        booted: Some(at(-9_000)),
        processes: processes.into_iter().collect(),
        network: Some(Network {
            sources: vec![(address("10.0.0.1:5432"), [10, 0, 0, 7].into())],
            ..Network::default()
        }),
        ..Machine::default()
    }
}

fn terraform(on: State, started: i64) -> Process {
    Process {
        pid: 41,
        parent: Some(1),
        role: Role::Terraform(Tool::Terraform),
        command: "terraform apply".into(),
        subcommand: Some("apply".into()),
        terminal: None,
        dir: None,
        stopped: false,
        start: Start { earliest: at(started), certain: true },
        place: Placement { state: Some(on), doubt: None },
        same_user: true,
        same_host_name: true,
        same_network: true,
        sockets: Vec::new(),
    }
}

fn unplaced(started: i64) -> Process {
    Process { place: Placement::nowhere("hidden"), ..terraform(ours(), started) }
}

fn recorded(who: &str) -> Lock {
    let record = Record { id: "id".into(), who: Some(who.into()), created: Some(at(0)), ..Record::default() };
    Lock::new("id", Holding::Record(record), &ours())
}

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn session(client: &str) -> Session {
    Session {
        pid: 900,
        role: None,
        client: Client::Tcp(address(client)),
        application_name: None,
        started: Some(at(0)),
        server: Some(address("10.0.0.1:5432")),
        untranslated: true,
        pooled: false,
    }
}

fn held_by(session: Session) -> Lock {
    Lock::new("id", Holding::Session(session), &ours())
}

fn judge(lock: &Lock, machine: &Machine) -> Finding {
    local_rules(
        &Case { lock, state: &ours(), command: "HERE".into(), command_anywhere: "THERE".into(), now: at(600) },
        machine,
    )
}

fn stance(lock: &Lock, machine: &Machine) -> Stance {
    judge(lock, machine).stance
}

#[test]
fn an_empty_machine_proves_only_its_own_users_locks() {
    let root = Machine { user: "root".into(), is_root: true, ..machine([]) };
    for (who, machine, expected) in [
        ("ana@build-7", machine([]), Stance::Finished),
        ("ana@BUILD-7", machine([]), Stance::Finished),
        ("ana@build-7.example.com", machine([]), Stance::CannotTell),
        ("bo@build-7", machine([]), Stance::CannotTell),
        ("@build-7", machine([]), Stance::CannotTell),
        ("ana@", machine([]), Stance::CannotTell),
        ("bo@example.com@build-7", root.clone(), Stance::Finished),
        ("@build-7", root.clone(), Stance::Finished),
        (r"CORP\ana@build-7", root, Stance::CannotTell),
    ] {
        assert_eq!(stance(&recorded(who), &machine), expected, "{who}");
    }
    assert!(judge(&recorded("bo@build-7"), &machine([])).next_steps[0].ends_with("sudo -E HERE"));
    assert_eq!(judge(&recorded("ana@far"), &machine([])).next_steps, ["On far, run: THERE"]);
}

#[test]
fn two_users_with_no_name_are_not_one() {
    let nameless = |processes: &[Process]| Machine { user: String::new(), ..machine(processes.to_vec()) };
    let lock = recorded("@build-7");
    assert_eq!(stance(&lock, &nameless(&[])), Stance::CannotTell);
    assert_eq!(stance(&lock, &nameless(&[Process { same_user: false, ..unplaced(-1) }])), Stance::Doubt);
}

#[test]
fn another_users_run_calls_for_sudo_once_and_by_our_full_path() {
    let hidden = |pid| Process { pid, same_user: false, ..unplaced(-1) };
    let mut machine = Machine { program: Some("/my bin/tflatch".into()), ..machine([hidden(41), hidden(42)]) };
    machine.network.as_mut().unwrap().sockets.push(Socket { local: address("10.0.0.7:5000"), owner: None });
    let steps = |lock: Lock| {
        let (command, command_anywhere) = ("tflatch unlock".into(), "THERE".into());
        local_rules(&Case { lock: &lock, state: &ours(), command, command_anywhere, now: at(600) }, &machine).next_steps
    };
    let sudo = "Run it with sudo: sudo -E '/my bin/tflatch' unlock";
    assert_eq!(steps(recorded("bo@build-7")), [sudo]);
    assert_eq!(steps(Lock::new("id", Holding::Anonymous, &ours())), [sudo]);
    assert_eq!(steps(held_by(session("10.0.0.7:5000"))), [sudo]);
    assert_eq!(steps(held_by(session("10.0.0.8:5000"))), [sudo, "On 10.0.0.8, run: THERE"]);
}

#[test]
fn a_name_that_many_machines_have_proves_nothing() {
    for host in
        ["runnervmab12c", "pkrvm7jw40", "fv-az100-200", "localhost", "localhost.localdomain", "MacBook-Pro.local"]
    {
        let machine = Machine { names: vec![host.into()], ..machine([]) };
        assert_eq!(stance(&recorded(&format!("ana@{host}")), &machine), Stance::CannotTell, "{host}");
    }
}

#[test]
fn windows_and_wsl_do_not_judge_each_other() {
    let windows = Machine { user: r"CORP\Ana".into(), is_windows: true, ..machine([]) };
    assert_eq!(stance(&recorded(r"corp\ana@build-7"), &windows), Stance::Finished);
    assert!(judge(&recorded("ana@build-7"), &windows).evidence[0].contains("WSL"));
    assert!(judge(&recorded(r"CORP\ana@build-7"), &machine([])).evidence[0].contains("Windows"));
}

#[test]
fn a_machine_that_cannot_see_everything_proves_nothing() {
    for lock in [recorded("ana@build-7"), held_by(session("10.0.0.7:5000"))] {
        assert_eq!(stance(&lock, &Machine { blind_spot: Some("hidepid".into()), ..machine([]) }), Stance::CannotTell);
        assert_eq!(stance(&lock, &Machine { container_started: Some(at(5)), ..machine([]) }), Stance::CannotTell);
        assert_eq!(stance(&lock, &Machine { container_started: Some(at(-5)), ..machine([]) }), Stance::Finished);
    }
}

#[test]
fn each_process_is_weighed_by_its_state_and_its_start() {
    let uncertain = |process: Process| Process { start: Start { certain: false, ..process.start }, ..process };
    for (name, process, expected) in [
        ("the holder", terraform(ours(), -1), Stance::Running),
        ("a waiter", terraform(ours(), 5), Stance::Finished),
        ("a waiter, or a stepped clock", uncertain(terraform(ours(), 5)), Stance::Doubt),
        ("another state", uncertain(terraform(state("db", "dev"), -1)), Stance::Finished),
        ("this name on another server", terraform(state("alias", "prod"), -1), Stance::Doubt),
        ("older and unplaced", unplaced(-1), Stance::Doubt),
        ("younger and unplaced", unplaced(5), Stance::Finished),
        ("another user's", Process { same_user: false, ..unplaced(-1) }, Stance::Finished),
    ] {
        assert_eq!(stance(&recorded("ana@build-7"), &machine([process])), expected, "{name}");
    }
}

#[test]
fn a_live_process_counts_whatever_the_record_says_unless_it_names_a_hosted_machine() {
    let holder = machine([terraform(ours(), -1)]);
    assert_eq!(stance(&recorded("ana@old-name"), &holder), Stance::Running);
    assert_eq!(
        stance(&Lock::new("id", Holding::Anonymous, &ours()), &machine([terraform(ours(), 5)])),
        Stance::Running
    );
    assert_eq!(stance(&recorded("runner@runnervmab12c"), &holder), Stance::CannotTell);
    let contained = Process { same_host_name: false, ..terraform(ours(), -1) };
    assert_eq!(stance(&recorded("runner@runnervmab12c"), &machine([contained])), Stance::Running);
}

#[test]
fn the_real_terraform_is_named_before_its_wrapper() {
    let real = Process { pid: 42, parent: Some(41), ..terraform(ours(), -1) };
    assert_eq!(judge(&recorded("ana@build-7"), &machine([terraform(ours(), -2), real])).pid, Some(42));
}

#[test]
fn a_provider_counts_only_once_it_is_orphaned() {
    let provider = Process { pid: 50, parent: Some(41), role: Role::Provider, ..terraform(ours(), 6) };
    let lock = recorded("ana@build-7");
    assert_eq!(stance(&lock, &machine([terraform(ours(), 5), provider.clone()])), Stance::Finished);
    let validate = Process { role: Role::Harmless, ..terraform(ours(), -5) };
    assert_eq!(stance(&lock, &machine([validate, provider.clone()])), Stance::Finished);
    assert_eq!(stance(&lock, &machine([provider])), Stance::Running);
}

#[test]
fn a_stray_provider_from_long_before_the_lock_is_not_its_holders() {
    let stray = |started| machine([Process { role: Role::Provider, ..unplaced(started) }]);
    assert_eq!(stance(&recorded("ana@build-7"), &stray(1)), Stance::Doubt);
    assert_eq!(stance(&recorded("ana@build-7"), &stray(-3_600)), Stance::Finished);
}

#[test]
fn a_write_after_a_restart_contradicts_a_holder_from_before_it() {
    let restarted = Machine { booted: Some(at(100)), ..machine([]) };
    let written = |seconds| Lock { last_write: Some(at(seconds)), ..recorded("ana@build-7") };
    assert_eq!(stance(&written(90), &restarted), Stance::Finished);
    assert_eq!(stance(&written(500), &restarted), Stance::Doubt);
}

#[test]
fn a_session_is_finished_only_at_our_own_untranslated_address() {
    let here = session("10.0.0.7:5000");
    for (name, session, expected) in [
        ("ours", here.clone(), Stance::Finished),
        ("another machine's", session("10.0.0.8:5000"), Stance::CannotTell),
        ("the server's own loopback", session("127.0.0.1:5000"), Stance::CannotTell),
        ("translated", Session { untranslated: false, ..here.clone() }, Stance::CannotTell),
        ("pooled", Session { pooled: true, ..here.clone() }, Stance::CannotTell),
        ("hidden", Session { client: Client::Hidden, ..here.clone() }, Stance::CannotTell),
        ("a Unix socket", Session { client: Client::Unix, ..here.clone() }, Stance::CannotTell),
    ] {
        assert_eq!(stance(&held_by(session), &machine([])), expected, "{name}");
    }
    assert_eq!(stance(&held_by(here), &Machine { network: None, ..machine([]) }), Stance::CannotTell);
}

#[test]
fn a_router_proves_only_a_session_from_before_its_boot() {
    let mut router = machine([]);
    router.network.as_mut().unwrap().forwards_packets = true;
    let lock = held_by(session("10.0.0.7:5000"));
    assert_eq!(stance(&lock, &router), Stance::CannotTell);
    assert_eq!(stance(&lock, &Machine { booted: Some(at(400)), ..router }), Stance::Finished);
}

#[test]
fn a_local_terraform_is_weighed_against_where_the_session_ends() {
    let (here, far) = (session("10.0.0.7:5000"), session("10.0.0.8:5000"));
    let translated = Session { untranslated: false, ..far.clone() };
    let owner = Process { sockets: vec![address("10.0.0.7:5000")], ..terraform(state("db", "dev"), 900) };
    for (name, session, process, expected) in [
        ("owns the socket", &here, owner, Stance::Running),
        ("lost its socket", &here, terraform(ours(), -1), Stance::Doubt),
        ("came long after", &here, terraform(ours(), 900), Stance::Finished),
        ("a guest", &here, Process { same_network: false, ..terraform(ours(), -1) }, Stance::Running),
        ("waits for another machine", &far, terraform(ours(), -1), Stance::CannotTell),
        ("behind NAT", &translated, terraform(ours(), -1), Stance::Running),
        ("behind NAT, with clock error", &translated, terraform(ours(), 60), Stance::Doubt),
    ] {
        assert_eq!(stance(&held_by(session.clone()), &machine([process])), expected, "{name}");
    }
}

#[test]
fn behind_a_relay_any_terraform_on_this_state_is_the_holder() {
    let behind = |processes: &[Process]| {
        let mut machine = machine(processes.to_vec());
        let socket = Socket { local: address("10.0.0.7:5000"), owner: Some((9, "pgbouncer".into())) };
        machine.network.as_mut().unwrap().sockets.push(socket);
        judge(&held_by(session("10.0.0.7:5000")), &machine)
    };
    assert_eq!(behind(&[]).stance, Stance::CannotTell);
    assert!(behind(&[]).evidence[0].contains("pgbouncer (pid 9)"));
    assert_eq!(behind(&[terraform(state("pooler", "prod"), 900)]).stance, Stance::Running);
    assert_eq!(behind(&[terraform(state("pooler", "dev"), 900)]).stance, Stance::CannotTell);
}

#[test]
fn any_state_on_the_server_may_hold_a_creation_lock() {
    let lock = Lock { suspects: Suspects::Server(ours().key), ..held_by(session("10.0.0.7:5000")) };
    assert_eq!(stance(&lock, &machine([terraform(state("db", "dev"), -1)])), Stance::Doubt);
}

#[test]
fn a_lock_from_the_end_of_time_is_younger_than_every_process() {
    let record = Record { who: Some("ana@build-7".into()), created: Some(Timestamp::MAX), ..Record::default() };
    let holder = machine([terraform(ours(), 0)]);
    assert_eq!(stance(&Lock::new("id", Holding::Record(record), &ours()), &holder), Stance::Running);
    let lock = held_by(Session { started: Some(Timestamp::MAX), ..session("10.0.0.7:5000") });
    assert_eq!(stance(&lock, &holder), Stance::Doubt);
}
