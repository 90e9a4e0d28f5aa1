//! Trusted certificates as Go finds them: `SSL_CERT_FILE` replaces the system's bundle and `SSL_CERT_DIR` its
//! directories, and each leaves the other in force. rustls alone would drop both.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use tflatch_core::{Env, decode};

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
pub const ARE_FILES: bool = cfg!(not(any(windows, target_vendor = "apple")));

#[derive(Debug, Default)]
pub struct Roots {
    bundle: Vec<CertificateDer<'static>>,
    directories: Vec<PathBuf>,
    with_system_store: bool,
    /// `SSL_CERT_FILE`, if it gave no certificate. As in Go, that is no error until a server needs it.
    useless_file: Option<String>,
    all: OnceLock<Vec<CertificateDer<'static>>>,
}

impl Roots {
    /// The roots in force, with relative paths starting from `dir`.
    pub fn of(env: &Env, dir: &Path) -> Self {
        let named_file = env.get("SSL_CERT_FILE");
        let file = match named_file {
            Some(file) => Some(dir.join(file)),
            None => BUNDLES.iter().map(PathBuf::from).find(|bundle| ARE_FILES && bundle.exists()),
        };
        let directories = match env.get("SSL_CERT_DIR") {
            Some(list) => std::env::split_paths(list).map(|directory| dir.join(directory)).collect(),
            None => DIRECTORIES.iter().filter(|_| ARE_FILES).map(PathBuf::from).collect(),
        };
        let bundle = certificates(&decode(&file.and_then(|file| std::fs::read(file).ok()).unwrap_or_default()));
        let useless_file = named_file.filter(|_| bundle.is_empty()).map(str::to_owned);
        Self { bundle, directories, with_system_store: !ARE_FILES, useless_file, all: OnceLock::new() }
    }

    /// These, in place of the system's.
    pub fn only(bundle: Vec<CertificateDer<'static>>) -> Self {
        Self { bundle, ..Self::default() }
    }

    /// What to say of a certificate that they do not vouch for.
    pub fn hint(&self) -> String {
        match &self.useless_file {
            Some(name) => format!("SSL_CERT_FILE names {name}, which cannot be read or holds no PEM certificate."),
            None => "If a proxy inspects TLS here, set SSL_CERT_FILE to a PEM file with its authority.".to_owned(),
        }
    }

    /// Tries the bundle alone first, since the rest is hundreds of files and slow to read.
    pub(crate) fn vouch<E>(&self, verify: impl Fn(&[CertificateDer<'static>]) -> Result<(), E>) -> Result<(), E> {
        let all = || {
            let stored = self.with_system_store.then(load_native_certs).into_iter().flat_map(|found| found.certs);
            self.in_files().into_iter().chain(stored).collect()
        };
        verify(&self.bundle).or_else(|_| verify(self.all.get_or_init(all)))
    }

    pub(crate) fn in_files(&self) -> Vec<CertificateDer<'static>> {
        let in_directories = self.directories.iter().flat_map(|path| load_certs_from_paths(None, Some(path)).certs);
        self.bundle.iter().cloned().chain(in_directories).collect()
    }
}

/// Whatever else is in `pem` is passed over.
pub fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    #[test]
    fn the_file_and_each_directory_count_from_the_terraform_directory() {
        let dir = tempfile::tempdir().unwrap();
        for name in ["file", "a", "b"] {
            let pem =
                format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(name));
            std::fs::create_dir(dir.path().join(name)).unwrap();
            std::fs::write(dir.path().join(name).join("ca.pem"), pem).unwrap();
        }
        let directories = std::env::join_paths(["a", "b"]).unwrap().into_string().unwrap();
        let env = |file| Env::from_iter([("SSL_CERT_FILE", file), ("SSL_CERT_DIR", directories.as_str())]);

        let found = Roots::of(&env("file/ca.pem"), dir.path()).in_files();
        assert_eq!(found.iter().map(|der| der.to_vec()).collect::<Vec<_>>(), [&b"file"[..], b"a", b"b"]);
        let roots = Roots::of(&env("missing.pem"), dir.path());
        assert_eq!((roots.in_files().len(), roots.useless_file.as_deref()), (2, Some("missing.pem")));
    }
}
