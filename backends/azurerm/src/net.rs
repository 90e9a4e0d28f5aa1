//! HTTP for the SDK and for our own few calls: one connection pool, one deadline a request, and errors
//! that name the host but never the URL, whose query can hold a SAS.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use azure_core::Bytes;
use azure_core::http::headers::Headers;
use azure_core::http::{AsyncRawResponse, Body, ClientOptions, HttpClient, RetryOptions, Transport};
use reqwest::header::{CONTENT_LENGTH, HeaderMap, RETRY_AFTER};
use reqwest::{Method, Request, RequestBuilder, StatusCode};
use serde_json::Value;
use tflatch_core::{Config, Error, ErrorKind, Result};
use tflatch_net::{Proxies, Roots};
use tokio::time::{Instant, sleep, timeout_at};
use url::Url;

use crate::error::{causes, through_sdk};

/// The pause before each further try.
const BACKOFF: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(400), Duration::from_millis(1200)];

#[derive(Clone)]
pub struct Http {
    client: reqwest::Client,
    proxies: Proxies,
    /// What to say when a certificate is not trusted.
    trust_hint: String,
    timeout: Duration,
}

pub struct Reply {
    pub status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl Reply {
    /// The body, or null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    fn retry_after(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?))
    }
}

impl Http {
    pub fn new(config: &Config) -> Result<Self> {
        Self::through(Proxies::of(&config.env)?, config)
    }

    /// A client that ignores the proxy variables.
    pub fn direct(config: &Config) -> Result<Self> {
        Self::through(Proxies::default(), config)
    }

    fn through(proxies: Proxies, config: &Config) -> Result<Self> {
        let roots = Roots::of(&config.env, &config.dir);
        let trust_hint = roots.hint();
        let builder =
            tflatch_net::http(proxies.clone(), roots)?.retry(reqwest::retry::never()).read_timeout(config.timeout);
        let client = builder.build().map_err(|error| {
            Error::config(format!("could not set up TLS: {}", root_cause(&error))).hint(&trust_hint)
        })?;
        Ok(Self { client, proxies, trust_hint, timeout: config.timeout })
    }

    /// Options that make an SDK client send through this one. The SDK's own retries would repeat a release.
    pub fn sdk_options(&self) -> ClientOptions {
        let transport = Some(Transport::new(std::sync::Arc::new(self.clone())));
        ClientOptions { transport, retry: RetryOptions::none(), ..Default::default() }
    }

    pub fn get(&self, url: Url) -> RequestBuilder {
        self.client.get(url)
    }

    /// A POST with no body.
    pub fn post(&self, url: Url) -> RequestBuilder {
        self.client.post(url).header(CONTENT_LENGTH, 0)
    }

