//! Reads the two halves that a lock can have, and the state's metadata.

use aws_sdk_dynamodb::types::AttributeValue;
use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::primitives::DateTime;
use aws_sdk_s3::types::Object;
use jiff::Timestamp;
use md5::{Digest, Md5};
use tflatch_core::{Error, ErrorKind, Holding, Lock, Reading, Record, Result, State};

use crate::client::Client;
use crate::encryption::{CustomerKey, with_key};
use crate::error::status;
use crate::place::Place;
use crate::settings::{Locking, NO_TABLE_READ, SAY_WHERE};

/// The names in a lock's handle: the lock file's ETag, the item's raw `Info`, or that the item has no text there.
pub const ETAG: &str = "etag";
pub const INFO: &str = "info";
pub const NO_INFO: &str = "no-info";

/// The lock file, or the table's item.
struct Half {
    id: String,
    record: Option<Record>,
    handle: Vec<(&'static str, String)>,
    /// Starts a sentence about it.
    name: String,
}

pub async fn read(client: &Client, place: &Place, locking: &Locking, state: &State) -> Result<Reading> {
    let (file, item) = futures::join!(lock_file(client, place, locking), table_item(client, place, locking));
    let mut locks = locks(file?, item?, locking, state);
    // After the locks, so that a write made under one of them is not missed.
    let stored = stored(client, place, locking).await?;
    for lock in &mut locks {
        lock.last_write = stored.as_ref().and_then(|stored| stored.last_write);
    }
    let mut reading = Reading { exists: stored.is_some(), locks, ..Reading::default() };
    if locking.unstated {
        let message = format!("{} has no lock file, but may be locked in a DynamoDB table", state.address);
        reading.partial = Some(Error::config(message).hint(SAY_WHERE));
        reading.warnings.push(NO_TABLE_READ.to_owned());
    }
    Ok(reading)
}

/// Halves with one ID are one lock. Otherwise each is judged by itself.
fn locks(file: Option<Half>, item: Option<Half>, locking: &Locking, state: &State) -> Vec<Lock> {
    let (halves, note) = match (file, item) {
        // The file's record is the one to keep: it shows a takeover by another tflatch.
        (Some(mut file), Some(item)) if file.id == item.id => {
            file.handle.extend(item.handle);
            (vec![file], None)
        }
        (Some(file), Some(item)) => (vec![file, item], Some("is one of two different locks on this state")),
        (file, item) => {
            let note = locking.paired.then_some("is the only half of this lock that exists");
            (file.into_iter().chain(item).collect(), note)
        }
    };
    let lock = |Half { id, record, handle, name }| {
        let notes = record.is_none().then_some("holds no lock record, yet it blocks every run").into_iter().chain(note);
        let notes = notes.map(|note| format!("{name} {note}.")).collect();
        Lock { handle, notes, ..Lock::new(id, record.map_or(Holding::Anonymous, Holding::Record), state) }
    };
    halves.into_iter().map(lock).collect()
}

async fn lock_file(client: &Client, place: &Place, locking: &Locking) -> Result<Option<Half>> {
    if !locking.file {
        return Ok(None);
    }
    let key = place.lock_file();
    let get = |customer: Option<&CustomerKey>| {
        with_key!(client.s3.get_object().bucket(&place.bucket).key(&key), customer).send()
    };
    let customer = locking.encryption.customer.as_ref();
    let mut answer = get(customer).await;
    // S3 refuses a key for an object that was stored without one.
    if customer.is_some() && answer.as_ref().is_err_and(|failure| status(failure) == Some(400)) {
        answer = get(None).await.or(answer);
    }
    let object = match answer {
        Ok(object) => object,
        Err(failure) if failure.code() == Some("NoSuchKey") => return Ok(None),
        Err(failure) => {
            let error = client.s3_call("read", &place.bucket, &key, "s3:GetObject").failed(&failure);
            if error.kind == ErrorKind::Denied {
                // S3 says 403 for a missing key to whoever may not list the whole bucket.
                return match listed(client, place, &key).await {
                    Ok(None) => Ok(None),
                    Ok(Some(_)) => Err(error.hint("The lock file exists. If it is encrypted, its key is needed too.")),
                    Err(_) => Err(error.hint("Without s3:ListBucket, S3 gives this answer for a free state too.")),
                };
            }
            if error.kind == ErrorKind::Backend && status(&failure) == Some(400) {
                return Err(error.hint("If it has a customer key, set AWS_SSE_CUSTOMER_KEY and -c encrypt=true."));
            }
            return Err(error);
        }
    };

    let unexpected = |what: &str| {
        Error::new(ErrorKind::Backend, format!("the answer for s3://{}/{key} {what}", place.bucket))
            .hint("Check that the endpoint is an S3 API, and that no proxy alters its answers.")
    };
    let etag = object.e_tag.ok_or_else(|| unexpected("has no ETag"))?;
    let body = object.body.collect().await.map_err(|_| unexpected("was cut short"))?.into_bytes();
    let record = Record::parse(&body);
    // Every empty file has the same ETag, so the time and version tell one from the next.
    let written = object.last_modified.map(|time| time.secs()).unwrap_or_default();
    let identity = format!("{etag} {written} {}", object.version_id.unwrap_or_default());
    Ok(Some(Half {
        id: record.as_ref().map_or_else(|| token("tflock", &identity), |record| record.id.clone()),
        record,
        handle: vec![(ETAG, etag)],
        name: format!("The lock file {key}"),
    }))
}

async fn table_item(client: &Client, place: &Place, locking: &Locking) -> Result<Option<Half>> {
    let Some(table) = &locking.table else { return Ok(None) };
    let request = client.dynamodb.get_item().table_name(table).key("LockID", AttributeValue::S(place.lock_id()));
    let answer = request.consistent_read(true).send().await;
    let output = answer.map_err(|failure| client.table_call("read", table, "dynamodb:GetItem").failed(&failure))?;
    Ok(output.item.filter(|item| !item.is_empty()).map(|item| {
        let info = item.get("Info").and_then(|info| info.as_s().ok());
        let record = info.and_then(|info| Record::parse(info.as_bytes()));
        let identity = format!("{} {}", place.lock_id(), info.map_or("", String::as_str));
        Half {
            id: record.as_ref().map_or_else(|| token("item", &identity), |record| record.id.clone()),
            record,
            handle: vec![info.map_or((NO_INFO, String::new()), |info| (INFO, info.clone()))],
            name: format!("The item in the DynamoDB table {table}"),
        }
    }))
}

struct Stored {
    last_write: Option<Timestamp>,
}

/// The state's metadata, if it exists.
async fn stored(client: &Client, place: &Place, locking: &Locking) -> Result<Option<Stored>> {
    let key = place.object();
    let stored =
        |time: Option<DateTime>| Stored { last_write: time.and_then(|t| Timestamp::from_second(t.secs()).ok()) };
    let request = client.s3.head_object().bucket(&place.bucket).key(&key);
    let failure = match with_key!(request, &locking.encryption.customer).send().await {
        Ok(head) => return Ok(Some(stored(head.last_modified))),
        Err(failure) => failure,
    };
    // An answer to HEAD has no body to tell a missing key from a missing bucket, or a hidden 404 from a wrong
    // customer key or bad credentials. A listing tells them apart, and gives the time too.
    match status(&failure) {
        Some(404) if locking.file => Ok(None),
        Some(status @ (400 | 403 | 404)) => {
            match listed(client, place, &key).await {
                Ok(object) => Ok(object.map(|object| stored(object.last_modified))),
                Err(error) if error.kind == ErrorKind::Denied && status == 404 => Ok(None),
                Err(error) if error.kind == ErrorKind::Denied => Err(error
                    .hint("With s3:GetObject on the state, and its customer key if it has one, no listing is needed.")),
                Err(error) => Err(error),
            }
        }
        _ => Err(client.s3_call("look at", &place.bucket, &key, "s3:GetObject").failed(&failure)),
    }
}

/// Looks for the state or its lock file by listing. A policy may allow no prefix but the state's exact key.
async fn listed(client: &Client, place: &Place, key: &str) -> Result<Option<Object>> {
    let objects = client.objects(&place.bucket, &place.object()).await?;
    Ok(objects.into_iter().find(|object| object.key() == Some(key)))
}

/// Stands for the ID of a lock that has no record.
fn token(kind: &str, identity: &str) -> String {
    let digest: String = Md5::digest(identity).iter().take(6).map(|byte| format!("{byte:02x}")).collect();
    format!("{kind}-{digest}")
}
