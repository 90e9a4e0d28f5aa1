//! A SOCKS5 proxy that takes names only, and passes each connection on to a gateway.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Gateway;
use crate::net::{Listener, loopback};

pub struct Socks {
    listener: Listener,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Socks {
    pub fn through(gateway: &Gateway) -> Self {
        let (port, asked) = (gateway.proxy.port, Arc::<Mutex<Vec<String>>>::default());
        let notes = asked.clone();
        Self { listener: Listener::start(move |client| serve(client, port, notes.clone())), asked }
    }

    pub fn url(&self) -> String {
        format!("socks5://127.0.0.1:{}", self.listener.port)
    }

    /// The `host:port` of each connection so far.
    pub fn asked(&self) -> Vec<String> {
        self.asked.lock().unwrap().clone()
    }
}

async fn serve(mut client: TcpStream, gateway: u16, asked: Arc<Mutex<Vec<String>>>) -> io::Result<()> {
    assert_eq!(read(&mut client, 3).await?, [5, 1, 0], "a greeting with no login");
    client.write_all(&[5, 0]).await?;
    assert_eq!(read(&mut client, 4).await?, [5, 1, 0, 3], "a request to connect to a name");
    let length = client.read_u8().await?;
    let host = String::from_utf8(read(&mut client, length.into()).await?).unwrap();
    let target = format!("{host}:{}", client.read_u16().await?);
    asked.lock().unwrap().push(target.clone());

    let mut server = TcpStream::connect(loopback(gateway)).await?;
    server.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n").as_bytes()).await?;
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\n") {
        answer.push(server.read_u8().await?);
    }
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

async fn read(stream: &mut TcpStream, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).await.map(|_| bytes)
}
