//! Azure's failures in our terms. Of a storage error only the status and code are kept: its text quotes signatures.

use std::error::Error as StdError;

use azure_core::error::ErrorKind as SdkKind;
use tflatch_core::{Error, ErrorKind};

use crate::auth::{Access, Need};

pub fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// Wraps an error of ours so that it can pass through the SDK. [`ours`] finds it again.
pub fn through_sdk(error: Error) -> azure_core::Error {
    azure_core::Error::with_error(SdkKind::Other, error, "the request failed")
}

pub fn ours(error: &azure_core::Error) -> Option<Error> {
    causes(error).find_map(|cause| cause.downcast_ref::<Error>()).cloned()
}

/// The first line of another program's message, to end one of ours.
pub fn first_line(text: &str) -> String {
    let line = text.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or("no reason given");
    let line = line.split(" Trace ID:").next().unwrap_or(line);
    tflatch_core::without_secrets(line).chars().take(400).collect::<String>().trim_end_matches('.').to_owned()
}

/// A hint that lists the `names` most like `wanted`.
pub fn with_near_names(error: Error, kind: &str, wanted: &str, mut names: Vec<String>) -> Error {
    tflatch_core::nearest_first(&mut names, wanted);
    names.truncate(5);
    if names.is_empty() { error } else { error.hint(format!("The nearest {kind} are: {}.", names.join(", "))) }
}

/// A failing answer from the blob service.
#[derive(Debug, Clone, Copy)]
pub struct Answer<'a> {
    status: u16,
    pub code: &'a str,
}

impl<'a> Answer<'a> {
    pub fn of(error: &'a azure_core::Error) -> Option<Self> {
        let SdkKind::HttpResponse { status, error_code, .. } = error.kind() else { return None };
        let is_code = |code: &&str| code.starts_with(char::is_alphabetic) && code.chars().all(char::is_alphanumeric);
        Some(Self { status: (*status).into(), code: error_code.as_deref().filter(is_code).unwrap_or_default() })
    }

    /// A bare 404 does not count: it may be a proxy's.
    pub fn is_missing_blob(self) -> bool {
        self.status == 404 && self.code == "BlobNotFound"
    }

    /// The blob or its lease is not as the request required. Azure documents both 409 and 412 for a wrong lease ID.
    pub fn is_unmet_condition(self) -> bool {
        self.is_missing_blob()
            || matches!(self.status, 409 | 412) && (self.code.starts_with("Lease") || self.code == "ConditionNotMet")
    }

    pub fn explain(self, host: &str, access: &Access, need: Need) -> Error {
        let said = format!("{} {}", self.status, self.code).trim_end().to_owned();
        let who = access.describe();
        let refused = |kind| Error::new(kind, format!("{host} refused {who} ({said})"));
        let firewall = "The account's firewall answers the same way: check that this network may reach it.";
        match (self.status, self.code) {
            (403, "KeyBasedAuthenticationNotPermitted") => refused(ErrorKind::Denied)
                .hint("The account does not allow keys. Pass -c use_azuread_auth=true, or set ARM_USE_AZUREAD=true."),
            (403, "AccountIsDisabled") => refused(ErrorKind::Denied).hint("The storage account is disabled."),
            (403, "AuthorizationSourceIPMismatch") => {
                refused(ErrorKind::Denied).hint("The SAS token is limited to other IP addresses than this machine's.")
            }
            (403, code) if code.ends_with("Mismatch") || code == "InsufficientAccountPermissions" => {
                refused(ErrorKind::Denied).hint(access.privilege_hint(need))
            }
            (403, "AuthorizationFailure") => {
                refused(ErrorKind::Credentials).hint(access.validity_hint()).hint(firewall)
            }
            (401 | 403, _) | (400, "InvalidAuthenticationInfo") => {
                refused(ErrorKind::Credentials).hint(access.validity_hint())
            }
            (409, code) if code.contains("CustomerSpecifiedEncryption") => {
                Error::config(format!("the blob's encryption key is not the one configured ({said})"))
                    .hint("Set `customer_provided_key` (ARM_CUSTOMER_PROVIDED_KEY) as it is set for OpenTofu.")
            }
            (408 | 429 | 500.., _) => Error::new(ErrorKind::Backend, format!("{host} answered {said}"))
                .hint("The service is busy or failing. Try again shortly."),
            _ => Error::new(ErrorKind::Backend, format!("{host} answered {said}"))
                .hint("Check the account, container and key, and any proxy on the way."),
        }
    }
}
