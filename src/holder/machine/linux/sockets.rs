//! Which processes have the connections that a server sees.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use procfs::process::{self as proc, FDTarget};

use super::namespace;
use super::tcp::{self, Connection, has_all};
use crate::holder::machine::{Connections, Network, Process, Role, Socket};

pub struct Sockets<'a> {
    wanted: &'a Connections,
    /// Our own network's connections from the wanted clients. `None` if none is wanted, or they cannot be listed.
    table: Option<Vec<Connection>>,
}

impl<'a> Sockets<'a> {
    pub fn read(me: &proc::Process, wanted: &'a Connections) -> Self {
        let clients = &wanted.clients;
        if clients.is_empty() {
            return Self { wanted, table: None };
        }
        let find = |&client| wanted.servers.iter().find_map(|&server| tcp::find(client, server));
        if let Some(found) = clients.iter().map(find).collect() {
            return Self { wanted, table: Some(found) };
        }
        // A reading can miss a connection while others come and go, and a missing one counts toward "finished".
        let read = || tcp::list(me, clients);
        Self { wanted, table: read().filter(|table| has_all(table, clients)).or_else(read) }
    }

    /// Which of the wanted clients `process` is.
    pub fn of(&self, process: &proc::Process) -> Vec<SocketAddr> {
        let clients = &self.wanted.clients;
        if clients.is_empty() {
            return Vec::new();
        }
        let inodes = socket_inodes(process);
        let own = |table: &[Connection]| {
            table.iter().filter(|entry| inodes.contains(&entry.inode)).map(|entry| entry.local).collect()
        };
        let same_network = namespace(&process.pid.to_string(), "net") == namespace("self", "net");
        match &self.table {
            Some(table) if same_network && has_all(table, clients) => own(table),
            _ => own(&tcp::list(process, clients).unwrap_or_default()),
        }
    }

    pub fn network(&self, known: &[Process]) -> Option<Network> {
        let table = self.table.as_ref()?;
        let mut sockets: Vec<_> = table.iter().map(|entry| Socket { local: entry.local, owner: None }).collect();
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
fn name_owners(sockets: &mut [Socket], table: &[Connection]) {
    for process in proc::all_processes().into_iter().flatten().flatten() {
        let open = socket_inodes(&process);
        for (socket, _) in sockets.iter_mut().zip(table).filter(|(_, entry)| open.contains(&entry.inode)) {
            socket.owner =
                socket.owner.take().or_else(|| Some((process.pid.unsigned_abs(), process.stat().ok()?.comm)));
        }
    }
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
