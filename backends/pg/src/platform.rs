//! All that differs between operating systems.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use tflatch_core::Env;

use crate::transport::Stream;

pub fn home(env: &Env) -> Option<PathBuf> {
    env.get("HOME").or_else(|| env.get("USERPROFILE")).map(PathBuf::from).or_else(std::env::home_dir)
}

#[cfg(unix)]
pub async fn connect_socket(path: &Path) -> io::Result<Stream> {
    Ok(Box::new(tokio::net::UnixStream::connect(path).await?))
}

#[cfg(not(unix))]
pub async fn connect_socket(_: &Path) -> io::Result<Stream> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "this system has no Unix sockets"))
}

/// Whether lib/pq would trust a password file with these permissions. Unlike libpq it allows the group's `x`.
#[cfg(unix)]
pub fn is_private(file: &Metadata) -> bool {
    std::os::unix::fs::PermissionsExt::mode(&file.permissions()) & 0o067 == 0
}

#[cfg(not(unix))]
pub fn is_private(_: &Metadata) -> bool {
    true
}
