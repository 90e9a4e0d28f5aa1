//! Checks the server's certificate.
//!
//! Go accepts two kinds that rustls refuses and that people make for their own PostgreSQL or MinIO: X.509 v1,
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

use crate::Roots;

#[derive(Debug)]
pub enum Check {
    Nothing,
    Chain(Roots),
    ChainAndName(Roots),
}

#[derive(Debug)]
pub struct Verifier {
    check: Check,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(check: Check, provider: &CryptoProvider) -> Self {
        Self { check, algorithms: provider.signature_verification_algorithms }
    }

    fn verify_chain(
        &self,
        leaf: &CertificateDer,
        rest: &[CertificateDer],
        roots: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        match Certificate::from_der(leaf) {
            Ok(certificate) if roots.contains(leaf) => usable(&certificate, now),
            Ok(certificate) if is_v1(&certificate) || is_authority(&certificate) => {
                if !roots.iter().any(|root| self.issued(root, &certificate).unwrap_or(false)) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                usable(&certificate, now)
            }
            _ => {
                let mut store = RootCertStore::empty();
                store.add_parsable_certificates(roots.iter().cloned());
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
        if let Check::Chain(roots) | Check::ChainAndName(roots) = &self.check {
            roots.vouch(|roots| self.verify_chain(leaf, intermediates, roots, now))?;
        }
        if let Check::ChainAndName(_) = self.check {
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

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
    use rustls::crypto::aws_lc_rs::default_provider;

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
        let verifier =
            Verifier::new(Check::ChainAndName(Roots::only(vec![good.clone(), expired.clone()])), &default_provider());
        let accepts = |leaf, name: &str| {
            verifier.verify_server_cert(leaf, &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
        };
        assert!(accepts(&good, "minio"));
        assert!(!accepts(&good, "other") && !accepts(&expired, "minio") && !accepts(&stranger, "minio"));
    }
}
