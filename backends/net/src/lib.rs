//! The network as Go sees it, so that tflatch takes the way that Terraform would and trusts the same servers.

mod proxy;
mod roots;
mod verifier;

use std::sync::Arc;

pub use proxy::{Proxies, is_loopback};
use reqwest::{Certificate, ClientBuilder};
pub use roots::{Roots, certificates};
use rustls::client::WantsClientCert;
use rustls::crypto::aws_lc_rs;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};
use tflatch_core::{Error, Result};
pub use verifier::Check;
use verifier::Verifier;

/// TLS settings that lack only the client's certificate.
pub fn tls(check: Check) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = Verifier::new(check, &provider);
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|cause| Error::config(format!("could not set up TLS: {cause}")))?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

/// An HTTP client that follows no redirect, since one could take a credential to another host.
pub fn http(proxies: Proxies, roots: Roots) -> Result<ClientBuilder> {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("tflatch/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .proxy(reqwest::Proxy::custom(move |url| proxies.choose(url).cloned()));
    if roots::ARE_FILES {
        return Ok(builder.tls_backend_preconfigured(tls(Check::ChainAndName(roots))?.with_no_client_auth()));
    }
    // The system's own verifier knows roots that it has not stored yet. It refuses to start with a broken extra one.
    let usable = roots.in_files().into_iter().filter(|der| RootCertStore::empty().add(der.clone()).is_ok());
    Ok(builder.tls_certs_merge(usable.filter_map(|der| Certificate::from_der(&der).ok())))
}
