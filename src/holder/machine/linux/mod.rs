//! This machine as `/proc` shows it.

mod sockets;
mod tcp;

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use procfs::process::{self as proc, Stat};
use procfs::{Current, ProcError};

use self::sockets::Sockets;
use super::{Connections, Machine, Process, Role, Start, program};
use crate::target::placement::Surroundings;

/// The kernel gives its first namespaces these fixed numbers.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
const FIRST_UTS_NAMESPACE: u64 = 0xEFFF_FFFE;
/// `PF_EXITING | PF_KTHREAD`: dying, or part of the kernel.
const NOT_A_PROGRAM: u32 = 0x4 | 0x0020_0000;
/// Between a time counted from boot and one that the kernel noted at the same moment.
const TICKS: SignedDuration = SignedDuration::from_millis(50);

pub fn look(connections: &Connections) -> Machine {
    survey(connections).unwrap_or_else(|error| Machine {
        blind_spot: Some(format!("the process table cannot be read ({error})")),
        ..Machine::default()
    })
}

fn survey(connections: &Connections) -> Result<Machine, ProcError> {
    let me = proc::Process::myself()?;
    let uptime = SignedDuration::from_secs_f64(procfs::Uptime::current()?.uptime);
    let booted = Timestamp::now() - uptime;
    let sockets = Sockets::read(&me, connections);
    let mut survey = Survey { booted, uid: me.uid()?, sockets, programs: HashMap::new() };
    let mut processes = Vec::new();
    let mut unread = None;
    for entry in proc::all_processes()? {
        let (stat, process) = match entry.and_then(|process| Ok((process.stat()?, process))) {
            Ok(found) => found,
            Err(ProcError::NotFound(_) | ProcError::Incomplete(_)) => continue,
            Err(error) => {
                unread = Some(format!("a process cannot be read ({error})"));
                continue;
            }
        };
        if matches!(stat.state, 'Z' | 'X') || stat.flags & NOT_A_PROGRAM != 0 || process.pid == me.pid {
            continue;
        }
        processes.extend(survey.describe(&process, &stat));
    }

    let in_container = namespace("self", "pid") != Some(FIRST_PID_NAMESPACE);
    // With no readable first process, nothing shows that the container is older than a lock.
    let first_started =
        || proc::Process::new(1).and_then(|first| first.stat()).map_or(Timestamp::MAX, |stat| survey.time(&stat));
    Ok(Machine {
        is_root: survey.uid == 0,
        booted: Some(survey.booted),
        blind_spot: blind_spot(&me, survey.uid == 0, in_container).map(str::to_owned).or(unread),
        container_started: in_container.then(first_started),
        network: survey.sockets.network(&processes),
        processes,
        ..Machine::default()
    })
}

struct Survey<'a> {
    booted: Timestamp,
    uid: u32,
    sockets: Sockets<'a>,
    /// By device and inode, so that each executable is read once.
    programs: HashMap<(u64, u64), Option<Role>>,
}

impl Survey<'_> {
    fn describe(&mut self, process: &proc::Process, stat: &Stat) -> Option<Process> {
        let pid = process.pid.to_string();
        let mut arguments = nul_separated(&proc_path(&pid, "cmdline")).unwrap_or_default();
        let role = self.role(process, stat, &arguments).or_else(|| emulated(stat, &mut arguments))?;
        let shares = |kind| namespace(&pid, kind).is_none_or(|theirs| Some(theirs) == namespace("self", kind));
        let surroundings = surroundings(process, shares("mnt"));
        let common = Process::new(
            process.pid.unsigned_abs(),
            role,
            &arguments,
            self.start(process, stat),
            surroundings.as_ref(),
        );
        Some(Process {
            parent: Some(stat.ppid.unsigned_abs()),
            terminal: terminal(stat),
            dir: process.cwd().ok(),
            stopped: matches!(stat.state, 'T' | 't'),
            // A container has its own names for users, and may give ours to any of them.
            same_user: process.status().map_or(true, |status| {
                [status.ruid, status.euid].contains(&self.uid) || status.nspid.is_some_and(|pids| pids.len() > 1)
            }),
            same_host_name: shares("uts"),
            same_network: shares("net"),
            sockets: self.sockets.of(process),
            ..common
        })
    }

    fn role(&mut self, process: &proc::Process, stat: &Stat, arguments: &[String]) -> Option<Role> {
        // A script's process takes the script's name, so that counts only where the executable is hidden.
        let executable = process.exe().map_or_else(|_| stat.comm.clone(), |path| path.to_string_lossy().into_owned());
        let named =
            [Some(&executable), arguments.first()].into_iter().flatten().find_map(|name| program::by_name(name));
        // A Go program always has several threads.
        if named.is_some() || stat.num_threads < 2 {
            return named;
        }
        let path = proc_path(&process.pid.to_string(), "exe");
        let file = path.metadata().ok()?;
        *self.programs.entry((file.dev(), file.ino())).or_insert_with(|| program::by_build_info(&path))
    }

    fn time(&self, stat: &Stat) -> Timestamp {
        self.booted + SignedDuration::from_secs_f64(stat.starttime as f64 / procfs::ticks_per_second() as f64)
    }

    /// The kernel counts a start from boot, so it moves with every step of the clock. The time on `/proc/PID` does
    /// not: it is the wall clock when that directory was first looked at, which Go does as it starts.
    fn start(&self, process: &proc::Process, stat: &Stat) -> Start {
        // A shell that execs Terraform keeps its own start, but Go's other threads begin with the program.
        let threads = process.tasks().into_iter().flatten().flatten().filter(|task| task.tid != process.pid);
        let counted = threads.filter_map(|task| Some(self.time(&task.stat().ok()?))).min().unwrap_or(self.time(stat));
        let first_look = |file| {
            let noted = proc_path(&process.pid.to_string(), file).symlink_metadata().and_then(|file| file.modified());
            Timestamp::try_from(noted.ok()?).ok()
        };
        let Some(mut seen) = first_look("") else { return Start { earliest: counted, certain: false } };
        // `ps` may have looked at that shell, but seldom at these. A look before the fork would show a step.
        if seen + TICKS >= self.time(stat) {
            let looks = ["exe", "cgroup", "mountinfo"].into_iter().filter_map(first_look);
            seen = looks.filter(|look| *look <= counted + TICKS).fold(seen, Timestamp::max);
        }
        Start {
            earliest: counted.min(seen),
            certain: seen.duration_since(counted).abs() < SignedDuration::from_secs(2),
        }
    }
}

