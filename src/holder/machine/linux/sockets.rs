//! Which processes have the connections that a server sees.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use procfs::ProcError;
use procfs::net::TcpNetEntry;
use procfs::process::{self as proc, FDTarget};

use super::namespace;
use crate::holder::machine::{Connections, Network, Process, Role, Socket};

pub struct Sockets<'a> {
    wanted: &'a Connections,
    /// Our own network's connections from the wanted clients. `None` if none is wanted, or they cannot be listed.
    table: Option<Vec<TcpNetEntry>>,
}

impl<'a> Sockets<'a> {
    pub fn read(me: &proc::Process, wanted: &'a Connections) -> Self {
        let clients = &wanted.clients;
        if clients.is_empty() {
            return Self { wanted, table: None };
        }
        // A reading can miss a connection while others come and go, and a missing one counts toward "finished".
        let read = || open_from(me, clients);
        Self { wanted, table: read().filter(|table| has_all(table, clients)).or_else(read) }
    }

    /// Which of the wanted clients `process` is.
    pub fn of(&self, process: &proc::Process) -> Vec<SocketAddr> {
        let clients = &self.wanted.clients;
        if clients.is_empty() {
            return Vec::new();
        }
        let inodes = socket_inodes(process);
        let own = |table: &[TcpNetEntry]| {
            table.iter().filter(|entry| inodes.contains(&entry.inode)).map(local_address).collect()
        };
        let same_network = namespace(&process.pid.to_string(), "net") == namespace("self", "net");
        match &self.table {
            Some(table) if same_network && has_all(table, clients) => own(table),
            _ => own(&open_from(process, clients).unwrap_or_default()),
        }
    }

    pub fn network(&self, known: &[Process]) -> Option<Network> {
        let table = self.table.as_ref()?;
        let mut sockets: Vec<_> =
            table.iter().map(|entry| Socket { local: local_address(entry), owner: None }).collect();
        let terraforms = || known.iter().filter(|process| matches!(process.role, Role::Terraform(_)));
        if !sockets.iter().all(|socket| terraforms().any(|process| process.sockets.contains(&socket.local))) {
            name_owners(&mut sockets, table);
        }
        let switched_on = |path: &str| fs::read_to_string(path).is_ok_and(|value| value.trim() != "0");
        Some(Network {
            sockets,
            sources: self.wanted.servers.iter().filter_map(|&server| Some((server, source_address(server)?))).collect(),
            forwards_packets: switched_on("/proc/sys/net/ipv4/ip_forward")
                || switched_on("/proc/sys/net/ipv6/conf/all/forwarding"),
        })
    }
}

/// This takes a look at every open file on the machine.
fn name_owners(sockets: &mut [Socket], table: &[TcpNetEntry]) {
    for process in proc::all_processes().into_iter().flatten().flatten() {
        let open = socket_inodes(&process);
        for (socket, _) in sockets.iter_mut().zip(table).filter(|(_, entry)| open.contains(&entry.inode)) {
            socket.owner =
                socket.owner.take().or_else(|| Some((process.pid.unsigned_abs(), process.stat().ok()?.comm)));
        }
    }
}

/// The connections from `clients` in the process's own network namespace. Each table costs the kernel milliseconds,
/// however few rows it has.
fn open_from(process: &proc::Process, clients: &[SocketAddr]) -> Option<Vec<TcpNetEntry>> {
    // A socket with no inode is one that the kernel is still closing for a process that is gone.
    let wanted = |entry: &TcpNetEntry| entry.inode != 0 && clients.contains(&local_address(entry));
    let mut table: Vec<_> = process.tcp().ok()?.into_iter().filter(wanted).collect();
    if !has_all(&table, clients) {
        match process.tcp6() {
            Ok(more) => table.extend(more.into_iter().filter(wanted)),
            Err(ProcError::NotFound(_)) => {}
            Err(_) => return None,
        }
    }
    Some(table)
}

fn has_all(table: &[TcpNetEntry], clients: &[SocketAddr]) -> bool {
    clients.iter().all(|client| table.iter().any(|entry| local_address(entry) == *client))
}

fn local_address(entry: &TcpNetEntry) -> SocketAddr {
    SocketAddr::new(entry.local_address.ip().to_canonical(), entry.local_address.port())
}

fn socket_inodes(process: &proc::Process) -> Vec<u64> {
    let targets = process.fd().into_iter().flatten().flatten().map(|fd| fd.target);
    targets.filter_map(|target| if let FDTarget::Socket(inode) = target { Some(inode) } else { None }).collect()
}

/// Connecting a UDP socket picks the route and sends nothing.
fn source_address(server: SocketAddr) -> Option<IpAddr> {
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(server).ok()?;
    Some(socket.local_addr().ok()?.ip().to_canonical())
}
