//! Facts about this machine: its name, its Terraform processes and its sockets. Each system has a file below here.

mod command_line;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(test, not(target_os = "linux")))]
mod portable;
mod program;

use std::net::SocketAddr;
use std::path::PathBuf;

use jiff::Timestamp;
use tflatch_core::{Actor, Tool};

use self::command_line::CommandLine;
#[cfg(target_os = "linux")]
use self::linux as platform;
#[cfg(not(target_os = "linux"))]
use self::portable as platform;
use crate::target::placement::{self, Placement, Surroundings};

/// One look at the machine. It is evidence only about locks that were read before it was taken.
#[derive(Debug, Clone, Default)]
pub struct Machine {
    /// Its host name first, then any other that Terraform may have recorded for it.
    pub names: Vec<String>,
    pub user: String,
    pub is_root: bool,
    pub is_windows: bool,
    /// Our own executable.
    pub program: Option<PathBuf>,
    pub booted: Option<Timestamp>,
    /// Why processes that use this machine's name or address may be out of our sight.
    pub blind_spot: Option<String>,
    /// When our container started, if we are in one. What ran before that is out of sight.
    pub container_started: Option<Timestamp>,
    /// Live processes that are Terraform, a provider or tflatch.
    pub processes: Vec<Process>,
    /// `None` where the platform does not tell, or no lock needed it.
    pub network: Option<Network>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Terraform(Tool),
    /// A Terraform command that never locks. Its providers are no orphans.
    Harmless,
    Provider,
    Tflatch,
}

#[derive(Debug, Clone)]
pub struct Process {
    pub pid: u32,
    pub parent: Option<u32>,
    pub role: Role,
    /// Without the values of its options, which can be secrets.
    pub command: String,
    pub subcommand: Option<String>,
    pub terminal: Option<String>,
    pub dir: Option<PathBuf>,
    pub stopped: bool,
    pub start: Start,
    pub place: Placement,
    /// It may go by our user's name.
    pub same_user: bool,
    pub same_host_name: bool,
    pub same_network: bool,
    /// Which of the addresses that were asked about it has a TCP connection from.
    pub sockets: Vec<SocketAddr>,
}

#[derive(Debug, Clone, Copy)]
pub struct Start {
    /// By the wall clock, and no later than the truth unless the clock was stepped.
    pub earliest: Timestamp,
    /// No step of the clock can have moved it.
    pub certain: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Network {
    /// The open TCP connections from the addresses that were asked about.
    pub sockets: Vec<Socket>,
    /// For each server that was asked about, the address that our connections to it come from.
    pub sources: Vec<(SocketAddr, std::net::IpAddr)>,
    pub forwards_packets: bool,
}

#[derive(Debug, Clone)]
pub struct Socket {
    pub local: SocketAddr,
    /// The pid and name of the process that has it open, if we may see it. Not looked for if it is Terraform.
    pub owner: Option<(u32, String)>,
}

/// The connections that some lock's holder may be at our end of.
#[derive(Default)]
pub struct Connections {
    pub clients: Vec<SocketAddr>,
    pub servers: Vec<SocketAddr>,
}

impl Machine {
    pub fn look(connections: &Connections) -> Self {
        let mut machine = platform::look(connections);
        machine.names.insert(0, whoami::hostname().unwrap_or_default());
        machine.user = user();
        machine.program = std::env::current_exe().ok();
        machine
    }

    pub fn name(&self) -> &str {
        self.names.first().map_or("", String::as_str)
    }

    pub fn is_named(&self, host: &str) -> bool {
        self.names.iter().any(|name| name.eq_ignore_ascii_case(host))
    }

    /// A user with no name, as in `docker run --user 1234`, could be anybody.
    pub fn is_our_user(&self, user: &str) -> bool {
        !user.is_empty() && (user == self.user || (self.is_windows && user.eq_ignore_ascii_case(&self.user)))
    }

    pub fn terraforms(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(|process| matches!(process.role, Role::Terraform(_)))
    }
}

pub fn actor() -> Actor {
    Actor { who: format!("{}@{}", user(), whoami::hostname().unwrap_or_default()), pid: std::process::id() }
}

/// As Terraform would record it.
fn user() -> String {
    let name = whoami::username().unwrap_or_default();
    match std::env::var("USERDOMAIN") {
        Ok(domain) if cfg!(windows) => format!("{domain}\\{name}"),
        _ => name,
    }
}

impl Process {
    /// What every platform can tell of a process.
    fn new(pid: u32, role: Role, arguments: &[String], start: Start, surroundings: Option<&Surroundings>) -> Self {
        let line = CommandLine::parse(arguments, surroundings.map(|s| &s.env));
        let (role, tool) = match role {
            Role::Terraform(_) if line.never_locks() => (Role::Harmless, None),
            Role::Terraform(tool) => (role, Some(tool)),
            Role::Harmless | Role::Provider | Role::Tflatch => (role, None),
        };
        let mut place = match surroundings {
            // No Terraform reads its directory as quickly as this, and start times are only good to a tick.
            Some(surroundings) => {
                placement::place(surroundings, tool, start.earliest + jiff::SignedDuration::from_millis(30))
            }
            None => Placement::nowhere("we may not see its directory and environment"),
        };
        if let (Some(_), Some(why)) = (tool, line.may_use_another_state()) {
            place.doubt = Some(why.to_owned());
        }
        Self {
            pid,
            parent: None,
            role,
            command: line.shown(),
            subcommand: line.subcommand().map(str::to_owned),
            terminal: None,
            dir: surroundings.map(|s| s.dir.clone()),
            stopped: false,
            start,
            place,
            same_user: true,
            same_host_name: true,
            same_network: true,
            sockets: Vec::new(),
        }
    }
}
