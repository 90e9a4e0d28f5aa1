//! The proxies that the settings name, and how to get through one.

use aws_smithy_runtime_api::box_error::BoxError;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use percent_encoding::percent_decode_str;
use tflatch_core::{Config, Result, Tool};
use tflatch_net::Proxies;
use url::{Position, Url};

const SOCKS_PORT: u16 = 1080;

pub fn configured(config: &Config) -> Result<Proxies> {
    let http = config.text("http_proxy", &["HTTP_PROXY", "http_proxy"]);
    // Terraform, but not OpenTofu, falls back on the `http_proxy` setting for HTTPS.
    let fallback = config.settings.text("http_proxy").filter(|_| config.likely_tool == Tool::Terraform);
    let https = config.text("https_proxy", &["HTTPS_PROXY", "https_proxy"]).or(fallback);
    let exceptions = config.text("no_proxy", &["NO_PROXY", "no_proxy"]);
    Proxies::new(https.as_deref(), http.as_deref(), exceptions.as_deref())
}

pub struct Proxy {
    /// Without the login.
    pub uri: Uri,
    pub is_socks: bool,
    login: Option<(String, String)>,
}

impl Proxy {
    pub fn at(url: &Url) -> Result<Self, BoxError> {
        let is_socks = url.scheme() == "socks5h";
        // The way to a SOCKS proxy is plain TCP, which the connector knows as `http`.
        let scheme = if is_socks { "http" } else { url.scheme() };
        let (host, port) = (&url[Position::BeforeHost..Position::AfterHost], url.port_or_known_default());
        let uri = format!("{scheme}://{host}:{}", port.unwrap_or(SOCKS_PORT)).parse()?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = (decoded(url.username()), decoded(url.password().unwrap_or_default()));
        Ok(Self { uri, is_socks, login: (!user.is_empty() || !password.is_empty()).then_some((user, password)) })
    }

    pub fn socks<C>(self, connector: C) -> SocksV5<C> {
        let socks = SocksV5::new(self.uri, connector).local_dns(false);
        match self.login {
            Some((user, password)) => socks.with_auth(user, password),
            None => socks,
        }
    }

    pub fn tunnel<C>(self, connector: C) -> Tunnel<C> {
        match self.authorization() {
            Some(value) => Tunnel::new(self.uri, connector).with_auth(value),
            None => Tunnel::new(self.uri, connector),
        }
    }

    pub fn authorization(&self) -> Option<HeaderValue> {
        let (user, password) = self.login.as_ref()?;
        format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))).try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::settings::tests::config;

    fn chosen(config: &Config, url: &str) -> Option<String> {
        configured(config).unwrap().choose(&url.parse().unwrap()).map(|proxy| proxy.host_str().unwrap().to_owned())
    }

    #[test]
    fn a_setting_beats_a_variable_and_only_terraform_uses_http_proxy_for_https() {
        let settings = json!({"http_proxy": "http://set:1"});
        let both = config(settings.clone(), &[("HTTP_PROXY", "a:1"), ("https_proxy", "b:1")]);
        assert_eq!([chosen(&both, "http://s3").unwrap(), chosen(&both, "https://s3").unwrap()], ["set", "b"]);
        let alone = config(settings, &[]);
        assert_eq!(chosen(&alone, "https://s3").unwrap(), "set");
        assert_eq!(chosen(&Config { likely_tool: Tool::OpenTofu, ..alone }, "https://s3"), None);
    }

    #[test]
    fn loopback_and_exempt_hosts_are_reached_directly() {
        let config = config(json!({}), &[("HTTPS_PROXY", "p:1"), ("NO_PROXY", "minio:9000, *.corp,10.0.0.0/8")]);
        for host in ["localhost", "127.0.0.2", "[::1]", "minio:9000", "s3.corp", "10.1.2.3"] {
            assert_eq!(chosen(&config, &format!("https://{host}")), None, "{host}");
        }
        assert!(chosen(&config, "https://other").is_some() && chosen(&config, "https://minio:9001").is_some());
    }

    #[test]
    fn a_login_is_decoded_and_kept_out_of_the_address() {
        let proxy = Proxy::at(&"https://me:p%40ss@proxy".parse().unwrap()).unwrap();
        assert_eq!((proxy.uri.to_string().as_str(), proxy.is_socks), ("https://proxy:443/", false));
        assert_eq!(proxy.authorization().unwrap(), "Basic bWU6cEBzcw==");
        let socks = Proxy::at(&"socks5h://[::1]".parse().unwrap()).unwrap();
        assert_eq!((socks.uri.to_string().as_str(), socks.is_socks, socks.login), ("http://[::1]:1080/", true, None));
    }
}
