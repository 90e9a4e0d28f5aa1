//! What one look at a blob shows, whether by HEAD or in a listing.

use std::collections::BTreeMap;

use azure_core::http::headers::{HeaderName, Headers};
use azure_storage_blob::models::BlobItem;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use tflatch_core::Record;

/// The metadata entry that holds the lock record.
pub const RECORD: &str = "terraformlockid";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lease {
    Available,
    Expired,
    Broken,
    Infinite,
    Finite,
    Breaking,
}

impl Lease {
    fn parse(state: &str, duration: Option<&str>) -> Option<Self> {
        Some(match state {
            "available" => Self::Available,
            "expired" => Self::Expired,
            "broken" => Self::Broken,
            "breaking" => Self::Breaking,
            "leased" if duration == Some("fixed") => Self::Finite,
            "leased" => Self::Infinite,
            _ => return None,
        })
    }

    pub fn blocks(self) -> bool {
        matches!(self, Self::Infinite | Self::Finite | Self::Breaking)
    }
}

/// No `Debug`: the record in the metadata can hold a SAS.
pub struct Blob {
    /// Without the quotes that HEAD has and a listing has not.
    pub etag: String,
    pub last_modified: Option<Timestamp>,
    pub lease: Lease,
    pub is_empty: bool,
    /// Not a directory, disk or log. The lease on a machine's disk looks just like a stranded lock.
    pub can_be_state: bool,
    /// With names in lower case: the two tools spell them differently, and Azure ignores the difference.
    pub metadata: BTreeMap<String, String>,
    pub encryption_scope: Option<String>,
}

impl Blob {
    /// `None` if the answer does not say whether the blob is leased.
    pub fn from_headers(headers: &Headers) -> Option<Self> {
        let header = |name| headers.get_optional_str(&HeaderName::from_static(name));
        let metadata = headers
            .iter()
            .filter_map(|(name, value)| Some((name.as_str().strip_prefix("x-ms-meta-")?.into(), value.as_str().into())))
            .collect();
        let dates = jiff::fmt::rfc2822::DateTimeParser::new();
        Some(Self {
            etag: header("etag")?.trim_matches('"').to_owned(),
            last_modified: header("last-modified").and_then(|date| dates.parse_timestamp(date).ok()),
            lease: Lease::parse(header("x-ms-lease-state")?, header("x-ms-lease-duration"))?,
            is_empty: header("content-length") == Some("0"),
            can_be_state: can_be_state(header("x-ms-blob-type"), &metadata),
            metadata,
            encryption_scope: header("x-ms-encryption-scope").map(str::to_owned),
        })
    }

    /// The blob's name too.
    pub fn from_item(item: BlobItem) -> Option<(String, Self)> {
        let properties = item.properties?;
        let metadata = item.metadata.and_then(|metadata| metadata.values).unwrap_or_default();
        let metadata = metadata.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
        let blob = Self {
            etag: properties.etag?.to_string().trim_matches('"').to_owned(),
            last_modified: properties.last_modified.and_then(|date| Timestamp::from_second(date.unix_timestamp()).ok()),
            lease: Lease::parse(
                properties.lease_state?.as_ref(),
                properties.lease_duration.as_ref().map(AsRef::as_ref),
            )?,
            is_empty: properties.content_length == Some(0),
            can_be_state: can_be_state(properties.blob_type.as_ref().map(AsRef::as_ref), &metadata),
            metadata,
            encryption_scope: properties.encryption_scope,
        };
        Some((item.name?, blob))
    }

    pub fn has_record(&self) -> bool {
        self.metadata.get(RECORD).is_some_and(|value| !value.is_empty())
    }

    /// The record, if it is readable and its ID could be a lease's. It need not describe the present lease.
    pub fn record(&self) -> Option<Record> {
        let record = Record::parse(&BASE64_STANDARD.decode(self.metadata.get(RECORD)?).ok()?)?;
        // Of a UUID's spellings, only the one with hyphens has this length.
        (record.id.len() == 36 && azure_core::Uuid::try_parse(&record.id).is_ok()).then_some(record)
    }
}

fn can_be_state(blob_type: Option<&str>, metadata: &BTreeMap<String, String>) -> bool {
    blob_type.is_none_or(|kind| kind == "BlockBlob") && !metadata.contains_key("hdi_isfolder")
}
