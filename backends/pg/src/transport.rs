//! A stream to the server, encrypted if the settings say so.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rustls::pki_types::ServerName;
use tflatch_core::{Error, ErrorKind, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;

use crate::settings::Connection;
use crate::tls::Tls;
use crate::{error, platform};

/// How long one of a host's addresses may stay silent before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(300);
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}
pub type Stream = Box<dyn Duplex>;

/// The two ends of a TCP connection, as this machine sees them.
#[derive(Debug, Clone, Copy)]
pub struct Ends {
    pub local: SocketAddr,
    pub server: SocketAddr,
}

pub async fn open(connection: &Connection, tls: Option<&Tls>) -> Result<(Stream, Option<Ends>)> {
    let failed = |cause: io::Error| error::unreachable(connection, &cause);
    if connection.is_socket() {
        let path = Path::new(&connection.host).join(format!(".s.PGSQL.{}", connection.port));
        return Ok((platform::connect_socket(&path).await.map_err(failed)?, None));
    }
    let mut tcp = dial(&connection.host, connection.port).await.map_err(failed)?;
    tcp.set_nodelay(true).map_err(failed)?;
    let (local, server) = (tcp.local_addr().map_err(failed)?, tcp.peer_addr().map_err(failed)?);
    let ends = Some(Ends { local: canonical(local), server: canonical(server) });
    let Some(tls) = tls else { return Ok((Box::new(tcp), ends)) };

    tcp.write_all(&SSL_REQUEST).await.map_err(failed)?;
    match tcp.read_u8().await.map_err(failed)? {
        b'S' => {
            let name = ServerName::try_from(connection.host.clone()).unwrap_or_else(|_| server.ip().into());
            let stream = TlsConnector::from(tls.config.clone()).connect(name, tcp).await;
            Ok((Box::new(stream.map_err(failed)?), ends))
        }
        b'N' if tls.optional => Ok((Box::new(tcp), ends)),
        b'N' => Err(Error::new(ErrorKind::Unreachable, format!("{} does not offer TLS", connection.server()))
            .hint("As in Terraform, TLS is required by default. To go without, add sslmode=disable or set PGSSLMODE.")),
        _ => Err(failed(io::Error::other("it does not answer as PostgreSQL does"))),
    }
}

/// An IPv4-mapped address as plain IPv4, with no scope.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

async fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut addresses = lookup_host((host, port)).await?;
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::other("the name has no address");
    loop {
        attempts.extend(addresses.next().map(TcpStream::connect));
        match tokio::time::timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) => failure = error,
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}
