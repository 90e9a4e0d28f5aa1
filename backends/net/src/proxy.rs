//! The proxy variables as Go reads them, so that a request takes the way that Terraform's would.

use std::net::IpAddr;

use ipnet::IpNet;
use tflatch_core::{Env, Error, Result};
use url::{Host, Url};

#[derive(Clone, Default)]
pub struct Proxies {
    https: Option<Url>,
    http: Option<Url>,
    exceptions: String,
}

impl Proxies {
    pub fn of(env: &Env) -> Result<Self> {
        let read = |name: &str| env.get(name).or_else(|| env.get(&name.to_lowercase()));
        Self::new(read("HTTPS_PROXY"), read("HTTP_PROXY"), read("NO_PROXY"))
    }

    /// From the values of `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, or of settings that stand for them.
    pub fn new(https: Option<&str>, http: Option<&str>, exceptions: Option<&str>) -> Result<Self> {
        let malformed = || {
            Error::config("HTTPS_PROXY is not the URL of a proxy")
                .hint("Write it as http://HOST:PORT or socks5://HOST:PORT.")
        };
        Ok(Self {
            https: https.map(|text| parse(text).ok_or_else(malformed)).transpose()?,
            // Next to nothing is sent in plain HTTP, so a bad value here must not stop the rest.
            http: http.and_then(parse),
            exceptions: exceptions.unwrap_or_default().to_lowercase(),
        })
    }

    /// The proxy for `url`. Its scheme is `http`, `https` or `socks5h`.
    pub fn choose(&self, url: &Url) -> Option<&Url> {
        let (name, ip) = match url.host()? {
            Host::Domain(name) => (name, None),
            Host::Ipv4(ip) => ("", Some(IpAddr::from(ip))),
            Host::Ipv6(ip) => ("", Some(IpAddr::from(ip))),
        };
        let port = url.port_or_known_default()?;
        let direct = is_loopback(url) || self.exceptions.split(',').any(|entry| covers(entry.trim(), name, ip, port));
        if url.scheme() == "https" { &self.https } else { &self.http }.as_ref().filter(|_| !direct)
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn parse(text: &str) -> Option<Url> {
    let text = text.trim();
    let url = match text.split_once("://") {
        None => format!("http://{text}"),
        // Go leaves names to a SOCKS proxy, which is how a private endpoint's is found.
        Some(("socks5", rest)) => format!("socks5h://{rest}"),
        Some(_) => text.to_owned(),
    };
    Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https" | "socks5h"))
}

/// Whether one entry of NO_PROXY covers a host, which has either a name or an IP address.
fn covers(entry: &str, name: &str, ip: Option<IpAddr>, port: u16) -> bool {
    if let Ok(network) = entry.parse::<IpNet>() {
        return ip.is_some_and(|ip| network.contains(&ip));
    }
    let host = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
    if let Ok(listed) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
        return ip == Some(listed);
    }
    match host.strip_prefix("*.").or_else(|| host.strip_prefix('.')) {
        Some(parent) => name.ends_with(&format!(".{parent}")),
        None => entry == "*" || !host.is_empty() && (name == host || name.ends_with(&format!(".{host}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOB: &str = "https://acme.blob.core.windows.net/";

    fn chosen(env: &[(&str, &str)], url: &str) -> Option<String> {
        let proxies = Proxies::of(&Env::from_iter(env.iter().copied())).unwrap();
        proxies.choose(&url.parse().unwrap()).map(Url::to_string)
    }

    #[test]
    fn the_proxy_is_the_one_that_go_would_use() {
        assert_eq!(chosen(&[("HTTPS_PROXY", "upper:1"), ("https_proxy", "lower:1")], BLOB).unwrap(), "http://upper:1/");
        assert_eq!(chosen(&[("https_proxy", "https://lower:1")], BLOB).unwrap(), "https://lower:1/");
        assert_eq!(chosen(&[("HTTPS_PROXY", "socks5://tunnel:1")], BLOB).unwrap(), "socks5h://tunnel:1");
        assert_eq!(chosen(&[("HTTP_PROXY", "plain:1"), ("ALL_PROXY", "all:1")], BLOB), None);
        for local in ["https://localhost:1", "https://127.0.0.2", "https://[::1]"] {
            assert_eq!(chosen(&[("HTTPS_PROXY", "proxy:1")], local), None);
        }
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (list, url, direct) in [
            ("*", BLOB, true),
            ("example.com, Windows.NET", BLOB, true),
            ("*.core.windows.net", BLOB, true),
            (".windows.net:443", BLOB, true),
            ("acme.blob.core.windows.net", BLOB, true),
            (".acme.blob.core.windows.net", BLOB, false),
            ("windows.net:80", BLOB, false),
            ("dows.net,,", BLOB, false),
            ("192.0.2.0/24", "https://192.0.2.7", true),
            ("192.0.2.7:443", "https://192.0.2.7", true),
            ("192.0.2.8,", "https://192.0.2.7", false),
        ] {
            assert_eq!(chosen(&[("HTTPS_PROXY", "proxy:1"), ("no_proxy", list)], url).is_none(), direct, "{list}");
        }
    }

    #[test]
    fn a_bad_proxy_is_an_error_that_hides_its_password() {
        let error = Proxies::of(&Env::from_iter([("HTTPS_PROXY", "ftp://me:hunter2@proxy")])).err().unwrap();
        assert_eq!(error.message, "HTTPS_PROXY is not the URL of a proxy");
    }
}
