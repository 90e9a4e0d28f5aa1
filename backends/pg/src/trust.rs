//! Checks the server's certificate.
//!
//! Go accepts two kinds that rustls refuses and that PostgreSQL's manual has long taught people to make: X.509 v1,
//! and a self-signed authority used as the server's own. Those are checked here. All else is left to rustls.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc5280::{ANY_EXTENDED_KEY_USAGE, ID_KP_SERVER_AUTH};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, NameConstraints};
use x509_cert::{Certificate, Version};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    Nothing,
    Chain,
    ChainAndName,
}

#[derive(Debug)]
pub struct Verifier {
    check: Check,
    roots: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(check: Check, roots: Vec<CertificateDer<'static>>, provider: &CryptoProvider) -> Self {
        Self { check, roots, algorithms: provider.signature_verification_algorithms }
    }

    fn verify_chain(&self, leaf: &CertificateDer, rest: &[CertificateDer], now: UnixTime) -> Result<(), Error> {
        let is_root = self.roots.contains(leaf);
        match Certificate::from_der(leaf) {
            Ok(certificate) if is_root => usable(&certificate, now),
            Ok(certificate) if is_v1(&certificate) || is_authority(&certificate) => {
                if !self.roots.iter().any(|root| self.issued(root, &certificate).unwrap_or(false)) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                usable(&certificate, now)
            }
            _ => {
                let mut store = RootCertStore::empty();
                store.add_parsable_certificates(self.roots.iter().cloned());
                verify_server_cert_signed_by_trust_anchor(&leaf.try_into()?, &store, rest, now, self.algorithms.all)
            }
        }
    }

    /// Whether `root` signed `leaf` directly. A root with name constraints never counts: they are not checked here.
    fn issued(&self, root: &CertificateDer, leaf: &Certificate) -> x509_cert::der::Result<bool> {
        let root = Certificate::from_der(root)?;
        let (issuer, signed) = (root.tbs_certificate(), leaf.tbs_certificate());
        let key = issuer.subject_public_key_info().to_der()?.into();
        Ok(issuer.subject() == signed.issuer()
            && (is_v1(&root) || is_authority(&root))
            && issuer.get_extension::<NameConstraints>()?.is_none()
            && signs(&key, self.algorithms.all, &signed.to_der()?, leaf.signature().raw_bytes()))
    }
}

fn is_v1(certificate: &Certificate) -> bool {
    certificate.tbs_certificate().version() == Version::V1
}

fn is_authority(certificate: &Certificate) -> bool {
    matches!(certificate.tbs_certificate().get_extension::<BasicConstraints>(), Ok(Some((_, basic))) if basic.ca)
}

/// In date, and allowed to serve.
fn usable(certificate: &Certificate, now: UnixTime) -> Result<(), Error> {
    let signed = certificate.tbs_certificate();
    let usage = signed.get_extension::<ExtendedKeyUsage>().map_err(|_| CertificateError::BadEncoding)?;
    let may_serve = |usage: ExtendedKeyUsage| {
        usage.0.iter().any(|purpose| [ID_KP_SERVER_AUTH, ANY_EXTENDED_KEY_USAGE].contains(purpose))
    };
    if now.as_secs() < signed.validity().not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet.into())
    } else if now.as_secs() > signed.validity().not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired.into())
    } else if usage.is_some_and(|(_, usage)| !may_serve(usage)) {
        Err(CertificateError::InvalidPurpose.into())
    } else {
        Ok(())
    }
}

fn public_key(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    ParsedCertificate::try_from(certificate).map(|parsed| parsed.subject_public_key_info()).or_else(|refusal| {
        let key =
            Certificate::from_der(certificate).and_then(|c| c.tbs_certificate().subject_public_key_info().to_der());
        key.map(Into::into).map_err(|_| refusal)
    })
}

fn signs(
    key: &SubjectPublicKeyInfoDer,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    webpki::RawPublicKeyEntity::try_from(key).is_ok_and(|key| {
        algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
    })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.check != Check::Nothing {
            self.verify_chain(leaf, intermediates, now)?;
        }
        if self.check == Check::ChainAndName {
            // A v1 certificate has no alternative names, and neither Go nor rustls looks at the common name.
            let parsed = ParsedCertificate::try_from(leaf).map_err(|_| CertificateError::NotValidForName)?;
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let mut fitting = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        if fitting.any(|(_, algorithms)| signs(&key, algorithms, message, signed.signature())) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
