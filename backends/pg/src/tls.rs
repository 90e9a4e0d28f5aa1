//! `sslmode` and the certificate settings, with lib/pq's meanings and defaults.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tflatch_core::{Env, Error, Result, decode};
use tflatch_net::{Check, Roots};

use crate::platform;
use crate::settings::Connection;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Disable,
    /// Terraform refuses this mode, but a URL made for `psql` may have it.
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    pub fn parse(text: &str) -> Result<Self> {
        match text {
            "disable" => Ok(Self::Disable),
            "allow" | "prefer" => Ok(Self::Prefer),
            "require" => Ok(Self::Require),
            "verify-ca" => Ok(Self::VerifyCa),
            "verify-full" => Ok(Self::VerifyFull),
            _ => Err(Error::config("the connection's sslmode is not a known mode")
                .hint("Set sslmode or PGSSLMODE to require (the default), verify-ca, verify-full or disable.")),
        }
    }
}

pub struct Tls {
    pub config: Arc<ClientConfig>,
    /// Whether to go on in the clear with a server that has no TLS.
    pub optional: bool,
}

/// `None` for a connection in the clear.
pub fn configure(connection: &Connection, env: &Env) -> Result<Option<Tls>> {
    if connection.is_socket() {
        return Ok(None);
    }
    let files = Files { connection, env };
    let mode = connection.get("sslmode").map_or(Ok(Mode::Require), Mode::parse)?;
    let builder = tflatch_net::tls(match mode {
        Mode::Disable => return Ok(None),
        Mode::Require if files.named("sslrootcert").is_some_and(|path| path.exists()) => Check::Chain(files.roots()?),
        Mode::Prefer | Mode::Require => Check::Nothing,
        Mode::VerifyCa => Check::Chain(files.roots()?),
        Mode::VerifyFull => Check::ChainAndName(files.roots()?),
    })?;
    let mut config = match files.identity(builder.crypto_provider())? {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = connection.get("sslsni").is_none_or(|value| value.starts_with('1'));
    Ok(Some(Tls { config: Arc::new(config), optional: mode == Mode::Prefer }))
}

struct Files<'a> {
    connection: &'a Connection,
    env: &'a Env,
}

impl Files<'_> {
    fn named(&self, key: &str) -> Option<PathBuf> {
        self.connection.get(key).map(|path| self.connection.dir.join(path))
    }

    fn named_or_default(&self, key: &str, default: &str) -> Option<PathBuf> {
        self.named(key).or_else(|| Some(platform::home(self.env)?.join(".postgresql").join(default)))
    }

    /// The setting's own value if `sslinline` says so, else the file's contents.
    fn pem(&self, key: &str, path: Option<PathBuf>) -> Result<String> {
        if self.is_inline() {
            return Ok(self.connection.get(key).unwrap_or_default().to_owned());
        }
        let path = path.unwrap_or_default();
        fs::read(&path).map(|bytes| decode(&bytes)).map_err(|error| {
            let path = path.display().to_string();
            if path.contains("-----") {
                return Error::config(format!("{key} holds PEM text, not a path")).hint("Add sslinline=true.");
            }
            Error::config(format!("the {key} file {path} could not be read: {}", error.kind())).hint(check(key))
        })
    }

    fn is_inline(&self) -> bool {
        self.connection.get("sslinline") == Some("true")
    }

    fn certificates(&self, key: &str, path: Option<PathBuf>) -> Result<Vec<CertificateDer<'static>>> {
        let found = tflatch_net::certificates(&self.pem(key, path)?);
        if found.is_empty() {
            return Err(Error::config(format!("{key} holds no PEM certificate")).hint(check(key)));
        }
        Ok(found)
    }

    fn roots(&self) -> Result<Roots> {
        if self.connection.get("sslrootcert").is_some_and(|value| value != "system") {
            return self.certificates("sslrootcert", self.named("sslrootcert")).map(Roots::only);
        }
        Ok(Roots::of(self.env, &self.connection.dir))
    }

    /// The client certificate. One that does not exist is no error, even if it was named.
    fn identity(&self, provider: &CryptoProvider) -> Result<Option<CertifiedKey>> {
        let path = self.named_or_default("sslcert", "postgresql.crt");
        let present = match &path {
            Some(_) if self.is_inline() => self.connection.get("sslcert").is_some(),
            Some(path) => path.try_exists().unwrap_or(true),
            None => false,
        };
        if !present {
            return Ok(None);
        }
        let chain = self.certificates("sslcert", path)?;
        let key = self.pem("sslkey", self.named_or_default("sslkey", "postgresql.key"))?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok();
        let key = key.and_then(|key| provider.key_provider.load_private_key(key).ok()).ok_or_else(|| {
            Error::config("sslkey holds no usable private key")
                .hint("It must be an RSA (2048 bits or more), ECDSA or Ed25519 key in PEM, with no passphrase.")
        })?;
        // Not `from_der`, which refuses an X.509 v1 certificate.
        Ok(Some(CertifiedKey::new(chain, key)))
    }
}

fn check(key: &str) -> String {
    format!("Check {key} in conn_str, and PG{}.", key.to_ascii_uppercase())
}
