//! This machine on macOS, Windows and the rest. There is no socket table, so no session is ever shown finished.

use std::ffi::OsString;

use jiff::Timestamp;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::{Connections, Machine, Process, Start, program};
use crate::target::placement::Surroundings;

pub fn look(_: &Connections) -> Machine {
    let wanted = ProcessRefreshKind::nothing()
        .without_tasks()
        .with_cmd(UpdateKind::Always)
        .with_cwd(UpdateKind::Always)
        .with_environ(UpdateKind::Always)
        .with_exe(UpdateKind::Always)
        .with_user(UpdateKind::Always);
    let mut system = System::new().ok();
    if let Some(system) = &mut system {
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
    }
    let Some((system, me)) = system.as_ref().and_then(|s| Some((s, s.process(Pid::from_u32(std::process::id()))?)))
    else {
        return Machine { blind_spot: Some("the process table cannot be read".to_owned()), ..Machine::default() };
    };
    let others = system.processes().values().filter(|process| process.pid() != me.pid());
    Machine {
        names: local_names(),
        is_root: me.effective_user_id().is_some_and(|user| user.to_string() == "0"),
        is_windows: cfg!(windows),
        booted: System::boot_time().ok().and_then(from_seconds),
        processes: others.filter_map(|process| describe(process, me)).collect(),
        ..Machine::default()
    }
}

fn describe(process: &sysinfo::Process, me: &sysinfo::Process) -> Option<Process> {
    if matches!(process.status(), ProcessStatus::Zombie) {
        return None;
    }
    let role = program::by_name(&process.name().to_string_lossy()).or_else(|| {
        let executable = process.exe()?;
        program::by_name(&executable.to_string_lossy()).or_else(|| program::by_build_info(executable))
    })?;
    let texts = |items: &[OsString]| items.iter().map(|item| item.to_string_lossy().into_owned()).collect::<Vec<_>>();
    let variables = texts(process.environ());
    // An environment that we may not read comes back empty.
    let surroundings = process.cwd().filter(|_| !variables.is_empty()).map(|dir| Surroundings {
        dir: dir.to_owned(),
        root: None,
        env: variables.iter().filter_map(|variable| variable.split_once('=')).collect(),
    });
    let start = Start {
        earliest: from_seconds(process.start_time()).unwrap_or(Timestamp::UNIX_EPOCH),
        // These two keep the wall clock's time of the start.
        certain: cfg!(any(target_os = "macos", windows)),
    };
    let common = Process::new(process.pid().as_u32(), role, &texts(process.cmd()), start, surroundings.as_ref());
    Some(Process {
        parent: process.parent().map(Pid::as_u32),
        stopped: matches!(process.status(), ProcessStatus::Stop),
        same_user: process.user_id().zip(me.user_id()).is_none_or(|(theirs, ours)| theirs == ours),
        ..common
    })
}

fn from_seconds(seconds: u64) -> Option<Timestamp> {
    Timestamp::from_second(seconds.try_into().ok()?).ok()
}

/// A Mac's host name follows the network that it is on. Its local name stays.
fn local_names() -> Vec<String> {
    let ask = || std::process::Command::new("/usr/sbin/scutil").args(["--get", "LocalHostName"]).output().ok();
    let output = cfg!(target_os = "macos").then(ask).flatten().filter(|output| output.status.success());
    let name = output.map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned());
    name.into_iter().flat_map(|name| [format!("{name}.local"), name]).collect()
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_process_is_found_with_its_directory() {
        let scratch = tempfile::tempdir().unwrap();
        let dir = scratch.path().canonicalize().unwrap();
        std::os::unix::fs::symlink("/bin/sh", dir.join("tofu")).unwrap();
        let mut command = Command::new(dir.join("tofu"));
        command.args(["-c", "echo; read x"]).current_dir(&dir).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();

        let machine = look(&Connections::default());
        child.wait().unwrap();

        assert_eq!(machine.blind_spot, None);
        assert!(machine.network.is_none());
        if cfg!(target_os = "linux") {
            let found = machine.terraforms().find(|process| process.pid == child.id()).expect("it was seen");
            assert_eq!((found.dir.as_ref(), found.same_user), (Some(&dir), true));
        }
    }
}
