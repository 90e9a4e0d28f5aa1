use schemars::JsonSchema;
use serde::Serialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller has to do about a failure, whichever vendor caused it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The command line is wrong.
    Usage,
    /// A setting, address or input file is missing or malformed.
    Config,
    /// The backend, or this use of it, is not one that tflatch handles.
    Unsupported,
    /// No credentials were found, or the server did not accept them.
    Credentials,
    /// The credentials are good but lack a privilege.
    Denied,
    /// No answer: network, proxy, TLS or a timeout.
    Unreachable,
    /// The state, or the table, container or bucket that would hold it, does not exist.
    NoSuchState,
    /// The configuration takes no locks.
    LockingDisabled,
    /// The server cannot see the locks, as on a standby.
    Unreliable,
    /// The server answered with a failure, or with something unexpected.
    Backend,
    /// A local file or stream could not be read or written.
    Io,
}

/// A failure with its cause and next steps. Both are shown to the user, so neither may hold a secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hints: Vec<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hints: Vec::new() }
    }

    pub fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }
}

/// Sorts `names` for a hint, the most like `wanted` first.
pub fn nearest_first(names: &mut [String], wanted: &str) {
    let wanted = wanted.to_lowercase();
    names.sort_by_cached_key(|name| (strsim::damerau_levenshtein(&name.to_lowercase(), &wanted), name.clone()));
}