    /// Sends a request, and again while that may help and time remains. Every change that we make is a PUT,
    /// which is repeated only if it never left this machine.
    pub async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        let mut request = request.build().map_err(|_| {
            Error::config("a credential or endpoint cannot be put in a request")
                .hint("Look for a line break or other stray character in the ARM_* variables and backend settings.")
        })?;
        let (url, changes) = (request.url().clone(), request.method() == Method::PUT);
        let start = Instant::now();
        let deadline = start + self.timeout.min(Duration::from_secs(u32::MAX.into()));
        let mut backoff = BACKOFF.into_iter();
        loop {
            let spare = request.try_clone();
            let outcome = self.attempt(request, deadline).await.ok_or_else(|| self.timed_out(&url))?;
            let asked_pause = match &outcome {
                Ok(reply) if !changes && matches!(reply.status.as_u16(), 408 | 429 | 500 | 502..=504) => {
                    Some(reply.retry_after().unwrap_or_default())
                }
                Err(error) if (!changes || error.is_connect()) && !is_untrusted(error) => Some(Duration::ZERO),
                _ => None,
            };
            let pause = asked_pause.zip(backoff.next()).map(|(asked, ours)| asked.max(ours));
            match spare.zip(pause).filter(|(_, pause)| *pause < self.timeout.saturating_sub(start.elapsed()) / 2) {
                Some((again, pause)) => {
                    sleep(pause).await;
                    request = again;
                }
                None => return outcome.map_err(|error| self.unreachable(&url, &error)),
            }
        }
    }

    /// `None` if no answer began by the deadline. A long listing may take longer, while it keeps coming.
    async fn attempt(&self, request: Request, deadline: Instant) -> Option<reqwest::Result<Reply>> {
        Some(match timeout_at(deadline, self.client.execute(request)).await.ok()? {
            Ok(response) => {
                let (status, headers) = (response.status(), response.headers().clone());
                response.bytes().await.map(|body| Reply { status, headers, body })
            }
            Err(error) => Err(error),
        })
    }

    /// The host, and the proxy if one is used.
    fn route(&self, url: &Url) -> String {
        let name = |url: &Url| url[url::Position::BeforeHost..url::Position::AfterPort].to_owned();
        match self.proxies.choose(url) {
            Some(proxy) => format!("{} through the proxy {}", name(url), name(proxy)),
            None => name(url),
        }
    }

    fn timed_out(&self, url: &Url) -> Error {
        Error::new(ErrorKind::Unreachable, format!("no answer from {} within {:?}", self.route(url), self.timeout))
            .hint("Check the network, VPN and HTTPS_PROXY, or allow longer with --timeout.")
    }

    fn unreachable(&self, url: &Url, error: &reqwest::Error) -> Error {
        if error.is_timeout() {
            return self.timed_out(url);
        }
        let is_storage = url.host_str().is_some_and(|host| host.contains(".blob."));
        let misspelt = "A storage account that does not exist has no address either: check its name and `environment`.";
        let failure =
            Error::new(ErrorKind::Unreachable, format!("could not reach {}: {}", self.route(url), root_cause(error)));
        if is_untrusted(error) {
            return failure.hint(&self.trust_hint);
        }
        let failure = match self.proxies.choose(url) {
            Some(_) => failure.hint("Check HTTPS_PROXY, or name the host in NO_PROXY to go around the proxy."),
            None => failure.hint("Check the network and VPN, and set HTTPS_PROXY if this network needs a proxy."),
        };
        if is_storage && error.is_connect() { failure.hint(misspelt) } else { failure }
    }
}

/// The innermost cause. The outermost is left out, because it quotes the URL.
fn root_cause(error: &reqwest::Error) -> String {
    match causes(error).skip(1).last().map(ToString::to_string).as_deref() {
        Some("tunnel error: unsuccessful" | "unsuccessful tunnel") => "the proxy refused the connection".to_owned(),
        Some(cause) => tflatch_core::without_secrets(cause),
        None => "the request failed".to_owned(),
    }
}

fn is_untrusted(error: &reqwest::Error) -> bool {
    root_cause(error).contains("certificate")
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}

#[async_trait]
impl HttpClient for Http {
    async fn execute_request(&self, request: &azure_core::http::Request) -> azure_core::Result<AsyncRawResponse> {
        let unsupported = || through_sdk(Error::new(ErrorKind::Backend, "the Azure SDK made an unexpected request"));
        let method = Method::from_bytes(request.method().as_ref().as_bytes()).map_err(|_| unsupported())?;
        let Body::Bytes(body) = request.body() else { return Err(unsupported()) };
        let mut ours = self.client.request(method, request.url().clone()).body(body.clone());
        for (name, value) in request.headers().iter() {
            ours = ours.header(name.as_str(), value.as_str());
        }
        let reply = self.send(ours).await.map_err(through_sdk)?;
        let mut headers = Headers::new();
        for (name, value) in &reply.headers {
            headers.insert(name.as_str().to_owned(), String::from_utf8_lossy(value.as_bytes()).into_owned());
        }
        Ok(AsyncRawResponse::from_bytes(reply.status.as_u16().into(), headers, reply.body))
    }
}
