//! What a log says about one lock error.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

/// One lock error. A value that the text does not give is null, and none holds a secret or a control character.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct LockError {
    pub kind: Kind,
    pub backend: Option<Backend>,
    /// From the Lock Info block, as printed, like the five fields after it. See `describes`.
    pub id: Option<String>,
    /// Without its query string.
    pub path: Option<String>,
    pub operation: Option<String>,
    pub who: Option<String>,
    pub version: Option<String>,
    #[schemars(with = "Option<String>")]
    pub created: Option<Timestamp>,
    /// Whose details the Lock Info block gives.
    pub describes: Option<Describes>,
    /// The ID of the lock that is in the way, from the message if the block does not give it.
    pub holder_id: Option<String>,
    pub workspace: Option<String>,
    /// Where the state or its lock is kept, as far as the text says.
    pub state: Option<String>,
    pub reason: Reason,
    /// What the backend said, on one line.
    pub cause: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "LockErrorKind")]
pub enum Kind {
    /// Another run had the lock.
    Held,
    /// Taking the lock failed for some other reason.
    NotALock,
    /// A run, or `force-unlock`, could not release the lock.
    ReleaseFailed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "LoggedBackend")]
pub enum Backend {
    Pg,
    Azurerm,
    S3,
    Gcs,
    Kubernetes,
    Consul,
    Http,
    Local,
    /// HCP Terraform or Terraform Enterprise.
    Remote,
    Oss,
    Cos,
    Oci,
}

impl Backend {
    /// As in a `backend` block.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pg => "pg",
            Self::Azurerm => "azurerm",
            Self::S3 => "s3",
            Self::Gcs => "gcs",
            Self::Kubernetes => "kubernetes",
            Self::Consul => "consul",
            Self::Http => "http",
            Self::Local => "local",
            Self::Remote => "remote",
            Self::Oss => "oss",
            Self::Cos => "cos",
            Self::Oci => "oci",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Describes {
    Holder,
    /// The run that was refused.
    Requester,
}

/// The real cause, whatever the heading says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "LockErrorReason")]
pub enum Reason {
    /// The backend reported a conflict.
    Conflict,
    /// PostgreSQL's lock for creating a workspace is held.
    CreationLock,
    /// The credentials are missing, wrong or expired.
    Credentials,
    /// The credentials lack a permission.
    Denied,
    /// The lock table, bucket, container or workspace does not exist.
    Missing,
    /// The lock table's key is not `LockID`.
    TableSchema,
    /// OpenTofu could not decrypt the state.
    Decryption,
    /// The file system or server cannot lock.
    Unsupported,
    /// The server did not answer, or was failing or busy.
    Unreachable,
    /// The run was interrupted.
    Interrupted,
    /// The ID given for unlocking is not the lock's.
    WrongId,
    /// No lock record was there to release.
    NoRecord,
    /// The run lost its lock while it worked.
    Lost,
    /// The text stops before it gives the cause.
    CutShort,
    /// Something else: see `cause`.
    Other,
}
