//! What a lock error means, and what to do about it.

use schemars::JsonSchema;
use serde::Serialize;

use super::error::{Backend, Describes, Kind, LockError, Reason};
use crate::words::quote;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Advice {
    /// What happened, in a line.
    pub summary: String,
    /// What the error's text gets wrong or leaves out.
    pub notes: Vec<String>,
    /// What to do, in order. Each is a sentence or a command to paste.
    #[serde(rename = "advice")]
    pub steps: Vec<String>,
}

pub fn advise(error: &LockError) -> Advice {
    let (summary, steps) = match (error.kind, error.reason) {
        (Kind::NotALock, reason) => {
            (format!("Not a lock: {}. Unlocking will not help.", fault(reason)), vec![remedy(error).to_owned()])
        }
        (Kind::Held, Reason::CutShort) => {
            let more = "Paste the whole error: its heading also covers faults that are no lock.".to_owned();
            ("Probably locked, but the text is cut short.".to_owned(), [vec![more], clear(error)].concat())
        }
        (Kind::Held, Reason::CreationLock) => {
            ("Locked: a run that was creating a workspace had the lock.".to_owned(), clear(error))
        }
        (Kind::Held, _) => ("Locked: another run had the lock.".to_owned(), clear(error)),
        (Kind::ReleaseFailed, reason) => (format!("The lock was not released: {}.", fault(reason)), recover(error)),
    };
    Advice { summary, notes: notes(error), steps }
}

fn fault(reason: Reason) -> &'static str {
    match reason {
        Reason::Conflict | Reason::CreationLock => "another run has it",
        Reason::Credentials => "the credentials are missing, wrong or expired",
        Reason::Denied => "a permission is missing",
        Reason::Missing => "the place that keeps the lock was not found",
        Reason::TableSchema => "the lock table has the wrong key",
        Reason::Decryption => "OpenTofu could not decrypt the state",
        Reason::Unsupported => "locking does not work where the state is kept",
        Reason::Unreachable => "the backend was out of reach or too busy",
        Reason::Interrupted => "the run was interrupted",
        Reason::WrongId => "the ID given is not that lock's",
        Reason::NoRecord => "there was no record of it",
        Reason::Lost => "the run had already lost it",
        Reason::CutShort => "the text stops before the cause",
        Reason::Other => "the backend reported a fault",
    }
}

fn notes(error: &LockError) -> Vec<String> {
    let held = error.kind == Kind::Held;
    let pg = error.backend == Some(Backend::Pg);
    let no_block = error.id.is_none() && error.who.is_none() && error.reason != Reason::CutShort;
    let notes = [
        (
            error.describes == Some(Describes::Requester),
            "The Lock Info describes the refused run, not the holder. Its ID belongs to no lock.",
        ),
        (
            error.describes.is_none() && error.id.is_some(),
            "The text does not show whose Lock Info this is: on pg and HCP Terraform it is the refused run's.",
        ),
        (
            pg && error.kind != Kind::NotALock,
            "On pg, `force-unlock` prints success and does nothing. The lock lasts as long as the holder's session.",
        ),
        (
            error.reason == Reason::CreationLock,
            "That run may belong to any state in the database: a first apply can block them all.",
        ),
        (
            error.backend == Some(Backend::Local) && error.kind != Kind::NotALock,
            "A local lock ends with its process. Neither `force-unlock` nor deleting the .lock.info file frees it.",
        ),
        (
            error.backend == Some(Backend::Azurerm) && no_block && (held || error.reason == Reason::NoRecord),
            "The blob has no lock record, so `force-unlock` cannot clear a lease on it. A request ID is not a lock ID.",
        ),
        (
            held && no_block && matches!(error.backend, Some(Backend::S3 | Backend::Gcs)),
            "No holder is shown. The lock may have been released just then, so running again may be enough.",
        ),
        (
            error.kind == Kind::NotALock && error.describes == Some(Describes::Holder),
            "The Lock Info shows that a run also had the lock at the time.",
        ),
        (
            error.kind == Kind::ReleaseFailed
                && matches!(error.reason, Reason::Credentials | Reason::Unreachable | Reason::Lost),
            "An apply may also have failed to save the state. If it left errored.tfstate, keep that file, and do not \
             apply again before `terraform state push errored.tfstate`.",
        ),
        (
            error.reason == Reason::Lost,
            "Another run may have written the state meanwhile. Check it with `terraform plan`.",
        ),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned()).collect()
}

/// The steps after a release that failed.
fn recover(error: &LockError) -> Vec<String> {
    let first = match error.reason {
        Reason::Credentials | Reason::Denied | Reason::Missing | Reason::Unreachable => Some(remedy(error)),
        Reason::WrongId => Some("The lock may be a newer run's. Do not just try again with its ID."),
        Reason::NoRecord | Reason::Lost => Some("The lock may be gone already. Go on only if the next run is refused."),
        _ => None,
    };
    first.map(str::to_owned).into_iter().chain(clear(error)).collect()
}

