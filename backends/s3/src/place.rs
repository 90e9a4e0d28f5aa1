//! Which object holds a state, and what its locks are called.

use tflatch_core::{Config, DEFAULT_WORKSPACE, Locator, Result, State, StateKey};

use crate::NAME;
use crate::endpoints::{self, Service};

pub const DEFAULT_PREFIX: &str = "env:";
pub const LOCK_SUFFIX: &str = ".tflock";

/// The settings that a command for this state needs in any other directory, by their names for `-c` and as a block
/// may nest them. None is a secret.
const PORTABLE: &[(&str, &str)] = &[
    ("region", "region"),
    ("use_lockfile", "use_lockfile"),
    ("dynamodb_table", "dynamodb_table"),
    ("use_path_style", "force_path_style"),
    ("profile", "profile"),
    ("role_arn", "assume_role.role_arn"),
    ("external_id", "assume_role.external_id"),
    ("encrypt", "encrypt"),
    ("kms_key_id", "kms_key_id"),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub bucket: String,
    /// The `key` setting, which is the same for every workspace.
    pub key: String,
    pub prefix: String,
    pub workspace: String,
}

impl Place {
    pub fn of(config: &Config) -> Result<Self> {
        Ok(Self {
            bucket: config.require("bucket", &[])?,
            key: config.require("key", &[])?,
            prefix: workspace_prefix(config),
            workspace: config.workspace.clone(),
        })
    }

    /// The key of the state's object.
    pub fn object(&self) -> String {
        match self.workspace.as_str() {
            DEFAULT_WORKSPACE => self.key.clone(),
            workspace => clean(&format!("{}/{workspace}/{}", self.prefix, self.key)),
        }
    }

    pub fn lock_file(&self) -> String {
        self.object() + LOCK_SUFFIX
    }

    /// The state's `LockID` in a table.
    pub fn lock_id(&self) -> String {
        format!("{}/{}", self.bucket, self.object())
    }

    pub fn state(&self, config: &Config) -> Result<State> {
        let server = endpoints::configured(config, &Service::S3)?.filter(|url| !endpoints::is_amazon_s3(url));
        let portable = PORTABLE.iter().filter_map(|&(name, other)| {
            Some((name, config.settings.text(other).or_else(|| config.settings.text(name))?))
        });
        let mut settings: Vec<_> = portable.collect();
        for service in [Service::S3, Service::DYNAMODB, Service::STS] {
            settings.extend(endpoints::in_settings(config, &service)?.map(|url| (service.older_setting, url)));
        }
        if self.prefix != DEFAULT_PREFIX {
            settings.push(("workspace_key_prefix", self.prefix.clone()));
        }
        Ok(State {
            backend: NAME,
            address: format!("s3://{}", self.lock_id()),
            workspace: self.workspace.clone(),
            key: StateKey { backend: NAME, server: server.unwrap_or_else(|| "aws".to_owned()), name: self.lock_id() },
            locator: Locator { target: format!("s3://{}/{}", self.bucket, self.key), settings },
        })
    }
}

/// The one setting for which empty differs from unset: it puts workspaces at the top of the bucket.
pub fn workspace_prefix(config: &Config) -> String {
    let given = config.settings.iter().find(|(name, _)| *name == "workspace_key_prefix");
    match given.and_then(|(_, value)| value.as_str()) {
        Some(text) => text.to_owned(),
        None => config.settings.text("workspace_key_prefix").unwrap_or_else(|| DEFAULT_PREFIX.to_owned()),
    }
}

/// Terraform joins a workspace's key as it would a path, which drops `.` and resolves `..`.
pub fn clean(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tflatch_core::Likeness;

    use super::*;
    use crate::settings::tests::config;

    fn state(mut settings: Value, workspace: &str) -> State {
        settings["bucket"] = "b".into();
        let config = Config { workspace: workspace.to_owned(), ..config(settings, &[]) };
        Place::of(&config).unwrap().state(&config).unwrap()
    }

    #[test]
    fn only_other_workspaces_get_a_prefix_and_a_cleaned_key() {
        for (settings, workspace, expected) in [
            (json!({"key": "./x"}), "default", "b/./x"),
            (json!({"key": "./x"}), "dev", "b/env:/dev/x"),
            (json!({"key": "x", "workspace_key_prefix": null}), "dev", "b/env:/dev/x"),
            (json!({"key": "x", "workspace_key_prefix": ""}), "dev", "b/dev/x"),
            (json!({"key": "a/../x", "workspace_key_prefix": "p/q"}), "dev", "b/p/q/dev/x"),
        ] {
            assert_eq!(state(settings, workspace).key.name, expected);
        }
    }

    #[test]
    fn one_key_on_two_servers_may_be_one_state() {
        let on = |endpoint: &str| state(json!({"key": "x", "endpoint": endpoint}), "default").key;
        assert_eq!(on("").likeness(&on("s3.eu-west-1.amazonaws.com")), Likeness::Same);
        assert_eq!(on("https://Minio:443/").likeness(&on("minio")), Likeness::Same);
        assert_eq!(on("minio").likeness(&on("")), Likeness::Possible);
    }

    #[test]
    fn a_state_holds_no_secret() {
        let settings = json!({
            "key": "x", "secret_key": "hunter2", "token": "hunter2", "sse_customer_key": "hunter2",
            "endpoints": {"s3": "https://me:hunter2@minio/?a=hunter2"},
        });
        assert!(!format!("{:?}", state(settings, "default")).contains("hunter2"));
    }
}
