use tflatch_core::{Address, DEFAULT_WORKSPACE, Error, Result, Settings};

use crate::place::{DEFAULT_PREFIX, LOCK_SUFFIX, clean};

const SCHEME: &str = "s3://";

/// `s3://BUCKET/KEY`. As with the AWS CLI, the key is literal: nothing in it is an escape or a query.
pub fn parse(text: &str) -> Option<Result<Address>> {
    let (_, rest) = text.split_at_checked(SCHEME.len()).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(SCHEME))?;
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    let named = bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    // Neither error repeats the address, which may hold a secret.
    if !named || (bucket.is_empty() && !key.is_empty()) {
        return Some(Err(Error::config("the s3:// address does not start with a bucket name")
            .hint("Write s3://BUCKET/KEY. Pass a server with -c endpoint=URL, and credentials as for Terraform.")));
    }
    if key.contains('?') && key.contains('=') {
        return Some(Err(Error::config("an s3:// address takes no query")
            .hint("Write s3://BUCKET/KEY, and pass settings with -c NAME=VALUE.")));
    }

    let key = key.strip_suffix(LOCK_SUFFIX).unwrap_or(key);
    let in_workspace = key
        .strip_prefix(DEFAULT_PREFIX)
        .and_then(|rest| rest.strip_prefix('/')?.split_once('/'))
        // Only where that workspace and key lead back to this very object.
        .filter(|&(workspace, rest)| workspace != DEFAULT_WORKSPACE && clean(key) == key && !rest.is_empty());
    let (workspace, key) = in_workspace.map_or((None, key), |(workspace, key)| (Some(workspace.to_owned()), key));
    let settings = [("bucket", bucket), ("key", key)].into_iter().filter(|(_, value)| !value.is_empty());
    Some(Ok(Address { settings: Settings::from_iter(settings), workspace }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gives_bucket_key_and_workspace() {
        for (text, expected) in [
            ("s3://b/app/x.tfstate", [Some("b"), Some("app/x.tfstate"), None]),
            ("S3://b/a%20b c.tflock", [Some("b"), Some("a%20b c"), None]),
            ("s3://b/env:/dev/app/x", [Some("b"), Some("app/x"), Some("dev")]),
            ("s3://b/env:/dev/", [Some("b"), Some("env:/dev/"), None]),
            ("s3://b/env:/default/x", [Some("b"), Some("env:/default/x"), None]),
            ("s3://b/env:/dev/./x", [Some("b"), Some("env:/dev/./x"), None]),
            ("s3://b/env://x", [Some("b"), Some("env://x"), None]),
            ("s3://b/", [Some("b"), None, None]),
            ("s3://", [None, None, None]),
        ] {
            let Address { settings, workspace } = parse(text).unwrap().unwrap();
            assert_eq!([settings.text("bucket"), settings.text("key"), workspace], expected.map(|e| e.map(Into::into)));
        }
    }

    #[test]
    fn other_forms_are_left_to_other_backends() {
        for text in ["", "s3", "./s3://b", "https://b.s3.amazonaws.com/k", "ééé"] {
            assert!(parse(text).is_none(), "{text}");
        }
    }

    #[test]
    fn a_malformed_address_is_refused_without_being_repeated() {
        for text in ["s3://id:hunter2@b/k", "s3:///hunter2", "s3://b/k?X-Amz-Signature=hunter2"] {
            assert!(!format!("{:?}", parse(text).unwrap().unwrap_err()).contains("hunter2"));
        }
    }
}
