//! Loopback ports, and what listens on them.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{LazyLock, Mutex, mpsc};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

use crate::{Cmd, Process};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

/// Runs `future` on the lab's own runtime, so that the caller may be on any thread.
pub(crate) fn block_on<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let (send, receive) = mpsc::channel();
    RUNTIME.spawn(async move { send.send(future.await) });
    receive.recv().expect("the task does not panic")
}

/// A loopback port that refuses connections. It is bound without listening, so nothing else can take it.
pub fn closed_port() -> u16 {
    static SOCKET: LazyLock<TcpSocket> = LazyLock::new(|| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(loopback(0)).unwrap();
        socket
    });
    SOCKET.local_addr().unwrap().port()
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// A server process on a free port.
pub struct Server {
    pub port: u16,
    process: Mutex<Process>,
}

impl Server {
    /// Runs `command` with a free port, and waits until it prints `ready`.
    pub fn start(ready: &str, command: impl Fn(u16) -> Cmd) -> Self {
        let mut said = String::new();
        // Someone else can take the port before the server binds it.
        for _ in 0..3 {
            // Below the range that the kernel hands to clients.
            let port = std::iter::repeat_with(|| fastrand::u16(15_000..32_000))
                .find(|port| TcpListener::bind(loopback(*port)).is_ok())
                .unwrap();
            let mut process = command(port).spawn();
            if process.reaches(|process| process.text().contains(ready)) {
                return Self { port, process: Mutex::new(process) };
            }
            said = process.wait().to_string();
        }
        panic!("a server did not start: {said}");
    }

    pub fn pid(&self) -> u32 {
        self.process.lock().unwrap().pid()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        self.process.lock().unwrap().text()
    }
}

/// A listener in this process. Dropping it closes the port and every connection.
pub(crate) struct Listener {
    pub(crate) port: u16,
    open: watch::Sender<()>,
}

impl Listener {
    pub(crate) fn start<F: Future + Send>(serve: impl Fn(TcpStream) -> F + Clone + Send + Sync + 'static) -> Self {
        let listener = block_on(tokio::net::TcpListener::bind(loopback(0))).unwrap();
        let this = Self { port: listener.local_addr().unwrap().port(), open: watch::Sender::new(()) };
        let open = this.open.subscribe();
        spawn_while(open.clone(), async move {
            while let Ok((stream, _)) = listener.accept().await {
                let _ = stream.set_nodelay(true);
                let serve = serve.clone();
                spawn_while(open.clone(), async move { drop(serve(stream).await) });
            }
        });
        this
    }
}

fn spawn_while(mut open: watch::Receiver<()>, work: impl Future<Output = ()> + Send + 'static) {
    RUNTIME.spawn(async move {
        tokio::select! {
            _ = open.changed() => {}
            () = work => {}
        }
    });
}

/// Passes TCP on to a loopback port, but keeps the server's side open when a client goes, as a stuck tunnel does.
pub struct Relay(Listener);

impl Relay {
    pub fn to(port: u16) -> Self {
        Self(Listener::start(move |mut client| async move {
            let Ok(mut server) = TcpStream::connect(loopback(port)).await else { return };
            let _ = server.set_nodelay(true);
            let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
            let up = async {
                let _ = tokio::io::copy(&mut from_client, &mut to_server).await;
                std::future::pending().await
            };
            let down = async {
                let mut buffer = vec![0; 16_384];
                while let Ok(read @ 1..) = from_server.read(&mut buffer).await {
                    let _ = to_client.write_all(&buffer[..read]).await;
                }
            };
            tokio::select! {
                () = up => {}
                () = down => {}
            }
        }))
    }

    pub fn port(&self) -> u16 {
        self.0.port
    }
}
