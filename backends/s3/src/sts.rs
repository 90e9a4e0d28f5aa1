//! The calls to STS: assuming a role, and asking whose credentials these are.

use aws_credential_types::Credentials;
use aws_sdk_sts::types::{PolicyDescriptorType, Tag};
use secrecy::ExposeSecret;
use tflatch_core::{Config, Error, ErrorKind, Result};

use crate::credentials::unusable;
use crate::error::Call;
use crate::roles::{Role, WebToken};
use crate::settings::strings;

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
            .set_policy_arns(policy_arns(&role))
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
            .set_policy_arns(policy_arns(&role));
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

fn policy_arns(role: &Role) -> Option<Vec<PolicyDescriptorType>> {
    unless_empty(role.policy_arns.iter().map(|arn| PolicyDescriptorType::builder().arn(arn).build()).collect())
}

/// STS refuses some lists when they are present but empty.
fn unless_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}
