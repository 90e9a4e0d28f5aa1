//! Has the client trust what Terraform would.

use std::sync::{Arc, OnceLock};

use reqwest::{Certificate, ClientBuilder};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tflatch_core::{Config, Error, Result};
use tflatch_roots::Roots;

/// Sets the client's roots. Also gives the hint for a certificate that they do not vouch for.
pub fn trust(builder: ClientBuilder, config: &Config) -> Result<(ClientBuilder, String)> {
    let mut hint = "If a proxy inspects TLS here, set SSL_CERT_FILE to a PEM file with its authority.".to_owned();
    let Some(roots) = tflatch_roots::in_files(&config.env, &config.dir) else { return Ok((builder, hint)) };
    if let Some(name) = &roots.useless_file {
        hint = format!("SSL_CERT_FILE names {name}, which cannot be read or holds no PEM certificate.");
    }
    if !tflatch_roots::ARE_FILES {
        let usable = roots.all().into_iter().filter(|der| !store([der.clone()]).is_empty());
        return Ok((builder.tls_certs_merge(usable.filter_map(|der| Certificate::from_der(&der).ok())), hint));
    }
    let provider = Arc::new(aws_lc_rs::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let verifier = FileFirst { in_file: store(roots.in_file.clone()), all: OnceLock::new(), roots, algorithms };
    let tls = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|cause| Error::config(format!("could not set up TLS: {cause}")))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    Ok((builder.tls_backend_preconfigured(tls), hint))
}

fn store(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    store
}

/// The usual checks, but the certificate directories are read only for a server that the file does not vouch for.
#[derive(Debug)]
struct FileFirst {
    roots: Roots,
    in_file: RootCertStore,
    all: OnceLock<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for FileFirst {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let leaf = ParsedCertificate::try_from(leaf)?;
        let by = |roots| verify_server_cert_signed_by_trust_anchor(&leaf, roots, chain, now, self.algorithms.all);
        by(&self.in_file).or_else(|_| by(self.all.get_or_init(|| store(self.roots.all()))))?;
        verify_server_name(&leaf, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