/// How to find the holder and, once it is finished, clear its lock.
fn clear(error: &LockError) -> Vec<String> {
    let workspace = error.workspace.as_deref().map(|name| option("-w", "--workspace", name)).unwrap_or_default();
    let id = error.holder_id.as_deref();
    let native = |check: &str| {
        let unlock = id
            .map(|id| format!("terraform force-unlock {}{}", if id.starts_with('-') { "-- " } else { "" }, quote(id)));
        let then = match unlock {
            Some(_) => "Only if it is over, run this in the configuration's directory (or the same with `tofu`):",
            None => "This text does not give the lock's ID. Run `terraform plan` again to see if it is still locked.",
        };
        [check.to_owned(), then.to_owned()].into_iter().chain(unlock).collect()
    };
    match error.backend {
        Some(Backend::Local) => vec![
            "On that machine, in the configuration's directory, find the process. Wait for it, or stop it:".to_owned(),
            format!("tflatch inspect{workspace}"),
        ],
        Some(Backend::Pg | Backend::Azurerm | Backend::S3) | None => {
            let id = id.map(|id| option("--lock-id", "--lock-id", id)).unwrap_or_default();
            let mut steps = vec![
                "In the configuration's directory, find the holder. `unlock` refuses unless it is finished:".to_owned(),
                format!("tflatch inspect{workspace}"),
                format!("tflatch unlock{workspace}{id}"),
            ];
            if let Some(target) = address(error) {
                steps.extend(["Or, with no checkout:".to_owned(), format!("tflatch inspect {target}")]);
            }
            steps
        }
        Some(Backend::Remote) => {
            native("The workspace's page in HCP Terraform shows the run or person that locked it.")
        }
        Some(Backend::Kubernetes) => {
            native("Check on the holder's pod or job. `kubectl get leases -A` shows the lock.")
        }
        Some(Backend::Consul) => {
            native("Check on the holder. Consul drops the lock itself soon after the holder dies.")
        }
        Some(Backend::Http) => native("Check on the holder. The server may name it, as GitLab's list of states does."),
        Some(Backend::Gcs | Backend::Oss | Backend::Cos | Backend::Oci) => {
            native("Check on the holder's run. The lock stays in the bucket until it is released.")
        }
    }
}

fn option(usual: &str, long: &str, value: &str) -> String {
    if value.starts_with('-') { format!(" {long}={}", quote(value)) } else { format!(" {usual} {}", quote(value)) }
}

/// A target for the state, if the text gives all of it. It never has a host from the log, which may be anybody's.
fn address(error: &LockError) -> Option<String> {
    let state = error.state.as_deref()?;
    if error.backend? == Backend::S3 {
        let lock_file = error.cause.as_deref()?.contains("operation error S3") && state.starts_with("s3://");
        return lock_file.then(|| format!("{} -c use_lockfile=true", quote(state)));
    }
    let (account, blob) = state.strip_prefix("https://")?.split_once(".blob.core.windows.net/")?;
    let plain = account.chars().all(|c| c.is_ascii_alphanumeric()) && !blob.contains('%');
    plain.then(|| quote(&format!("azurerm://{account}/{blob}")).into_owned())
}

/// What mends a fault that is not a lock.
fn remedy(error: &LockError) -> &'static str {
    use Backend::*;
    match (error.reason, error.backend) {
        (Reason::Denied, Some(Azurerm)) => {
            "Give the identity the Storage Blob Data Contributor role on the container, and check that the \
             account's firewall lets it in."
        }
        (Reason::Denied, Some(S3)) => {
            "Allow dynamodb:GetItem, PutItem and DeleteItem on the lock table, or s3:GetObject, PutObject and \
             DeleteObject on the .tflock key. A plan needs them too."
        }
        (Reason::Denied, Some(Gcs)) => {
            "Give the identity roles/storage.objectAdmin on the bucket. A plan needs it too."
        }
        (Reason::Denied, Some(Kubernetes)) => {
            "Allow get, create and update on leases in coordination.k8s.io, in the state's namespace."
        }
        (Reason::Denied, Some(Consul)) => "Give the token write access to the state's key and to sessions.",
        (Reason::Denied, Some(Pg)) => "Grant the role USAGE on the schema, and access to the states table.",
        (Reason::Denied, Some(Local)) => "Make the state file and its directory writable by this user.",
        (Reason::Denied, Some(Http)) => "Use credentials that may write the state. On GitLab that takes a Maintainer.",
        (Reason::Denied, _) => "Give the identity permission to write the state and its lock. A plan needs it too.",
        (Reason::Credentials, Some(Azurerm)) => "Renew the key, SAS token or secret, or run `az login`.",
        (Reason::Credentials, Some(S3)) => "Renew the AWS credentials. Check them with `aws sts get-caller-identity`.",
        (Reason::Credentials, Some(Http)) => {
            "Set TF_HTTP_USERNAME and TF_HTTP_PASSWORD. A CI job's token that `init` or a plan saved has expired."
        }
        (Reason::Credentials, Some(Remote)) => "Run `terraform login`, with a token that may lock the workspace.",
        (Reason::Credentials, _) => "Renew the backend's credentials.",
        (Reason::Missing, Some(S3)) => {
            "Check `dynamodb_table` or `bucket`, the region and the account. If the table does not exist, create \
             it with the string partition key LockID."
        }
        (Reason::Missing, Some(Remote)) => "Check the workspace's name, and that the token may lock it.",
        (Reason::Missing, _) => "Check the names and addresses in the backend's settings, and create what is missing.",
        (Reason::TableSchema, _) => "Create the table again with one key: the string partition key LockID.",
        (Reason::Decryption, _) => {
            "Give the passphrase or key that the state was written with, in the `encryption` block or TF_ENCRYPTION."
        }
        (Reason::Unsupported, Some(S3)) => "Use a server that supports conditional writes, or a `dynamodb_table`.",
        (Reason::Unsupported, _) => {
            "Move the directory from the network share or mounted folder to a local disk, or use a remote backend."
        }
        (Reason::Unreachable, _) => "Check that the backend is up, and the network, proxy and certificates on the way.",
        (Reason::Interrupted, _) => "Run the command again.",
        (_, Some(Http)) => "Check `lock_address` and `lock_method`. The server must answer a lock request with 200.",
        (_, Some(Consul)) => "Check that the Consul agent is healthy and can create sessions.",
        _ => "Mend what the backend's message names, then run the command again.",
    }
}
