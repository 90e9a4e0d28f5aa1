//! Ending one lease and no other. Each change is conditional, and is sent once.

use std::collections::HashMap;
use std::time::Duration;

use tflatch_core::{Lock, Release, Released, Result};

use crate::blob::{Blob, RECORD};
use crate::client::Client;
use crate::place::Place;
use crate::read::ETAG;

/// The time between the two reads before a break: ample for a run that has just arrived to write its record.
const WATCH: Duration = Duration::from_secs(3);

pub async fn release(client: &Client, place: &Place, lock: &Lock) -> Result<Released> {
    let ended = match lock.release {
        Release::Exact => release_lease(client, place, lock).await?,
        Release::Break => break_lease(client, place, lock).await?,
    };
    Ok(match ended {
        // The record goes last: a crash before that leaves a harmless record, and never a lease without one.
        Some(blob) => Released::Sent { warnings: remove_record(client, place, &blob).await.into_iter().collect() },
        None => Released::Changed,
    })
}

/// The blob, if it is still leased and nothing has been written to it since `lock` was read.
async fn unchanged(client: &Client, place: &Place, lock: &Lock, lease_id: Option<&str>) -> Result<Option<Blob>> {
    let blob = client.head(place, lease_id).await?;
    Ok(blob.filter(|blob| blob.lease.blocks() && Some(blob.etag.as_str()) == lock.handle(ETAG)))
}

async fn release_lease(client: &Client, place: &Place, lock: &Lock) -> Result<Option<Blob>> {
    let Some(blob) = unchanged(client, place, lock, Some(&lock.id)).await? else { return Ok(None) };
    Ok(client.release_lease(place, &lock.id, &blob.etag).await?.then_some(blob))
}

async fn break_lease(client: &Client, place: &Place, lock: &Lock) -> Result<Option<Blob>> {
    let Some(first) = unchanged(client, place, lock, None).await? else { return Ok(None) };
    tokio::time::sleep(WATCH).await;
    let second = unchanged(client, place, lock, None).await?;
    let Some(blob) = second.filter(|second| second.lease == first.lease) else { return Ok(None) };
    Ok(client.break_lease(place, &blob.etag).await?.then_some(blob))
}

/// Writes the metadata back without the record, and gives a warning if it could not.
///
/// It is written even if there was no record. That changes the ETag, so that neither this lease's token nor a
/// second tflatch that read it can reach the next lease.
async fn remove_record(client: &Client, place: &Place, blob: &Blob) -> Option<String> {
    let others: HashMap<_, _> = blob.metadata.clone().into_iter().filter(|(name, _)| name != RECORD).collect();
    let reason = if others.values().all(|value| value.is_ascii()) {
        // An unmet condition means that the next run is already there, with a record of its own.
        client.set_metadata(place, blob, &others).await.err()?.message
    } else {
        "the blob has other metadata that might not be written back unchanged".to_owned()
    };
    blob.has_record().then(|| format!("The lease is gone but its record may remain, which blocks nothing: {reason}."))
}
