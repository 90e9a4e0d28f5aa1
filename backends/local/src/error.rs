use std::io;
use std::path::Path;

use tflatch_core::{Error, ErrorKind};

pub fn unreadable(path: &Path, cause: &io::Error) -> Error {
    let message = format!("cannot examine {}: {cause}", path.display());
    match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            Error::new(ErrorKind::Denied, message).hint("Run tflatch as the user who runs Terraform there.")
        }
        _ => Error::new(ErrorKind::Io, message).hint("Check the backend's `path` and `workspace_dir` settings."),
    }
}

/// Turns "not found", and no other failure, into `None`.
pub fn if_present<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(unreadable(path, &cause)),
    }
}
