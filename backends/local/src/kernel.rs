//! Asks the operating system whether a file is locked. All that differs between platforms is here.

use std::fs::File;
use std::io;

pub enum Probe {
    Free,
    Held { pid: Option<u32> },
}

/// `F_GETLK` tests for the write lock that Terraform would ask for, without taking it.
#[cfg(unix)]
pub fn probe(file: &File) -> io::Result<Probe> {
    use rustix::process::{FlockType, fcntl_getlk};

    Ok(match fcntl_getlk(file, &FlockType::WriteLock.into())? {
        None => Probe::Free,
        Some(lock) => Probe::Held { pid: lock.pid.and_then(|pid| u32::try_from(pid.as_raw_nonzero().get()).ok()) },
    })
}

/// `LockFileEx` can be neither queried nor asked for its owner, so this holds a shared lock for an instant.
#[cfg(not(unix))]
pub fn probe(file: &File) -> io::Result<Probe> {
    use std::fs::TryLockError;

    match file.try_lock_shared() {
        Ok(()) => {
            // Closing the file frees it too, only less promptly.
            let _ = file.unlock();
            Ok(Probe::Free)
        }
        Err(TryLockError::WouldBlock) => Ok(Probe::Held { pid: None }),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}
