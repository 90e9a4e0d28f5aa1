//! From looks at a blob to a lock. Only the lease blocks anyone. The record is believed once the server has
//! accepted its ID as the lease's.

use std::time::Duration;

use tflatch_core::{Error, ErrorKind, Holding, Lock, Reading, Record, Release, Result, State};
use tokio::time::{Instant, sleep_until};

use crate::blob::{Blob, Lease};
use crate::client::Client;
use crate::place::Place;

/// The name of the blob's ETag in a lock's handle.
pub const ETAG: &str = "etag";

/// How long a lease must go without a record of its own before we say so. A healthy run is like that for two
/// requests as it locks, and for one as it unlocks.
const SETTLE: Duration = Duration::from_secs(1);

/// How many looks a blob gets if it is different at each.
const LOOKS: usize = 5;

pub async fn read(client: &Client, place: &Place, state: &State) -> Result<Reading> {
    match client.head(place, None).await? {
        Some(blob) => judge(client, place, state, blob, Instant::now()).await,
        None => Ok(Reading::default()),
    }
}

/// Makes a reading of `blob`, which was `seen` a moment ago, looking again where one look proves nothing.
pub async fn judge(
    client: &Client,
    place: &Place,
    state: &State,
    mut blob: Blob,
    mut seen: Instant,
) -> Result<Reading> {
    if !blob.can_be_state {
        return Err(Error::new(
            ErrorKind::NoSuchState,
            format!("{} is a directory, disk or log, not a state", state.address),
        )
        .hint("A state is a block blob. Check the setting `key`."));
    }
    let locked = |lock| Ok(Reading { exists: true, locks: vec![lock], ..Reading::default() });
    for look in 1..=LOOKS {
        if !blob.lease.blocks() {
            return Ok(Reading { exists: true, warnings: Vec::from_iter(leftover(&blob)), ..Reading::default() });
        }
        if let Some(claimed) = blob.record() {
            // The lock is built from the probe's own answer, where lease, record and ETag are of one instant.
            if let Some(probed) = client.head(place, Some(&claimed.id)).await?
                && let Some(record) = probed.record().filter(|record| record.id == claimed.id && probed.lease.blocks())
            {
                return locked(recorded(record, &probed, state));
            }
        }
        if look == LOOKS {
            break;
        }
        sleep_until(seen + SETTLE).await;
        let Some(again) = client.head(place, None).await? else { return Ok(Reading::default()) };
        // Nothing was written across the probe, so it failed for the lease and not for a race.
        if again.lease.blocks() && again.etag == blob.etag && again.record() == blob.record() {
            return locked(anonymous(&again, state, why_anonymous(&again)));
        }
        (blob, seen) = (again, Instant::now());
    }
    locked(anonymous(&blob, state, "The blob is leased, and it changed at every look: something is at work on it now."))
}

fn recorded(record: Record, blob: &Blob, state: &State) -> Lock {
    describe(Lock::new(record.id.clone(), Holding::Record(record), state), blob)
}

/// Azure never reveals a lease's ID. The ETag stands in: every run that takes the lock changes it.
fn anonymous(blob: &Blob, state: &State, why: &str) -> Lock {
    let id = format!("lease-{}", blob.etag.trim_start_matches("0x").to_lowercase());
    let lock =
        Lock { release: Release::Break, notes: vec![why.to_owned()], ..Lock::new(id, Holding::Anonymous, state) };
    describe(lock, blob)
}

fn why_anonymous(blob: &Blob) -> &'static str {
    if blob.record().is_some() {
        "The blob is leased, but its lock record is an earlier holder's, so Terraform's error names the wrong run \
         and force-unlock fails. A run died just as it took the lock, or someone leased the blob on purpose."
    } else if blob.has_record() {
        "The blob is leased, but its lock record is unreadable, so force-unlock fails."
    } else {
        "The blob is leased but has no lock record, so force-unlock fails. A run died just as it took or gave up \
         the lock, or someone leased the blob on purpose to keep runs out."
    }
}

fn describe(mut lock: Lock, blob: &Blob) -> Lock {
    let lease = match blob.lease {
        Lease::Finite => Some(
            "The lease has a fixed term, which Terraform's never has. It lapses within a minute unless a live \
             program renews it.",
        ),
        Lease::Breaking => Some("Someone is already breaking the lease. It ends within a minute."),
        _ => None,
    };
    let empty = blob.is_empty.then_some(
        "The blob is still empty: the lock was taken to create the state, and force-unlock fails on such a lock.",
    );
    lock.notes.extend(lease.into_iter().chain(empty).map(str::to_owned));
    Lock { last_write: blob.last_modified, handle: vec![(ETAG, blob.etag.clone())], ..lock }
}

/// What to say of a free blob that still has a record.
fn leftover(blob: &Blob) -> Option<String> {
    if !blob.has_record() {
        return None;
    }
    let whose = blob.record().and_then(|record| record.who).map(|who| format!(" by {who}")).unwrap_or_default();
    let lease = match blob.lease {
        Lease::Broken => "its lease was broken, which does not stop a run that is still going",
        Lease::Expired => "its lease has expired",
        _ => "no lease",
    };
    Some(format!(
        "The blob has a lock record left{whose}, but {lease}. The record blocks nothing; the next run replaces it."
    ))
}
