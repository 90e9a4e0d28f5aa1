//! Trusted certificates as Go finds them: SSL_CERT_FILE replaces the system's bundle and SSL_CERT_DIR its
//! directories, and each leaves the other in force. rustls alone would drop both.

use std::path::PathBuf;

use reqwest::{Certificate, ClientBuilder};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls_native_certs::load_certs_from_paths;
use tflatch_core::Config;

const BUNDLES: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/pki/tls/cacert.pem",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const DIRECTORIES: [&str; 2] = ["/etc/ssl/certs", "/etc/pki/tls/certs"];

/// macOS and Windows keep their roots elsewhere, and the variables only add to them.
const ROOTS_ARE_FILES: bool = cfg!(not(any(windows, target_vendor = "apple")));

/// Sets the client's roots. Also gives the hint for a certificate that they do not vouch for.
pub fn trust(builder: ClientBuilder, config: &Config) -> (ClientBuilder, String) {
    let mut hint = "If a proxy inspects TLS here, set SSL_CERT_FILE to a PEM file with its authority.".to_owned();
    let (named_file, named_directories) = (config.env.get("SSL_CERT_FILE"), config.env.get("SSL_CERT_DIR"));
    if named_file.is_none() && named_directories.is_none() {
        return (builder, hint);
    }
    let file = match named_file {
        Some(file) => Some(config.dir.join(file)),
        None => BUNDLES.iter().map(PathBuf::from).find(|bundle| ROOTS_ARE_FILES && bundle.exists()),
    };
    let directories: Vec<_> = match named_directories {
        Some(list) => std::env::split_paths(list).map(|directory| config.dir.join(directory)).collect(),
        None => DIRECTORIES.iter().filter(|_| ROOTS_ARE_FILES).map(PathBuf::from).collect(),
    };

    let bytes = file.and_then(|file| std::fs::read(file).ok()).unwrap_or_default();
    let pem = encoding_rs::UTF_8.decode(&bytes).0;
    let mut found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    if let Some(name) = named_file.filter(|_| found.is_empty()) {
        hint = format!("SSL_CERT_FILE names {name}, which cannot be read or holds no PEM certificate.");
    }
    found.extend(directories.iter().flat_map(|directory| load_certs_from_paths(None, Some(directory)).certs));
    let roots = found
        .into_iter()
        .filter(|der| RootCertStore::empty().add(der.clone()).is_ok())
        .filter_map(|der| Certificate::from_der(&der).ok());
    (if ROOTS_ARE_FILES { builder.tls_certs_only(roots) } else { builder.tls_certs_merge(roots) }, hint)
}