/// Under Rosetta or QEMU the executable and the first arguments are the emulator's, which this drops. Only the
/// process's name is the program's. A shell script has its own name too, but a single thread.
fn emulated(stat: &Stat, arguments: &mut Vec<String>) -> Option<Role> {
    let role = program::by_name(&stat.comm).filter(|_| stat.num_threads > 1)?;
    let own = arguments.iter().take(3).rposition(|word| program::by_name(word).is_some());
    arguments.drain(..own.unwrap_or(0));
    Some(role)
}

fn proc_path(pid: &str, file: &str) -> PathBuf {
    Path::new("/proc").join(pid).join(file)
}

fn namespace(pid: &str, kind: &str) -> Option<u64> {
    Some(proc_path(pid, "ns").join(kind).metadata().ok()?.ino())
}

/// procfs's own readers give up on text that is not UTF-8.
fn nul_separated(path: &Path) -> Option<Vec<String>> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).split_terminator('\0').map(str::to_owned).collect())
}

fn surroundings(process: &proc::Process, shares_mounts: bool) -> Option<Surroundings> {
    let pid = process.pid.to_string();
    let variables = nul_separated(&proc_path(&pid, "environ"))?;
    let (link, path) = (proc_path(&pid, "cwd"), process.cwd().ok()?);
    let identity = |path: &Path| path.metadata().ok().map(|dir| (dir.dev(), dir.ino()));
    Some(Surroundings {
        // In a container or a removed directory, its path means something else to us.
        dir: if identity(&path) == identity(&link) { path } else { link },
        root: (!shares_mounts).then(|| proc_path(&pid, "root")),
        env: variables.iter().filter_map(|variable| variable.split_once('=')).collect(),
    })
}

fn terminal(stat: &Stat) -> Option<String> {
    match stat.tty_nr() {
        (major @ 136..=143, minor) => Some(format!("pts/{}", (major - 136) * 256 + minor)),
        (4, minor @ ..64) => Some(format!("tty{minor}")),
        _ => None,
    }
}

fn blind_spot(me: &proc::Process, is_root: bool, in_container: bool) -> Option<&'static str> {
    let exists = |path: &str| Path::new(path).exists();
    let hides = || {
        me.mountinfo().into_iter().flatten().rfind(|mount| mount.mount_point == Path::new("/proc")).is_some_and(
            |mount| {
                mount.super_options.get("hidepid").is_some_and(|level| !matches!(level.as_deref(), Some("0" | "off")))
            },
        )
    };
    if !is_root && hides() {
        return Some("/proc is mounted with hidepid, which hides processes from all but root");
    }
    if !in_container {
        return None;
    }
    if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() || exists("/var/run/secrets/kubernetes.io") {
        return Some("we are in a pod, whose other containers share its name and address");
    }
    // A container on the host's network is given the host's name, and sees the host's bridges.
    let on_host_network = (exists("/.dockerenv") || exists("/run/.containerenv"))
        && ["docker0", "podman0", "cni-podman0"].iter().any(|bridge| exists(&format!("/sys/class/net/{bridge}")));
    (namespace("self", "uts") == Some(FIRST_UTS_NAMESPACE) || on_host_network || exists("/run/.toolboxenv"))
        .then_some("we are in a container that has the host's name but cannot see the host's processes")
}
