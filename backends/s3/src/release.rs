//! Releases each half of a lock on the condition that it is still as it was read.

use aws_sdk_dynamodb::types::AttributeValue;
use aws_sdk_s3::error::ProvideErrorMetadata;
use jiff::Timestamp;
use tflatch_core::{Clearance, Error, ErrorKind, Lock, Record, Released, Result};

use crate::client::Client;
use crate::object::{Answer, Object};
use crate::place::Place;
use crate::probe::{self, Method};
use crate::read::{ETAG, INFO, NO_INFO};
use crate::settings::Locking;

const TAKEN_OVER: &str = "This server was not seen to honour If-Match on DELETE, so the lock file was first taken over with \
    a conditional write.";

/// Terraform takes the file and then the item, so this goes the other way. While the file stands no run gets in, and
/// if we are killed between the two, it is a lone half with the same ID, which a rerun clears.
pub async fn release(client: &Client, place: &Place, locking: &Locking, clearance: &Clearance) -> Result<Released> {
    let lock = clearance.lock();
    let client = &client.without_retries();
    let file = Object { client, locking, bucket: &place.bucket, key: place.lock_file() };
    let takeover = || Record::releasing_json(lock.first_id(), clearance.actor(), Timestamp::now());
    // Settled first, so that a refusal leaves both halves as they were.
    let plan = match lock.handle(ETAG) {
        Some(etag) => Some((etag, probe::method(&file, &takeover()).await?)),
        None => None,
    };

    let item_gone = delete_item(client, place, locking, lock).await?;
    let (file_gone, warning) = match plan {
        None => (false, None),
        Some((etag, Method::Delete)) => (delete_file(&file, etag).await?, None),
        Some((etag, Method::TakeOver)) => (take_over_and_delete(&file, etag, &takeover()).await?, Some(TAKEN_OVER)),
    };
    let warnings = Vec::from_iter(warning.filter(|_| file_gone).map(str::to_owned));
    Ok(if item_gone || file_gone { Released::Sent { warnings } } else { Released::Changed })
}

/// Whether the item was this lock's, and is now gone.
async fn delete_item(client: &Client, place: &Place, locking: &Locking, lock: &Lock) -> Result<bool> {
    let (condition, value) = match (lock.handle(INFO), lock.handle(NO_INFO)) {
        (Some(info), _) => ("Info = :value", info),
        (None, Some(_)) => ("attribute_exists(LockID) AND NOT attribute_type(Info, :value)", "S"),
        (None, None) => return Ok(false),
    };
    let Some(table) = &locking.table else { return Ok(false) };
    let request = client
        .dynamodb
        .delete_item()
        .table_name(table)
        .key("LockID", AttributeValue::S(place.lock_id()))
        .condition_expression(condition)
        .expression_attribute_values(":value", AttributeValue::S(value.to_owned()));
    match request.send().await {
        Ok(_) => Ok(true),
        Err(failure) if failure.code() == Some("ConditionalCheckFailedException") => Ok(false),
        Err(failure) => Err(client.table_call("delete the lock from", table, "dynamodb:DeleteItem").failed(&failure)),
    }
}

async fn delete_file(file: &Object<'_>, etag: &str) -> Result<bool> {
    match file.delete(Some(etag)).await? {
        Answer::Done(()) => Ok(true),
        Answer::Mismatch | Answer::Missing => Ok(false),
        Answer::Unsupported => Err(not_implemented()),
    }
}

/// The write replaces the old lock and no other. From then on the file is ours: Terraform cannot lock past it, and
/// another tflatch sees a live holder, so the DELETE that follows needs no condition.
async fn take_over_and_delete(file: &Object<'_>, etag: &str, record: &str) -> Result<bool> {
    let ours = match file.put(record, Some(etag)).await? {
        Answer::Done(ours) => ours,
        Answer::Mismatch | Answer::Missing => return Ok(false),
        Answer::Unsupported => return Err(not_implemented()),
    };
    let delete = async {
        // Still sent, for a server that could not be probed and does honour it.
        if let Answer::Unsupported = file.delete(ours.as_deref()).await? {
            file.delete(None).await?;
        }
        Ok(true)
    };
    delete.await.map_err(|error: Error| {
        error.hint("The lock file may now hold tflatch's own record. Run the same command again on this machine.")
    })
}

fn not_implemented() -> Error {
    Error::new(ErrorKind::Unsupported, "the server refused a conditional request for the lock file")
        .hint(probe::BY_HAND)
}
