//! HTTP messages with their whole bodies, and the loopback servers that they can be sent to.

use std::error::Error;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONNECTION, CONTENT_LENGTH, HOST, HeaderName, TRANSFER_ENCODING};
use hyper::http::Extensions;
use hyper::{HeaderMap, Method};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::Authority;
use crate::net::{block_on, loopback};

pub(super) type Failure = Box<dyn Error + Send + Sync>;

#[derive(Debug, Clone)]
pub struct Request {
    pub method: Method,
    /// Without a port.
    pub host: String,
    /// As sent, so still percent-encoded.
    pub path: String,
    /// As sent, without the `?`.
    pub query: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Holds the letter case of header names, which Azure keeps for metadata.
    extensions: Extensions,
}

impl Request {
    /// `target` is a path with any query.
    pub fn new(method: &str, host: &str, target: &str) -> Self {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let request = Self {
            method: method.parse().unwrap(),
            host: host.split(':').next().unwrap_or_default().to_lowercase(),
            path: path.to_owned(),
            query: query.to_owned(),
            headers: HeaderMap::new(),
            body: Vec::new(),
            extensions: Extensions::new(),
        };
        request.with_header(HOST.as_str(), host)
    }

    #[must_use]
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        self
    }

    #[must_use]
    pub fn with_body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        let length = self.body.len().to_string();
        self.with_header(CONTENT_LENGTH.as_str(), &length)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// A decoded parameter of the query.
    pub fn param(&self, name: &str) -> Option<String> {
        field(self.query.as_bytes(), name)
    }

    /// A decoded field of a form in the body.
    pub fn form(&self, name: &str) -> Option<String> {
        field(&self.body, name)
    }

    pub(super) async fn read(request: hyper::Request<Incoming>, host: &str) -> Result<Self, Failure> {
        let (mut head, body) = request.into_parts();
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let bare = Self::new(head.method.as_str(), host, target);
        head.headers.remove(TRANSFER_ENCODING);
        let body = body.collect().await?.to_bytes().to_vec();
        Ok(Self { headers: head.headers, extensions: head.extensions, body, ..bare })
    }

    fn into_hyper(self) -> hyper::Request<Full<Bytes>> {
        let target = if self.query.is_empty() { self.path } else { format!("{}?{}", self.path, self.query) };
        let mut request = hyper::Request::new(Full::from(self.body));
        (*request.method_mut(), *request.uri_mut()) = (self.method, target.parse().unwrap());
        (*request.headers_mut(), *request.extensions_mut()) = (self.headers, self.extensions);
        request
    }
}

fn field(encoded: &[u8], name: &str) -> Option<String> {
    url::form_urlencoded::parse(encoded).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

#[derive(Debug, Clone)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    extensions: Extensions,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: HeaderMap::new(), body: body.into(), extensions: Extensions::new() }
    }

    pub fn json(status: u16, body: &serde_json::Value) -> Self {
        Self::new(status, body.to_string()).with_header("content-type", "application/json")
    }

    #[must_use]
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        self
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn expect_success(self) -> Self {
        assert!((200..300).contains(&self.status), "status {}: {:?} {}", self.status, self.headers, self.text());
        self
    }

    pub(super) fn into_hyper(mut self) -> hyper::Response<Full<Bytes>> {
        // A hook may have changed the body. The answer to a HEAD has none, and keeps its length.
        if !self.body.is_empty() {
            self.headers.remove(CONTENT_LENGTH);
        }
        let mut response = hyper::Response::new(Full::from(self.body));
        *response.status_mut() = self.status.try_into().unwrap();
        (*response.headers_mut(), *response.extensions_mut()) = (self.headers, self.extensions);
        response
    }
}

/// A server on a loopback port.
#[derive(Debug, Clone, Copy)]
pub enum Upstream {
    Http(u16),
    /// With a certificate for `127.0.0.1` from [`Authority::shared`].
    Https(u16),
}

impl Upstream {
    /// Sends a request as it is, `Host` included, so that its signature holds. A failure to connect is a 502.
    pub fn send(self, request: &Request) -> Response {
        let request = request.clone().into_hyper();
        let sent = block_on(async move {
            let (Self::Http(port) | Self::Https(port)) = self;
            let stream = TcpStream::connect(loopback(port)).await?;
            stream.set_nodelay(true)?;
            if matches!(self, Self::Http(_)) {
                return exchange(stream, request).await;
            }
            let tls = TlsConnector::from(Authority::shared().client_config());
            exchange(tls.connect(loopback(port).ip().into(), stream).await?, request).await
        });
        sent.unwrap_or_else(|error| Response::new(502, format!("lab gateway: {error}")))
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: hyper::Request<Full<Bytes>>,
) -> Result<Response, Failure> {
    let mut builder = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) = builder.preserve_header_case(true).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let (mut head, body) = sender.send_request(request).await?.into_parts();
    for hop in [TRANSFER_ENCODING, CONNECTION] {
        head.headers.remove(hop);
    }
    let body = body.collect().await?.to_bytes().to_vec();
    Ok(Response { status: head.status.as_u16(), headers: head.headers, body, extensions: head.extensions })
}
