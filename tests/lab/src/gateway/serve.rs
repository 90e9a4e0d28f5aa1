//! The gateway's connections.

use std::io;
use std::sync::{Arc, Mutex};

use hyper::Method;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

use super::{Reply, Request, Response, Shared, refusal};
use crate::Authority;
use crate::net::Listener;

/// A proxy or, given a `host`, a plain server for that name.
pub(super) fn listen(shared: &Arc<Shared>, host: Option<&str>) -> Listener {
    let (shared, host) = (shared.clone(), host.map(str::to_owned));
    Listener::start(move |stream| {
        let (shared, host) = (shared.clone(), host.clone());
        async move {
            let (host, tunnel) = serve(&shared, stream, host.as_deref()).await?;
            let tls = TlsAcceptor::from(Authority::shared().server_config(&host));
            let stream = tls.accept(TokioIo::new(tunnel.await.ok()?)).await.ok()?;
            serve(&shared, stream, Some(&host)).await
        }
    })
}

/// Answers requests until the connection ends, or until it becomes a tunnel to the host that is returned.
async fn serve(
    shared: &Arc<Shared>,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    host: Option<&str>,
) -> Option<(String, OnUpgrade)> {
    let tunnel = Mutex::new(None);
    let service = service_fn(|mut request: hyper::Request<Incoming>| {
        let host = host.or(request.uri().host()).unwrap_or_default().to_lowercase();
        let (shared, tunnel) = (shared.clone(), &tunnel);
        async move {
            let response = if request.method() != Method::CONNECT {
                respond(shared, Request::read(request, &host).await.map_err(io::Error::other)?).await?
            } else if shared.route(&host).is_some() {
                *tunnel.lock().unwrap() = Some((host, hyper::upgrade::on(&mut request)));
                Response::new(200, "")
            } else {
                refusal()
            };
            io::Result::Ok(response.into_hyper())
        }
    });
    let connection = http1::Builder::new().preserve_header_case(true).serve_connection(TokioIo::new(stream), service);
    // Clients are killed mid-request on purpose.
    let _ = connection.with_upgrades().await;
    tunnel.into_inner().unwrap()
}

async fn respond(shared: Arc<Shared>, request: Request) -> io::Result<Response> {
    match tokio::task::spawn_blocking(move || shared.answer(&request)).await? {
        Reply::Send(response) => Ok(response),
        Reply::Reset => Err(io::ErrorKind::ConnectionReset.into()),
        Reply::Stall => std::future::pending().await,
    }
}
