//! Has the client trust what Terraform would.

use reqwest::{Certificate, ClientBuilder};
use rustls::RootCertStore;
use tflatch_core::Config;

/// Sets the client's roots. Also gives the hint for a certificate that they do not vouch for.
pub fn trust(builder: ClientBuilder, config: &Config) -> (ClientBuilder, String) {
    let mut hint = "If a proxy inspects TLS here, set SSL_CERT_FILE to a PEM file with its authority.".to_owned();
    let Some(found) = tflatch_roots::from_variables(&config.env, &config.dir) else { return (builder, hint) };
    if let Some(name) = found.useless_file {
        hint = format!("SSL_CERT_FILE names {name}, which cannot be read or holds no PEM certificate.");
    }
    let roots = found
        .certificates
        .into_iter()
        .filter(|der| RootCertStore::empty().add(der.clone()).is_ok())
        .filter_map(|der| Certificate::from_der(&der).ok());
    (if tflatch_roots::ARE_FILES { builder.tls_certs_only(roots) } else { builder.tls_certs_merge(roots) }, hint)
}
