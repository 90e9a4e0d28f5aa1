//! The kernel's TCP connections.

use std::net::SocketAddr;

use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use procfs::ProcError;
use procfs::net::TcpNetEntry;
use procfs::process::Process;

/// A connection that some process has open.
#[derive(Debug, PartialEq, Eq)]
pub struct Connection {
    pub local: SocketAddr,
    pub inode: u64,
}

impl Connection {
    /// A socket with no inode is one that the kernel is still closing for a process that is gone.
    fn open(local: SocketAddr, inode: u64) -> Option<Self> {
        (inode != 0).then_some(Self { local: SocketAddr::new(local.ip().to_canonical(), local.port()), inode })
    }
}

/// The connections from `clients` in the process's own network namespace. Each table costs the kernel milliseconds,
/// however few rows it has.
pub fn list(process: &Process, clients: &[SocketAddr]) -> Option<Vec<Connection>> {
    let wanted = |entry: TcpNetEntry| {
        Connection::open(entry.local_address, entry.inode).filter(|found| clients.contains(&found.local))
    };
    let mut table: Vec<_> = process.tcp().ok()?.into_iter().filter_map(wanted).collect();
    if !has_all(&table, clients) {
        match process.tcp6() {
            Ok(more) => table.extend(more.into_iter().filter_map(wanted)),
            Err(ProcError::NotFound(_)) => {}
            Err(_) => return None,
        }
    }
    Some(table)
}

pub fn has_all(table: &[Connection], clients: &[SocketAddr]) -> bool {
    clients.iter().all(|client| table.iter().any(|found| found.local == *client))
}

/// Looks one connection up in our own namespace, which is quick. `None` proves nothing: the client may know the server
/// by another address, or the kernel may not take the question.
pub fn find(client: SocketAddr, server: SocketAddr) -> Option<Connection> {
    if client.is_ipv4() != server.is_ipv4() {
        return None;
    }
    let mut request = NetlinkMessage::from(SockDiagMessage::InetRequest(InetRequest {
        family: if client.is_ipv4() { AF_INET } else { AF_INET6 },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::all(),
        socket_id: SocketId {
            source_address: client.ip(),
            source_port: client.port(),
            destination_address: server.ip(),
            destination_port: server.port(),
            interface_id: 0,
            cookie: [0xff; 8],
        },
    }));
    request.header.flags = NLM_F_REQUEST;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);

    // The kernel answers during the send, so there is nothing to wait for.
    let kernel = netlink_sys::Socket::new(NETLINK_SOCK_DIAG).ok()?;
    kernel.set_non_blocking(true).ok()?;
    kernel.send(&bytes, 0).ok()?;
    let answer = NetlinkMessage::deserialize(&kernel.recv_from_full().ok()?.0).ok()?;
    let NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(found)) = answer.payload else { return None };
    // For want of a connection it gives whatever listens on that port.
    Connection::open(client, found.header.inode.into())
        .filter(|_| found.header.socket_id.destination_port == server.port())
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_lookup_finds_what_the_table_has_and_never_a_listener_or_a_closed_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let stream = TcpStream::connect(server).unwrap();
        let client = stream.local_addr().unwrap();
        let listed = || list(&Process::myself().unwrap(), &[client]).unwrap().pop();
        assert!(listed().is_some());
        assert_eq!(find(client, server), listed());
        assert_eq!(find(server, "127.0.0.1:1".parse().unwrap()), None);
        drop(stream);
        // A child that another test has just forked holds it for an instant.
        tflatch_lab::wait_until("the connection is closed", || listed().is_none());
        assert_eq!(find(client, server), None);
    }
}
