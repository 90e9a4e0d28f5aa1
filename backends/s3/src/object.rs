//! Writes to a lock file, or to the scratch object that stands in for one.

use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::operation::put_object::builders::PutObjectFluentBuilder;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tflatch_core::Result;

use crate::client::Client;
use crate::encryption::{md5_base64, with_key};
use crate::error::status;
use crate::settings::Locking;

pub struct Object<'a> {
    pub client: &'a Client,
    pub locking: &'a Locking,
    pub bucket: &'a str,
    pub key: String,
}

/// What came of a request that may have had an `If-Match`.
#[derive(Debug, PartialEq, Eq)]
pub enum Answer<T> {
    Done(T),
    /// The condition was checked and failed, or another write got in first.
    Mismatch,
    Missing,
    /// The server says that it does not implement the condition, and did nothing.
    Unsupported,
}

impl Object<'_> {
    /// Gives the new ETag.
    pub async fn put(&self, body: &str, if_match: Option<&str>) -> Result<Answer<Option<String>>> {
        self.send(self.put_request(body, if_match)).await
    }

    /// Encrypted, tagged and shared as Terraform's lock file is, since a bucket's policy may insist on that.
    pub fn put_request(&self, body: &str, if_match: Option<&str>) -> PutObjectFluentBuilder {
        let Locking { encryption, acl, tags, .. } = self.locking;
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let tags: Vec<_> = tags.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value))).collect();
        let request = self.client.s3.put_object().bucket(self.bucket).key(&self.key);
        with_key!(request, &encryption.customer)
            .set_if_match(if_match.map(str::to_owned))
            .set_server_side_encryption(encryption.server_side.clone())
            .set_ssekms_key_id(encryption.kms_key.clone())
            .set_acl(acl.as_deref().map(Into::into))
            .set_tagging((!tags.is_empty()).then(|| tags.join("&")))
            .content_type("application/json")
            .content_md5(md5_base64(body.as_bytes()))
            .body(body.as_bytes().to_vec().into())
    }

    pub async fn send(&self, put: PutObjectFluentBuilder) -> Result<Answer<Option<String>>> {
        self.answer("write", "s3:PutObject", put.send().await.map(|output| output.e_tag))
    }

    /// Never by version: that would bring an older lock back.
    pub async fn delete(&self, if_match: Option<&str>) -> Result<Answer<()>> {
        let request = self.client.s3.delete_object().bucket(self.bucket).key(&self.key);
        let sent = request.set_if_match(if_match.map(str::to_owned)).send().await;
        self.answer("delete", "s3:DeleteObject", sent.map(drop))
    }

    fn answer<T, E>(&self, verb: &str, privilege: &str, sent: Result<T, SdkError<E>>) -> Result<Answer<T>>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        sent.map(Answer::Done).or_else(|failure| match (status(&failure), failure.code()) {
            (Some(412), _) | (_, Some("ConditionalRequestConflict")) => Ok(Answer::Mismatch),
            (_, Some("NoSuchKey")) => Ok(Answer::Missing),
            (Some(501), _) | (_, Some("NotImplemented")) => Ok(Answer::Unsupported),
            _ => Err(self.client.s3_call(verb, self.bucket, &self.key, privilege).failed(&failure)),
        })
    }
}
