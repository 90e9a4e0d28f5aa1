//! The SDK's way to the network. Its own client has no `insecure` and takes one proxy for both schemes; reqwest
//! would rewrite the `./` that Terragrunt leaves in many keys, and so read another object.

use std::fmt;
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
use hyper::{Request, Response};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{Client, connect};
use hyper_util::rt::TokioExecutor;
use rustls::ClientConfig;
use tflatch_core::{Config, Result};
use tflatch_net::Proxies;
use tower_service::Service;
use url::Url;

use crate::proxy::{self, Proxy};

/// Several times the largest page of a listing. It keeps a wrong endpoint from filling the memory.
const RESPONSE_LIMIT: usize = 16 << 20;

type Connector = HttpsConnector<connect::HttpConnector>;

#[derive(Clone)]
pub struct Http {
    tls: Arc<ClientConfig>,
    connector: Connector,
    direct: Client<Connector, Full<Bytes>>,
    proxies: Proxies,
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
        Ok(Self { tls, connector, direct, proxies: proxy::configured(config)?, sso })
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
        let url: Url = request.uri().to_string().parse()?;
        let response = match self.proxies.choose(&url).map(Proxy::at).transpose()? {
            None => self.direct.request(request).await?,
            Some(proxy) if proxy.is_socks => self.over(proxy.socks(self.connector.clone()), request).await?,
            Some(proxy) if url.scheme() == "https" => self.over(proxy.tunnel(self.connector.clone()), request).await?,
            Some(proxy) => self.forward(proxy, request).await?,
        };
        let (head, body) = response.into_parts();
        let body = Limited::new(body, RESPONSE_LIMIT).collect().await?.to_bytes();
        Ok(Response::from_parts(head, SdkBody::from(body)).try_into()?)
    }

    async fn over<C>(&self, tunnel: C, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, BoxError>
    where
        HttpsConnector<C>: connect::Connect + Clone + Send + Sync + 'static,
    {
        let client = Client::builder(TokioExecutor::new()).build(HttpsConnector::from((tunnel, self.tls.clone())));
        Ok(client.request(request).await?)
    }

    async fn forward(
        mut self,
        proxy: Proxy,
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>, BoxError> {
        let host = request.uri().authority().map(|authority| authority.as_str().parse()).transpose()?;
        request.headers_mut().extend(host.map(|host| (HOST, host)));
        request.headers_mut().extend(proxy.authorization().map(|value| (PROXY_AUTHORIZATION, value)));
        let stream = self.connector.call(proxy.uri).await?;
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
