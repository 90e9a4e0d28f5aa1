//! A proxy that knows enough of PostgreSQL's protocol, without TLS, to tell one request from the next.

use std::cell::OnceCell;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use super::{Answer, Exchange, Hook};
use crate::net::{Listener, loopback};

const TERMINATE: &str = "pg_terminate_backend(pid)";

pub struct PgProxy {
    listener: Listener,
    hook: Arc<Mutex<Hook>>,
}

impl PgProxy {
    pub fn to(port: u16) -> Self {
        let hook = Arc::new(Mutex::<Hook>::new(Arc::new(|_, _| Answer::Reply)));
        let shared = hook.clone();
        let listener = Listener::start(move |client| {
            let hook = shared.clone();
            tokio::task::spawn_blocking(move || serve(&client.into_std()?, &TcpStream::connect(loopback(port))?, &hook))
        });
        Self { listener, hook }
    }

    pub fn port(&self) -> u16 {
        self.listener.port
    }

    pub fn hook(&self, hook: Hook) {
        *self.hook.lock().unwrap() = hook;
    }
}

fn serve(mut client: &TcpStream, server: &TcpStream, hook: &Mutex<Hook>) -> io::Result<()> {
    client.set_nonblocking(false)?;
    server.set_nodelay(true)?;
    let (mut request, mut name) = (sized(client)?, "startup");
    loop {
        let exchange = Exchange { name: name.to_owned(), writes: name == "terminate", by_terraform: false };
        let reply = OnceCell::new();
        let forward = || reply.get_or_init(|| ask(server, &request));
        let hook = hook.lock().unwrap().clone();
        match hook(&exchange, &|| _ = forward()) {
            Answer::Reply => client.write_all(forward())?,
            Answer::Reset => return Ok(()),
            Answer::Stall => return io::copy(&mut client, &mut io::sink()).map(drop),
            Answer::Status(status) if ["startup", "password"].contains(&name) => {
                return client.write_all(&error_response("FATAL", status));
            }
            Answer::Status(status) => {
                client.write_all(&[error_response("ERROR", status), framed(b'Z', b"I")].concat())?
            }
            Answer::Feign => client.write_all(&ask(server, &disarmed(&request)))?,
        }
        request = messages(client, |tag, _| b"pQSX".contains(&tag))?;
        name = match request[0] {
            b'X' => return Ok(()),
            b'p' => "password",
            _ if find(&request, TERMINATE).is_some() => "terminate",
            _ => "query",
        };
    }
}

/// The server's messages until it is the client's turn. Nothing, if the server has gone.
fn ask(mut server: &TcpStream, request: &[u8]) -> Vec<u8> {
    // Of the authentication messages, only "ok" and the end of SASL want no answer.
    let is_last = |tag, body: &[u8]| tag == b'Z' || tag == b'R' && ![0, 12].contains(&body[3]);
    server.write_all(request).and_then(|()| messages(server, is_last)).unwrap_or_default()
}

fn messages(mut stream: &TcpStream, is_last: impl Fn(u8, &[u8]) -> bool) -> io::Result<Vec<u8>> {
    let mut all = Vec::new();
    loop {
        let mut tag = [0];
        stream.read_exact(&mut tag)?;
        let rest = sized(stream)?;
        all.extend(tag.iter().chain(&rest));
        if is_last(tag[0], &rest[4..]) {
            return Ok(all);
        }
    }
}

/// A length that counts itself, and what follows it.
fn sized(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut message = length.to_vec();
    message.resize(u32::from_be_bytes(length) as usize, 0);
    stream.read_exact(&mut message[4..])?;
    Ok(message)
}

fn framed(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

fn error_response(severity: &str, status: u16) -> Vec<u8> {
    let (code, message) = if status == 429 { ("53300", "too many connections") } else { ("XX000", "internal error") };
    framed(b'E', format!("S{severity}\0V{severity}\0C{code}\0M{message}\0\0").as_bytes())
}

/// The same statement, with the same length and answer, that ends no session.
fn disarmed(request: &[u8]) -> Vec<u8> {
    let mut request = request.to_vec();
    if let Some(at) = find(&request, TERMINATE) {
        request[at..][..TERMINATE.len()].copy_from_slice(format!("{:1$}", true, TERMINATE.len()).as_bytes());
    }
    request
}

fn find(bytes: &[u8], text: &str) -> Option<usize> {
    bytes.windows(text.len()).position(|window| window == text.as_bytes())
}
