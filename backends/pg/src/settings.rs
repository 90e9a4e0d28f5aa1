//! The connection that a configuration describes: defaults, then `PG*` variables, then the connection string.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::time::Duration;

use secrecy::SecretString;
use tflatch_core::{Config, Error, ErrorKind, Result, StoreKey};

use crate::conninfo::{self, Url};

/// lib/pq reads a few more, which only name the session or change how values are written and planned.
const VARIABLES: [(&str, &str); 12] = [
    ("PGHOST", "host"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGPASSWORD", "password"),
    ("PGOPTIONS", "options"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLSNI", "sslsni"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
];

/// Keys that are not passed to the server as run-time parameters.
const NOT_PARAMETERS: &[&str] = &[
    // Used here.
    "host",
    "port",
    "dbname",
    "user",
    "password",
    "passfile",
    "options",
    "connect_timeout",
    "sslmode",
    "sslcert",
    "sslkey",
    "sslrootcert",
    "sslinline",
    "sslsni",
    // They tune lib/pq, or libpq in a URL copied from a provider's console.
    "binary_parameters",
    "disable_prepared_binary_result",
    "krbsrvname",
    "krbspn",
    "channel_binding",
    "gssencmode",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "sslnegotiation",
    "target_session_attrs",
    // A pooler would set these on whichever session it hands us, which may be the holder's.
    "application_name",
    "fallback_application_name",
    "client_encoding",
    "datestyle",
    "timezone",
    "TimeZone",
    "extra_float_digits",
];

/// No `Debug`: the values include secrets.
pub struct Connection {
    /// A name, an address, or the directory of a Unix socket.
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: String,
    /// An unknown key may be the tail of a badly quoted password, so the server's complaint must not be repeated.
    pub keys_may_be_secret: bool,
    /// What relative paths start from.
    pub dir: PathBuf,
    values: BTreeMap<String, String>,
}

impl Connection {
    pub fn of(config: &Config) -> Result<Self> {
        let from_env = VARIABLES.iter().filter_map(|(variable, key)| Some((*key, config.env.get(variable)?)));
        let mut values: BTreeMap<_, _> = from_env.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();

        // With nothing at all to go by, a forgotten variable is far likelier than a server on the defaults.
        let text = if ["host", "port", "dbname", "user"].iter().any(|key| values.contains_key(*key)) {
            config.text("conn_str", &["PG_CONN_STR"]).unwrap_or_default()
        } else {
            config.require("conn_str", &["PG_CONN_STR"])?
        };
        let pairs = conninfo::parse(&text)?;
        let keys_may_be_secret = match Url::split(&text) {
            Some(url) => url.has_query_password(),
            None => pairs.iter().any(|(key, _)| key == "password"),
        };
        values.extend(pairs.into_iter().map(|(key, value)| match key.as_str() {
            "database" => ("dbname".to_owned(), value),
            _ => (key, value),
        }));
        values.retain(|_, value| !value.is_empty());

        if let Some(key) = ["service", "hostaddr"].into_iter().find(|key| values.contains_key(*key)) {
            return Err(Error::new(ErrorKind::Unsupported, format!("the connection setting `{key}` is not supported"))
                .hint("Terraform does not support it either. Name the server with `host` and `port`."));
        }
        let user = values.get("user").cloned().or_else(|| whoami::username().ok());
        let user = user
            .or_else(|| config.env.get("USER").map(str::to_owned))
            .ok_or_else(|| Error::config("the connection names no user").hint("Add one to conn_str, or set PGUSER."))?;
        Ok(Self {
            host: host(values.get("host").map_or("localhost", String::as_str))?,
            port: values.get("port").map_or(Ok(5432), |port| port.parse()).map_err(|_| {
                Error::config("the connection's port is not a port number").hint("Check conn_str and PGPORT.")
            })?,
            database: values.get("dbname").unwrap_or(&user).clone(),
            user,
            keys_may_be_secret,
            dir: config.dir.clone(),
            values,
        })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    pub fn password(&self) -> Option<SecretString> {
        self.get("password").map(SecretString::from)
    }

    pub fn is_socket(&self) -> bool {
        self.host.starts_with('/')
    }

    /// `host:port`, as in a URL.
    pub fn server(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') && !self.is_socket() { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    /// `host:port/database`, with the usual spellings of one host made equal.
    pub fn canonical(&self) -> String {
        let host = match self.host.parse::<IpAddr>().map(|ip| ip.to_canonical()) {
            Ok(ip) if ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST => "localhost".to_owned(),
            Ok(ip) => ip.to_string(),
            Err(_) if self.is_socket() => self.host.trim_end_matches('/').to_owned(),
            Err(_) => self.host.trim_end_matches('.').to_ascii_lowercase(),
        };
        format!("{host}:{}/{}", self.port, self.database)
    }

    /// Equal for connections that reach one database in one way.
    pub fn store(&self) -> StoreKey {
        let files = ["sslrootcert", "sslcert", "sslkey", "passfile"].map(|key| Some(self.dir.join(self.get(key)?)));
        StoreKey::of((self.canonical(), &self.values, files))
    }

    pub fn connect_timeout(&self) -> Result<Option<Duration>> {
        let seconds = self.get("connect_timeout").map_or(Ok(0), str::parse).map_err(|_| {
            Error::config("connect_timeout is not a whole number of seconds")
                .hint("Check conn_str and PGCONNECT_TIMEOUT.")
        })?;
        Ok((seconds > 0).then(|| Duration::from_secs(seconds)))
    }

    /// The `options` to start the session with, every run-time parameter included.
    pub fn options(&self) -> Option<String> {
        let escape = |value: &str| -> String {
            let needs_escape = |c: char| c == '\\' || c.is_ascii_whitespace();
            value.chars().flat_map(|c| needs_escape(c).then_some('\\').into_iter().chain([c])).collect()
        };
        let parameters = self.values.iter().filter(|(key, _)| !NOT_PARAMETERS.contains(&key.as_str()));
        let parameters = parameters.map(|(key, value)| format!("-c {key}={}", escape(value)));
        let options: Vec<_> = self.get("options").map(str::to_owned).into_iter().chain(parameters).collect();
        (!options.is_empty()).then(|| options.join(" "))
    }
}

fn host(text: &str) -> Result<String> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let is_name = bare.chars().all(|c| c.is_alphanumeric() || matches!(c, '.' | '-' | '_'));
    let is_ipv6 = bare.split('%').next().is_some_and(|address| address.parse::<Ipv6Addr>().is_ok());
    if is_name || is_ipv6 || bare.starts_with('/') {
        Ok(bare.to_owned())
    } else if bare.contains(',') {
        Err(Error::new(ErrorKind::Unsupported, "the connection names several hosts")
            .hint("Name only the primary: no other server can see the locks."))
    } else {
        Err(Error::config("the connection's host is not a host name, an address or a socket directory")
            .hint("Check conn_str and PGHOST. The port is a setting of its own."))
    }
}
