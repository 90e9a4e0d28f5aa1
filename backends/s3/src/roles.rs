//! Roles to assume, from wherever they are named.

use std::collections::BTreeMap;

use aws_config::profile::Profile;
use jiff::SignedDuration;
use secrecy::SecretString;
use serde_json::Value;
use tflatch_core::{Config, Error, Result, Settings};

use crate::credentials::needs_export;
use crate::files;
use crate::settings::{map, strings};

/// Each argument of `assume_role`, and the top-level name that it had before.
const OLDER_NAMES: &[(&str, &str)] = &[
    ("role_arn", "role_arn"),
    ("session_name", "session_name"),
    ("external_id", "external_id"),
    ("duration", "assume_role_duration_seconds"),
    ("policy", "assume_role_policy"),
    ("policy_arns", "assume_role_policy_arns"),
    ("tags", "assume_role_tags"),
    ("transitive_tag_keys", "assume_role_transitive_tag_keys"),
];

#[derive(Debug, Default, PartialEq)]
pub struct Role {
    pub arn: String,
    session_name: Option<String>,
    pub external_id: Option<String>,
    pub source_identity: Option<String>,
    pub seconds: Option<i32>,
    pub policy: Option<String>,
    pub policy_arns: Vec<String>,
    pub tags: BTreeMap<String, String>,
    pub transitive_tag_keys: Vec<String>,
}

pub struct WebToken(pub SecretString);

impl WebToken {
    pub fn read(config: &Config, file: &str) -> Result<Self> {
        Ok(Self(files::read(&files::path(config, file), "the web identity token file")?.trim().into()))
    }
}

impl Role {
    /// In the order to assume them.
    pub fn in_settings(config: &Config) -> Result<Vec<Self>> {
        let mut blocks = blocks(config, "assume_role")?;
        if blocks.is_empty() && config.settings.get("role_arn").is_some() {
            let older =
                OLDER_NAMES.iter().filter_map(|&(name, older)| Some((name, config.settings.get(older)?.clone())));
            blocks.push(older.collect());
        }
        blocks.into_iter().map(|settings| Self::new(&Config::new(settings, Default::default()))).collect()
    }

    pub fn web_identity_in_settings(config: &Config) -> Result<Option<(Self, WebToken)>> {
        let Some(settings) = blocks(config, "assume_role_with_web_identity")?.pop() else { return Ok(None) };
        let block = Config { settings, ..config.clone() };
        let in_block = block.settings.get("web_identity_token_file").is_some();
        let variables: &[&str] = if in_block { &[] } else { &["AWS_WEB_IDENTITY_TOKEN"] };
        let token = match block.text("web_identity_token", variables) {
            Some(token) => WebToken(token.into()),
            None => {
                WebToken::read(config, &block.require("web_identity_token_file", &["AWS_WEB_IDENTITY_TOKEN_FILE"])?)?
            }
        };
        Ok(Some((Self::new(&block)?, token)))
    }

    pub fn web_identity_in_env(config: &Config) -> Result<Self> {
        Self::new(&Config::new(Settings::default(), config.env.clone()))
    }

    pub fn in_profile(profile: &Profile) -> Result<Option<Self>> {
        let Some(arn) = profile.get("role_arn") else { return Ok(None) };
        if profile.get("mfa_serial").is_some() {
            return Err(needs_export(profile.name(), "must ask for an MFA code"));
        }
        Ok(Some(Self {
            arn: arn.to_owned(),
            session_name: profile.get("role_session_name").map(str::to_owned),
            external_id: profile.get("external_id").map(str::to_owned),
            seconds: profile.get("duration_seconds").map(seconds).transpose()?,
            ..Self::default()
        }))
    }

    /// `block` holds the role's own arguments, and an environment only if that may complete them.
    fn new(block: &Config) -> Result<Self> {
        let settings = &block.settings;
        Ok(Self {
            arn: block.text("role_arn", &["AWS_ROLE_ARN"]).ok_or_else(|| {
                Error::config("the role to assume has no `role_arn`")
                    .hint("Set role_arn beside the role's other settings or, for a web identity, AWS_ROLE_ARN.")
            })?,
            session_name: block.text("session_name", &["AWS_ROLE_SESSION_NAME"]),
            external_id: settings.text("external_id"),
            source_identity: settings.text("source_identity"),
            seconds: settings.text("duration").as_deref().map(seconds).transpose()?,
            policy: settings.text("policy").map(|policy| policy.trim().to_owned()),
            policy_arns: strings(settings.get("policy_arns")),
            tags: map(settings.get("tags")),
            transitive_tag_keys: strings(settings.get("transitive_tag_keys")),
        })
    }

    pub fn session_name(&self) -> &str {
        self.session_name.as_deref().unwrap_or("tflatch")
    }
}

/// An object, or a list of them.
fn blocks(config: &Config, name: &str) -> Result<Vec<Settings>> {
    let values = match config.settings.get(name) {
        None => &[],
        Some(Value::Array(items)) => items.as_slice(),
        Some(one) => std::slice::from_ref(one),
    };
    let block = |value: &Value| {
        value.as_object().map(|fields| Settings::from_iter(fields.clone())).ok_or_else(|| {
            Error::config(format!("the backend setting `{name}` is not an object"))
                .hint(format!("Write it as {name} = {{ role_arn = \"ARN\" }}."))
        })
    };
    values.iter().map(block).collect()
}

/// A number of seconds, or a duration such as `1h30m`.
fn seconds(text: &str) -> Result<i32> {
    let duration = || i32::try_from(text.parse::<SignedDuration>().ok()?.as_secs()).ok();
    text.parse().ok().or_else(duration).ok_or_else(|| {
        Error::config(format!("the role's duration {text:?} is not a length of time")).hint("Write it as 15m or 1h.")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::settings::tests::config;

    #[test]
    fn the_older_names_mean_the_same_role() {
        let roles = |settings| Role::in_settings(&config(settings, &[("AWS_ROLE_SESSION_NAME", "web")])).unwrap();
        let newer = roles(json!({"assume_role": {"role_arn": "r", "duration": "1h30m", "tags": {"a": "b"}}}));
        let older = json!({"role_arn": "r", "assume_role_duration_seconds": 5400, "assume_role_tags": {"a": "b"}});
        assert_eq!(newer, roles(older));
        assert_eq!((newer[0].seconds, newer[0].session_name()), (Some(5400), "tflatch"));
    }

    #[test]
    fn a_malformed_role_is_an_error_and_not_no_role() {
        for role in [json!("arn"), json!({"external_id": "x"}), json!({"role_arn": "r", "duration": "soon"})] {
            assert!(Role::in_settings(&config(json!({"assume_role": role}), &[])).is_err());
        }
    }
}
