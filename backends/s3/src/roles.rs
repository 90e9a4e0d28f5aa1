//! Roles to assume, from wherever they are named, and the STS calls that assume them.

use std::collections::BTreeMap;

use aws_config::profile::Profile;
use aws_credential_types::Credentials;
use aws_sdk_sts::types::{PolicyDescriptorType, Tag};
use jiff::SignedDuration;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tflatch_core::{Config, Error, ErrorKind, Result, Settings};

use crate::credentials::{needs_export, unusable};
use crate::error::Call;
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
    arn: String,
    session_name: Option<String>,
    external_id: Option<String>,
    source_identity: Option<String>,
    seconds: Option<i32>,
    policy: Option<String>,
    policy_arns: Vec<String>,
    tags: BTreeMap<String, String>,
    transitive_tag_keys: Vec<String>,
}

pub struct WebToken(SecretString);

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

    fn session_name(&self) -> &str {
        self.session_name.as_deref().unwrap_or("tflatch")
    }

    fn policy_arns(&self) -> Option<Vec<PolicyDescriptorType>> {
        unless_empty(self.policy_arns.iter().map(|arn| PolicyDescriptorType::builder().arn(arn).build()).collect())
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

/// STS refuses some lists when they are present but empty.
fn unless_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}

pub struct Sts {
    pub config: aws_sdk_sts::Config,
    pub server: String,
}

impl Sts {
    fn client(&self, credentials: Credentials) -> aws_sdk_sts::Client {
        aws_sdk_sts::Client::from_conf(self.config.to_builder().credentials_provider(credentials).build())
    }

    fn call<'a>(&'a self, role: &Role, privilege: &'a str) -> Call<'a> {
        Call { action: format!("assume the role {}", role.arn), privilege, server: &self.server }
    }

    pub async fn assume(&self, credentials: Credentials, role: Role) -> Result<Credentials> {
        let tags = role.tags.iter().flat_map(|(key, value)| Tag::builder().key(key).value(value).build());
        let request = self
            .client(credentials)
            .assume_role()
            .role_arn(&role.arn)
            .role_session_name(role.session_name())
            .set_external_id(role.external_id.clone())
            .set_source_identity(role.source_identity.clone())
            .set_duration_seconds(role.seconds)
            .set_policy(role.policy.clone())
            .set_policy_arns(role.policy_arns())
            .set_tags(unless_empty(tags.collect()))
            .set_transitive_tag_keys(unless_empty(role.transitive_tag_keys.clone()));
        let output = request.send().await.map_err(|failure| self.call(&role, "sts:AssumeRole").failed(&failure))?;
        granted(output.credentials, &role)
    }

    pub async fn assume_with_token(&self, role: Role, token: WebToken) -> Result<Credentials> {
        let request = aws_sdk_sts::Client::from_conf(self.config.clone())
            .assume_role_with_web_identity()
            .role_arn(&role.arn)
            .role_session_name(role.session_name())
            .web_identity_token(token.0.expose_secret())
            .set_duration_seconds(role.seconds)
            .set_policy(role.policy.clone())
            .set_policy_arns(role.policy_arns());
        let call = self.call(&role, "sts:AssumeRoleWithWebIdentity");
        granted(request.send().await.map_err(|failure| call.failed(&failure))?.credentials, &role)
    }

    /// Terraform's guard against the wrong account. A lock table there could well have the same name, and be empty.
    pub async fn check_account(&self, credentials: Credentials, config: &Config) -> Result<()> {
        let allowed = strings(config.settings.get("allowed_account_ids"));
        let forbidden = strings(config.settings.get("forbidden_account_ids"));
        if allowed.is_empty() && forbidden.is_empty() {
            return Ok(());
        }
        let action = "find which account the credentials belong to".to_owned();
        let call = Call { action, privilege: "sts:GetCallerIdentity", server: &self.server };
        let identity = self.client(credentials).get_caller_identity().send().await;
        let account = identity.map_err(|failure| call.failed(&failure))?.account.unwrap_or_default();
        if forbidden.contains(&account) || !(allowed.is_empty() || allowed.contains(&account)) {
            return Err(unusable(format!("the backend does not allow the AWS account {account}"))
                .hint("Use credentials that its allowed_account_ids or forbidden_account_ids accept."));
        }
        Ok(())
    }
}

fn granted(credentials: Option<aws_sdk_sts::types::Credentials>, role: &Role) -> Result<Credentials> {
    let granted = credentials.ok_or_else(|| {
        Error::new(ErrorKind::Backend, format!("STS gave no credentials for the role {}", role.arn))
            .hint("Check that the sts endpoint is the service's API.")
    })?;
    let expiry = granted.expiration.try_into().ok();
    Ok(Credentials::new(granted.access_key_id, granted.secret_access_key, Some(granted.session_token), expiry, "role"))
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
