use std::collections::BTreeMap;

use serde_json::Value;
use tflatch_core::{Config, Error, ErrorKind, Result, StoreKey};

use crate::encryption::Encryption;

pub const SAY_WHERE: &str =
    "An address does not say how the state is locked. Add -c use_lockfile=true or -c dynamodb_table=NAME.";
pub const NO_TABLE_READ: &str = "Only lock files were read. If a DynamoDB table is in use too, add \
    -c dynamodb_table=NAME; if not, -c use_lockfile=true.";

/// Settings that differ between the states of one bucket without changing who reads it.
const PER_STATE: &[&str] = &[
    "key",
    "workspace_key_prefix",
    "use_lockfile",
    "dynamodb_table",
    "encrypt",
    "kms_key_id",
    "sse_customer_key",
    "acl",
    "state_tags",
    "lock_tags",
];

/// Where a configuration's locks are.
pub struct Locking {
    pub file: bool,
    pub table: Option<String>,
    /// An address with neither setting: a lock file can be found, but its absence proves nothing.
    pub unstated: bool,
    /// The settings ask for both halves, so one alone is worth a note.
    pub paired: bool,
    pub encryption: Encryption,
    pub acl: Option<String>,
    /// OpenTofu's `lock_tags`, which a bucket's policy may demand of any lock file.
    pub tags: BTreeMap<String, String>,
}

impl Locking {
    pub fn new(config: &Config) -> Result<Self> {
        let use_lockfile = config.flag("use_lockfile", &[])?;
        let table = config.settings.text("dynamodb_table");
        // What an address leaves out may be in the real configuration, so its lock file is always looked for.
        let file = use_lockfile.unwrap_or(config.from_address);
        if !file && table.is_none() {
            let message = "this s3 backend takes no locks: it sets neither `use_lockfile` nor `dynamodb_table`";
            return Err(Error::new(ErrorKind::LockingDisabled, message)
                .hint("Nothing stops two runs from writing this state at once, and there is no lock to release.")
                .hint("To lock it, set `use_lockfile = true` in the backend block and run `terraform init`."));
        }
        Ok(Self {
            file,
            unstated: use_lockfile.is_none() && table.is_none(),
            paired: use_lockfile == Some(true) && table.is_some(),
            table,
            encryption: Encryption::new(config)?,
            acl: config.settings.text("acl"),
            tags: map(config.settings.get("lock_tags")),
        })
    }
}

/// Everything that decides which bucket is reached, and as whom.
pub fn store(config: &Config) -> StoreKey {
    let shared = config.settings.iter().filter(|(name, value)| !PER_STATE.contains(name) && !value.is_null());
    let settings: Vec<_> = shared.collect();
    let variables: Vec<_> = config.env.iter().filter(|(name, _)| name.starts_with("AWS_")).collect();
    let names_files = settings.iter().any(|(name, _)| name.starts_with("shared_") || name.ends_with("web_identity"));
    StoreKey::of((settings, variables, names_files.then_some(&config.dir)))
}

/// A set of strings. One string stands for a set of one.
pub fn strings(value: Option<&Value>) -> Vec<String> {
    match value.map(decoded) {
        Some(Value::Array(items)) => items.iter().filter_map(text).collect(),
        other => Vec::from_iter(other.as_ref().and_then(text)),
    }
}

pub fn map(value: Option<&Value>) -> BTreeMap<String, String> {
    let Some(Value::Object(fields)) = value.map(decoded) else { return BTreeMap::new() };
    fields.iter().filter_map(|(name, value)| Some((name.clone(), text(value)?))).collect()
}

/// A collection that came from the command line is still text.
fn decoded(value: &Value) -> Value {
    let collection = value.as_str().filter(|text| text.starts_with(['[', '{']));
    collection.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone())
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;
    use tflatch_core::{Env, Settings};

    use super::*;

    pub fn config(settings: Value, env: &[(&str, &str)]) -> Config {
        let Value::Object(settings) = settings else { panic!("settings are an object") };
        Config::new(Settings::from_iter(settings), Env::from_iter(env.iter().copied()))
    }

    #[test]
    fn a_block_locks_only_where_it_says_and_an_address_may_lock_anywhere() {
        for (settings, from_address, expected) in [
            (json!({}), false, Err(ErrorKind::LockingDisabled)),
            (json!({"use_lockfile": false}), true, Err(ErrorKind::LockingDisabled)),
            (json!({"use_lockfile": "maybe"}), false, Err(ErrorKind::Config)),
            (json!({"dynamodb_table": "t"}), false, Ok((false, false))),
            (json!({"dynamodb_table": "t"}), true, Ok((true, false))),
            (json!({"use_lockfile": "true"}), true, Ok((true, false))),
            (json!({}), true, Ok((true, true))),
        ] {
            let locking = Locking::new(&Config { from_address, ..config(settings, &[]) });
            assert_eq!(locking.map(|locking| (locking.file, locking.unstated)).map_err(|error| error.kind), expected);
        }
    }

    #[test]
    fn states_share_a_store_until_bucket_or_identity_differs() {
        let store = |settings| store(&config(settings, &[]));
        let one = store(json!({"bucket": "b", "key": "1", "use_lockfile": true, "profile": null}));
        assert_eq!(one, store(json!({"bucket": "b", "key": "2", "dynamodb_table": "t"})));
        assert_ne!(one, store(json!({"bucket": "c"})));
        assert_ne!(one, store(json!({"bucket": "b", "assume_role": {"role_arn": "r"}})));
    }

    #[test]
    fn a_set_may_be_a_list_its_json_or_one_member() {
        for value in [json!(["12"]), json!([12]), json!(r#"["12"]"#), json!("12")] {
            assert_eq!(strings(Some(&value)), ["12"]);
        }
    }
}
