//! Trusted certificates as Go finds them: `SSL_CERT_FILE` replaces the system's bundle and `SSL_CERT_DIR` its
//! directories, and each leaves the other in force. rustls alone would drop both.

use std::path::{Path, PathBuf};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use tflatch_core::Env;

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

#[derive(Debug)]
pub struct Roots {
    pub in_file: Vec<CertificateDer<'static>>,
    /// `SSL_CERT_FILE`, if it gave no certificate. As in Go, that is no error until a server needs it.
    pub useless_file: Option<String>,
    directories: Vec<PathBuf>,
}

impl Roots {
    /// With the directories, which are hundreds of files and slow to read.
    pub fn all(&self) -> Vec<CertificateDer<'static>> {
        let in_directories = self.directories.iter().flat_map(|path| load_certs_from_paths(None, Some(path)).certs);
        self.in_file.iter().cloned().chain(in_directories).collect()
    }
}

/// The roots in force, with relative paths starting from `dir`.
pub fn trusted(env: &Env, dir: &Path) -> Vec<CertificateDer<'static>> {
    in_files(env, dir).map_or_else(|| load_native_certs().certs, |roots| roots.all())
}

/// `None` if there are only the system's own, and it does not keep them in files.
pub fn in_files(env: &Env, dir: &Path) -> Option<Roots> {
    let (named_file, named_directories) = (env.get("SSL_CERT_FILE"), env.get("SSL_CERT_DIR"));
    if !ARE_FILES {
        named_file.or(named_directories)?;
    }
    let file = match named_file {
        Some(file) => Some(dir.join(file)),
        None => BUNDLES.iter().map(PathBuf::from).find(|bundle| ARE_FILES && bundle.exists()),
    };
    let directories: Vec<_> = match named_directories {
        Some(list) => std::env::split_paths(list).map(|directory| dir.join(directory)).collect(),
        None => DIRECTORIES.iter().filter(|_| ARE_FILES).map(PathBuf::from).collect(),
    };

    let bytes = file.and_then(|file| std::fs::read(file).ok()).unwrap_or_default();
    let pem = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    let in_file: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    Some(Roots { useless_file: named_file.filter(|_| in_file.is_empty()).map(str::to_owned), in_file, directories })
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

        let found = trusted(&env("file/ca.pem"), dir.path());
        assert_eq!(found.iter().map(|der| der.to_vec()).collect::<Vec<_>>(), [&b"file"[..], b"a", b"b"]);
        let roots = in_files(&env("missing.pem"), dir.path()).unwrap();
        assert_eq!((roots.all().len(), roots.useless_file.as_deref()), (2, Some("missing.pem")));
    }
}
