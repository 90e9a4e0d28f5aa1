//! Finds out which conditions a server honours, before a lock depends on one.
//!
//! Only a 412 for an object that exists counts. A 404 for a missing key would prove nothing: a server can answer
//! that to any DELETE, and still ignore `If-Match`.

use jiff::Timestamp;
use tflatch_core::{Error, ErrorKind, Result};

use crate::encryption::md5_base64;
use crate::object::{Answer, Object};

pub const SCRATCH_MARK: &str = ".tflatch-probe-";
pub const BY_HAND: &str =
    "If no run can start on this state meanwhile, use `terraform force-unlock`, then `tflatch verify`.";

/// Well formed, and the ETag of nothing.
const WRONG_ETAG: &str = "\"00000000000000000000000000000000\"";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// DELETE with `If-Match`.
    Delete,
    /// PUT with `If-Match`, then DELETE.
    TakeOver,
}

/// `record` is what a takeover would write.
pub async fn method(file: &Object<'_>, record: &str) -> Result<Method> {
    if file.client.amazon {
        return Ok(Method::Delete);
    }
    let key = format!("{}{SCRATCH_MARK}{:x}", file.key, Timestamp::now().as_nanosecond());
    let scratch = Object { key, ..*file };
    // A policy often allows more keys to be written than deleted. What could not be removed is never made.
    let answers = match scratch.delete(None).await {
        Ok(_) => with_scratch(&scratch, record).await?,
        Err(error) => Err(error),
    };
    match answers {
        Ok(method) => method.ok_or_else(|| {
            let message = "the server honours If-Match on neither DELETE nor PUT, so a release could hit a newer lock";
            Error::new(ErrorKind::Unsupported, message).hint(BY_HAND)
        }),
        Err(denied) if denied.kind == ErrorKind::Denied => without_scratch(file, record).await.ok_or(denied),
        Err(error) => Err(error),
    }
}

/// The outer error is for a scratch object that may still be there.
async fn with_scratch(scratch: &Object<'_>, record: &str) -> Result<Result<Option<Method>>> {
    let method = try_conditions(scratch, record).await;
    // Whatever came of that: a write whose answer was lost may have arrived. The key is ours, so a repeat is safe.
    if scratch.delete(None).await.is_err() {
        scratch.delete(None).await.map_err(|error| {
            error.hint("The lock was not touched. That scratch object blocks nothing; delete it if it is there.")
        })?;
    }
    Ok(method)
}

async fn try_conditions(scratch: &Object<'_>, record: &str) -> Result<Option<Method>> {
    let Answer::Done(_) = scratch.put(record, None).await? else {
        return Err(Error::new(ErrorKind::Backend, "the server did not store a scratch object").hint(BY_HAND));
    };
    Ok(match (scratch.put(record, Some(WRONG_ETAG)).await?, scratch.delete(Some(WRONG_ETAG)).await?) {
        (_, Answer::Mismatch) => Some(Method::Delete),
        (Answer::Mismatch, _) => Some(Method::TakeOver),
        _ => None,
    })
}

/// For a policy that allows the lock file's exact key and no other. The write has a wrong digest as well as a wrong
/// ETag, so a server that ignores the condition rejects it all the same, but not with a 412.
async fn without_scratch(file: &Object<'_>, record: &str) -> Option<Method> {
    let doomed = file.put_request(record, Some(WRONG_ETAG)).content_md5(md5_base64(b"not the body"));
    matches!(file.send(doomed).await, Ok(Answer::Mismatch)).then_some(Method::TakeOver)
}
