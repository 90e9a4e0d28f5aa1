//! How Terraform encrypts the state and its lock file. Reading needs a customer key; writing needs to match.

use aws_sdk_s3::types::ServerSideEncryption;
use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use secrecy::{ExposeSecret, SecretString};
use tflatch_core::{Config, Error, Result};

#[derive(Default)]
pub struct Encryption {
    pub server_side: Option<ServerSideEncryption>,
    pub kms_key: Option<String>,
    pub customer: Option<CustomerKey>,
}

/// An SSE-C key.
pub struct CustomerKey {
    key: SecretString,
    md5: String,
}

/// Adds an `Option<&CustomerKey>` to a request. The SDK's builders have these methods but no trait for them.
macro_rules! with_key {
    ($request:expr, $key:expr) => {
        match $key {
            Some(key) => {
                $request.sse_customer_algorithm("AES256").sse_customer_key(key.base64()).sse_customer_key_md5(key.md5())
            }
            None => $request,
        }
    };
}
pub(crate) use with_key;

impl Encryption {
    pub fn new(config: &Config) -> Result<Self> {
        let kms_key = config.settings.text("kms_key_id");
        let customer = config.text("sse_customer_key", &["AWS_SSE_CUSTOMER_KEY"]);
        // Terraform ignores both keys without `encrypt`. With an address, to pass a key is to mean it.
        let implied = config.from_address && (kms_key.is_some() || customer.is_some());
        if !config.flag("encrypt", &[])?.unwrap_or(implied) {
            return Ok(Self::default());
        }
        Ok(match (kms_key, customer) {
            (None, None) => Self { server_side: Some(ServerSideEncryption::Aes256), ..Self::default() },
            (None, Some(key)) => Self { customer: Some(CustomerKey::new(key.trim())?), ..Self::default() },
            (kms_key, _) => Self { server_side: Some(ServerSideEncryption::AwsKms), kms_key, customer: None },
        })
    }
}

impl CustomerKey {
    fn new(text: &str) -> Result<Self> {
        let bytes = BASE64_STANDARD.decode(text).ok().filter(|bytes| bytes.len() == 32).ok_or_else(|| {
            Error::config("the customer encryption key is not 32 bytes in base64")
                .hint("Set sse_customer_key or AWS_SSE_CUSTOMER_KEY to the 44 characters that Terraform is given.")
        })?;
        Ok(Self { key: text.into(), md5: md5_base64(&bytes) })
    }

    pub fn base64(&self) -> &str {
        self.key.expose_secret()
    }

    pub fn md5(&self) -> &str {
        &self.md5
    }
}

/// The digest that S3 asks for, of a key or a body.
pub fn md5_base64(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(Md5::digest(bytes))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::settings::tests::config;

    #[test]
    fn a_customer_key_counts_only_with_encrypt_or_an_address() {
        let key = BASE64_STANDARD.encode([7; 32]);
        let used = |settings, from_address| {
            let config = Config { from_address, ..config(settings, &[("AWS_SSE_CUSTOMER_KEY", &key)]) };
            Encryption::new(&config).unwrap().customer.is_some()
        };
        assert!(used(json!({"encrypt": true}), false) && used(json!({}), true));
        assert!(!used(json!({}), false) && !used(json!({"encrypt": false}), true));
    }

    #[test]
    fn a_malformed_key_is_refused_without_being_shown() {
        let error = Encryption::new(&config(json!({"encrypt": true, "sse_customer_key": "hunter22"}), &[])).err();
        assert!(!format!("{:?}", error.unwrap()).contains("hunter22"));
    }
}
