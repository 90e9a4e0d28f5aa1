//! Trusts the servers that Terraform would.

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
    let verifier = Verifier::new(trusted(config, profiles)?, config.flag("insecure", &[])?.unwrap_or(false));
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|cause| Error::config(format!("cannot set up TLS: {cause}")))?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

/// A CA bundle replaces the system's certificates.
fn trusted(config: &Config, profiles: &Profiles) -> Result<Vec<CertificateDer<'static>>> {
    let bundle = config.text("custom_ca_bundle", &["AWS_CA_BUNDLE"]);
    if let Some(bundle) = bundle.as_deref().or_else(|| profiles.get("ca_bundle")) {
        let path = files::path(config, bundle);
        let certificates = certificates(&files::read(&path, "the CA bundle")?);
        if certificates.is_empty() {
            return Err(Error::config(format!("the CA bundle {} holds no certificate", path.display()))
                .hint("Set custom_ca_bundle or AWS_CA_BUNDLE to a PEM file."));
        }
        return Ok(certificates);
    }
    Ok(tflatch_roots::trusted(&config.env, &config.dir))
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

#[derive(Debug)]
struct Verifier {
    /// The `insecure` setting.
    insecure: bool,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(trusted: Vec<CertificateDer<'static>>, insecure: bool) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        Self { insecure, trusted, roots, algorithms: aws_lc_rs::default_provider().signature_verification_algorithms }
    }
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

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed(last_year: i32) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["minio".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(last_year, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
    }

    #[test]
    fn a_self_signed_server_must_be_trusted_in_date_and_rightly_named() {
        let (good, expired, stranger) = (self_signed(2999), self_signed(2001), self_signed(2999));
        let verifier = Verifier::new(vec![good.clone(), expired.clone()], false);
        let accepts = |leaf, name: &str| {
            verifier.verify_server_cert(leaf, &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
        };
        assert!(accepts(&good, "minio"));
        assert!(!accepts(&good, "other") && !accepts(&expired, "minio") && !accepts(&stranger, "minio"));
    }
}
