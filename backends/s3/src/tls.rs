//! Trusts the servers that Terraform would.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tflatch_core::{Config, Error, Result};

use crate::files;
use crate::profiles::Profiles;

pub fn client_config(config: &Config, profiles: &Profiles) -> Result<ClientConfig> {
    let provider = aws_lc_rs::default_provider();
    let trusted = trusted(config, profiles)?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let insecure = config.flag("insecure", &[])?.unwrap_or(false);
    let verifier = Verifier { insecure, trusted, roots, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(|cause| Error::config(format!("cannot set up TLS: {cause}")))?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

/// A CA bundle replaces the system's certificates. `SSL_CERT_FILE` replaces only its file of them, not its directory.
fn trusted(config: &Config, profiles: &Profiles) -> Result<Vec<CertificateDer<'static>>> {
    let bundle = config.text("custom_ca_bundle", &["AWS_CA_BUNDLE"]);
    if let Some(bundle) = bundle.as_deref().or_else(|| profiles.get("ca_bundle")) {
        let path = files::path(config, bundle);
        let pem = files::read(&path, "the CA bundle")?;
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
        if certificates.is_empty() {
            return Err(Error::config(format!("the CA bundle {} holds no certificate", path.display()))
                .hint("Set custom_ca_bundle or AWS_CA_BUNDLE to a PEM file."));
        }
        return Ok(certificates);
    }
    Ok(match config.env.get("SSL_CERT_FILE") {
        Some(file) => {
            let dir = Path::new(config.env.get("SSL_CERT_DIR").unwrap_or("/etc/ssl/certs"));
            rustls_native_certs::load_certs_from_paths(Some(Path::new(file)), Some(dir)).certs
        }
        None => rustls_native_certs::load_native_certs().certs,
    })
}

#[derive(Debug)]
struct Verifier {
    /// The `insecure` setting.
    insecure: bool,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.insecure {
            let parsed = ParsedCertificate::try_from(leaf)?;
            match verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            ) {
                // A self-signed certificate is usually marked as a CA, which rustls refuses in a server, once it
                // has checked the dates. Go accepts one that is itself trusted.
                Err(rustls::Error::InvalidCertificate(CertificateError::Other(_))) if self.trusted.contains(leaf) => {}
                other => other?,
            }
            verify_server_name(&parsed, name)?;
        }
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
