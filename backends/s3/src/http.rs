//! The SDK's way to the network. Its own client has no `insecure` and takes one proxy for both schemes; reqwest
//! would rewrite the `./` that Terragrunt leaves in many keys, and so read another object.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use aws_sdk_s3::primitives::SdkBody;
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Request, Response, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::{Client, connect};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioExecutor;
use rustls::ClientConfig;
use tflatch_core::{Config, Error, Result, Tool};
use tower_service::Service;

/// Several times the largest page of a listing. It keeps a wrong endpoint from filling the memory.
const RESPONSE_LIMIT: usize = 16 << 20;

type Connector = HttpsConnector<connect::HttpConnector>;

#[derive(Clone)]
pub struct Http {
    tls: Arc<ClientConfig>,
    connector: Connector,
    direct: Client<Connector, Full<Bytes>>,
    proxies: Arc<Matcher>,
    /// Where to send SSO's one request instead. The SDK's provider has no option for `endpoints.sso`.
    sso: Option<String>,
}

impl Http {
    pub fn new(config: &Config, tls: ClientConfig, sso: Option<String>) -> Result<Self> {
        let tls = Arc::new(tls);
        let mut tcp = connect::HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnector::from((tcp, tls.clone()));
        let direct = Client::builder(TokioExecutor::new()).build(connector.clone());
        Ok(Self { tls, connector, direct, proxies: Arc::new(proxies(config)?), sso })
    }

    pub fn into_shared(self) -> SharedHttpClient {
        let connector = SharedHttpConnector::new(self);
        http_client_fn(move |_, _| connector.clone())
    }

    /// Reads the whole body, so that the SDK's timeout covers it.
    async fn exchange(self, request: HttpRequest) -> Result<HttpResponse, BoxError> {
        let mut request =
            request.try_into_http1x()?.map(|body| Full::new(Bytes::copy_from_slice(body.bytes().unwrap_or_default())));
        if let (Some(sso), "/federation/credentials") = (&self.sso, request.uri().path()) {
            let query = request.uri().query().unwrap_or_default();
            *request.uri_mut() = format!("{sso}/federation/credentials?{query}").parse()?;
        }
        let response = match proxy_for(&self.proxies, request.uri()) {
            None => self.direct.request(request).await?,
            Some(proxy) if request.uri().scheme_str() == Some("https") => self.tunnel(&proxy, request).await?,
            Some(proxy) => self.forward(&proxy, request).await?,
        };
        let (head, body) = response.into_parts();
        let body = Limited::new(body, RESPONSE_LIMIT).collect().await?.to_bytes();
        Ok(Response::from_parts(head, SdkBody::from(body)).try_into()?)
    }

    async fn tunnel(self, proxy: &Intercept, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, BoxError> {
        let mut tunnel = Tunnel::new(proxy.uri().clone(), self.connector);
        if let Some(auth) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(auth.clone());
        }
        let client = Client::builder(TokioExecutor::new()).build(HttpsConnector::from((tunnel, self.tls)));
        Ok(client.request(request).await?)
    }

    async fn forward(
        mut self,
        proxy: &Intercept,
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>, BoxError> {
        let host = request.uri().authority().map(|authority| authority.as_str().parse()).transpose()?;
        request.headers_mut().extend(host.map(|host| (HOST, host)));
        request.headers_mut().extend(proxy.basic_auth().map(|auth| (PROXY_AUTHORIZATION, auth.clone())));
        let stream = self.connector.call(proxy.uri().clone()).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        Ok(sender.send_request(request).await?)
    }
}

impl HttpConnector for Http {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let exchange = self.clone().exchange(request);
        HttpConnectorFuture::new(async { exchange.await.map_err(ConnectorError::io) })
    }
}

/// Nothing but the name: a proxy's URL can hold a password.
impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Http")
    }
}

fn proxies(config: &Config) -> Result<Matcher> {
    let http = config.text("http_proxy", &["HTTP_PROXY", "http_proxy"]);
    // Terraform, but not OpenTofu, falls back on the `http_proxy` setting for HTTPS.
    let fallback = config.settings.text("http_proxy").filter(|_| config.tool != Some(Tool::OpenTofu));
    let https = config.text("https_proxy", &["HTTPS_PROXY", "https_proxy"]).or(fallback);
    if [&http, &https].into_iter().flatten().any(|url| url.starts_with("socks")) {
        return Err(Error::config("the s3 backend cannot use a SOCKS proxy")
            .hint("Set HTTPS_PROXY to an HTTP proxy, or unset it."));
    }
    let exempt = config.text("no_proxy", &["NO_PROXY", "no_proxy"]).unwrap_or_default();
    // The matcher knows no ports, so `host:9000` exempts the host.
    let hosts = exempt.split(',').map(|entry| entry.trim().trim_start_matches("*.")).map(|entry| {
        entry.split_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(entry, |(host, _)| host)
    });
    let exempt = hosts.collect::<Vec<_>>().join(",");
    Ok(Matcher::builder().http(http.unwrap_or_default()).https(https.unwrap_or_default()).no(exempt).build())
}

/// As in Go, this machine is never reached through a proxy.
fn proxy_for(proxies: &Matcher, uri: &Uri) -> Option<Intercept> {
    let host = uri.host()?.trim_matches(['[', ']']);
    let loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    proxies.intercept(uri).filter(|_| !loopback)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::settings::tests::config;

    fn chosen(config: &Config, url: &str) -> Option<String> {
        proxy_for(&proxies(config).unwrap(), &url.parse().unwrap()).map(|proxy| proxy.uri().host().unwrap().to_owned())
    }

    #[test]
    fn a_setting_beats_a_variable_and_only_terraform_uses_http_proxy_for_https() {
        let settings = json!({"http_proxy": "http://set:1"});
        let both = config(settings.clone(), &[("HTTP_PROXY", "a:1"), ("https_proxy", "b:1")]);
        assert_eq!([chosen(&both, "http://s3").unwrap(), chosen(&both, "https://s3").unwrap()], ["set", "b"]);
        let alone = config(settings, &[]);
        assert_eq!(chosen(&alone, "https://s3").unwrap(), "set");
        assert_eq!(chosen(&Config { tool: Some(Tool::OpenTofu), ..alone }, "https://s3"), None);
    }

    #[test]
    fn loopback_and_exempt_hosts_are_reached_directly() {
        let config = config(json!({}), &[("HTTPS_PROXY", "p:1"), ("NO_PROXY", "minio:9000, *.corp,10.0.0.0/8")]);
        for host in ["localhost", "127.0.0.2", "[::1]", "minio:9000", "s3.corp", "10.1.2.3"] {
            assert_eq!(chosen(&config, &format!("https://{host}")), None, "{host}");
        }
        assert!(chosen(&config, "https://other").is_some());
    }
}
