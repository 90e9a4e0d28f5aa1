//! Shared Key signing, which the SDK lacks.
//! <https://learn.microsoft.com/rest/api/storageservices/authorize-with-shared-key>

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use azure_core::credentials::Secret;
use azure_core::hmac::hmac_sha256;
use azure_core::http::headers::HeaderName;
use azure_core::http::policies::{Policy, PolicyResult};
use azure_core::http::{Context, Request};
use azure_core::time::{OffsetDateTime, to_rfc7231};
use tflatch_core::{Error, ErrorKind, Result};

use crate::settings::spelling;

/// The standard headers whose values are signed, in their order. We send no body, so the length stays blank.
const SIGNED: [&str; 11] = [
    "content-encoding",
    "content-language",
    "content-length",
    "content-md5",
    "content-type",
    "date",
    "if-modified-since",
    "if-match",
    "if-none-match",
    "if-unmodified-since",
    "range",
];

#[derive(Debug)]
pub struct SharedKey {
    account: String,
    key: Secret,
}

impl SharedKey {
    pub fn new(account: &str, key: String) -> Result<Arc<Self>> {
        let key = Secret::new(key);
        hmac_sha256("", &key).map_err(|_| {
            Error::new(ErrorKind::Credentials, "the access key is not base64")
                .hint(format!("Set {} to the key alone, not to a connection string.", spelling("access_key")))
        })?;
        Ok(Arc::new(Self { account: account.to_owned(), key }))
    }

    fn authorization(&self, request: &Request) -> azure_core::Result<String> {
        let headers = request.headers();
        let mut lines = vec![request.method().as_ref().to_owned()];
        lines
            .extend(SIGNED.map(|name| headers.get_optional_string(&HeaderName::from_static(name)).unwrap_or_default()));

        let mut own: Vec<_> = headers.iter().filter(|(name, _)| name.as_str().starts_with("x-ms-")).collect();
        own.sort_by_cached_key(|(name, _)| rank(name.as_str()));
        lines.extend(own.iter().map(|(name, value)| format!("{}:{}", name.as_str(), value.as_str().trim())));

        lines.push(format!("/{}{}", self.account, request.url().path()));
        let query: BTreeMap<_, _> = request.url().query_pairs().map(|(name, v)| (name.to_lowercase(), v)).collect();
        lines.extend(query.iter().map(|(name, value)| format!("{name}:{value}")));

        Ok(format!("SharedKey {}:{}", self.account, hmac_sha256(&lines.join("\n"), &self.key)?))
    }
}

/// The service does not sort header names by their bytes: it skips hyphens, and puts `_` before the digits.
/// No other punctuation can be in a metadata name.
fn rank(name: &str) -> Vec<u8> {
    name.bytes().filter(|&b| b != b'-').map(|b| if b == b'_' { 0 } else { b }).collect()
}

#[async_trait]
impl Policy for SharedKey {
    async fn send(&self, context: &Context, request: &mut Request, next: &[Arc<dyn Policy>]) -> PolicyResult {
        request.insert_header("x-ms-date", to_rfc7231(&OffsetDateTime::now_utc()));
        let authorization = self.authorization(request)?;
        request.insert_header("authorization", authorization);
        next[0].send(context, request, &next[1..]).await
    }
}

/// The expected values are what Microsoft's signer gives, in azure-storage-blob 12.31 for Python.
#[cfg(test)]
mod tests {
    use azure_core::http::Method;

    use super::*;

    fn sign(method: Method, path: &str, headers: &[(&'static str, &'static str)]) -> String {
        let mut request = Request::new(format!("https://acme.blob.core.windows.net{path}").parse().unwrap(), method);
        let always = [("x-ms-date", "Sun, 15 Nov 2026 08:12:48 GMT"), ("x-ms-version", "2023-11-03")];
        for &(name, value) in always.iter().chain(headers) {
            request.insert_header(name, value);
        }
        SharedKey::new("acme", "a2V5".into()).unwrap().authorization(&request).unwrap()
    }

    #[test]
    fn signatures_are_microsofts() {
        let headers = [("if-match", "\"0x1\""), ("x-ms-meta-a1", "x  y"), ("x-ms-meta-a_b", "2")];
        assert_eq!(
            sign(Method::Put, "/tfstate/a%2Fb%20cenv:dev?comp=metadata", &headers),
            "SharedKey acme:uTw/Q94hrCwYILt2VPPIruIjwrUllBJkzqTDQNNwdx0="
        );
        assert_eq!(
            sign(Method::Get, "/tfstate?restype=container&comp=list&prefix=a%2Fb%20%C3%A9&include=metadata", &[]),
            "SharedKey acme:biJwMDGYwbBTah2JcAKMBS6WmGicFlTXC+Sk4SQpYvA="
        );
    }

    #[test]
    fn headers_are_in_microsofts_order() {
        let order = "client-request-id date encryption-key encryption-key-sha256 lease-action lease-break-period \
                     lease-id meta-_a meta-a_b meta-a1 meta-ab meta-i meta-i_ meta-i0 meta-ia version";
        assert!(order.split(' ').is_sorted_by_key(rank));
        assert!(!order.split(' ').is_sorted());
    }
}
