use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Actor;

/// The operation of a record that tflatch itself wrote while releasing a lock.
const RELEASING: &str = "tflatch-unlock";

/// What Terraform writes beside a lock. An empty or unreadable field is `None`, and no field holds a secret.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Record {
    pub id: String,
    /// As written: `OperationTypeApply`, `init`. See [`Self::operation_name`].
    pub operation: Option<String>,
    pub info: Option<String>,
    pub who: Option<String>,
    pub version: Option<String>,
    /// The holder's clock at its first attempt, which with `-lock-timeout` is before it got the lock.
    pub created: Option<Timestamp>,
    pub path: Option<String>,
}

impl Record {
    /// Reads Terraform's JSON. Anything without an ID is no record.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let json = String::from_utf8_lossy(bytes);
        let Value::Object(fields) = serde_json::from_str(json.trim_start_matches('\u{feff}')).ok()? else {
            return None;
        };
        // Go matches JSON names in any letter case.
        let field = |name: &str| {
            let (_, value) = fields.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
            value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
        };
        Some(Self {
            id: field("ID")?,
            operation: field("Operation"),
            info: field("Info").as_deref().map(without_secrets),
            who: field("Who"),
            version: field("Version"),
            // Go's zero time means that none was set.
            created: field("Created").and_then(|text| text.parse().ok()).filter(|t| *t > Timestamp::UNIX_EPOCH),
            path: field("Path").as_deref().map(without_secrets),
        })
    }

    /// The JSON of a record by which tflatch takes over lock `id`, for a server with no conditional delete.
    /// It keeps the ID, so that a repeated `--lock-id` still names it.
    pub fn releasing_json(id: &str, actor: &Actor, now: Timestamp) -> String {
        json!({
            "ID": id,
            "Operation": RELEASING,
            "Info": format!("pid {}", actor.pid),
            "Who": actor.who,
            "Version": "",
            "Created": now,
            "Path": "",
        })
        .to_string()
    }

    /// The pid of the tflatch that wrote this record, if one did.
    pub fn releaser(&self) -> Option<u32> {
        let pid = self.info.as_deref()?.strip_prefix("pid ")?.parse().ok()?;
        (self.operation.as_deref() == Some(RELEASING)).then_some(pid)
    }

    /// Tells one takeover of a lock from another.
    pub(crate) fn takeover_mark(&self) -> Option<String> {
        Some(format!("-tflatch-{}-{:x}", self.releaser()?, self.created.unwrap_or_default().as_microsecond()))
    }

    /// `apply` for `OperationTypeApply`.
    pub fn operation_name(&self) -> Option<String> {
        let operation = self.operation.as_deref()?;
        Some(operation.strip_prefix("OperationType").map_or_else(|| operation.to_owned(), str::to_lowercase))
    }
}

/// The two halves of a record's `user@hostname`. Either may be empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Who<'a> {
    pub user: &'a str,
    pub host: &'a str,
}

impl<'a> Who<'a> {
    /// Splits at the last `@`: a user name can hold one, a host name cannot.
    pub fn parse(who: &'a str) -> Self {
        let (user, host) = who.rsplit_once('@').unwrap_or((who, ""));
        Self { user, host }
    }
}

/// Drops the query and user information from each URL in `text`. OpenTofu writes a SAS token into `Path`.
pub fn without_secrets(text: &str) -> String {
    let clean = |spaced: &str| {
        let word = spaced.trim_end();
        word_without_secrets(word) + &spaced[word.len()..]
    };
    text.split_inclusive(char::is_whitespace).map(clean).collect()
}

fn word_without_secrets(word: &str) -> String {
    let signed = word.split_once('?').filter(|(_, query)| query.to_ascii_lowercase().contains("sig="));
    let mut pieces = word.split("://");
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    if let Some((path, _)) = signed.filter(|(path, _)| path.len() < kept.len()) {
        return path.to_owned();
    }
    for url in pieces {
        let place = url.split('?').next().unwrap_or_default();
        kept += "://";
        kept += place.get(host_start(url)..).unwrap_or_default();
        if place != url {
            break;
        }
    }
    kept
}

/// Where the user information ends, in a URL without its scheme.
fn host_start(url: &str) -> usize {
    let authority = url.split(['/', '?']).next().unwrap_or_default();
    let is_port = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    // People leave `/`, `?` and `@` in a password unescaped.
    let has_password = !authority.starts_with('[') && authority.split_once(':').is_some_and(|(_, rest)| !is_port(rest));
    if has_password { url } else { authority }.rfind('@').map_or(0, |at| at + 1)
}
