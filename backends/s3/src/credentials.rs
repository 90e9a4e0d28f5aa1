//! Finds credentials in Terraform's order. The SDK's own chain has another order, and would not take its variables
//! and STS endpoint from the configuration.

use aws_config::credential_process::CredentialProcessProvider;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::client::EndpointMode;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::profile::Profile;
use aws_config::provider_config::ProviderConfig;
use aws_config::sso::SsoCredentialsProvider;
use aws_config::{Region, imds};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use tflatch_core::{Config, Error, ErrorKind, Result};

use crate::error::innermost;
use crate::profiles::Profiles;
use crate::roles::{Role, WebToken};
use crate::sts::Sts;

const HOW_TO_SUPPLY: &str = "Use the environment that Terraform runs in: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and \
    AWS_SECRET_ACCESS_KEY.";

pub struct Sources<'a> {
    pub config: &'a Config,
    pub profiles: &'a Profiles,
    pub sts: &'a Sts,
    pub providers: ProviderConfig,
}

impl Sources<'_> {
    pub async fn credentials(&self) -> Result<Credentials> {
        let mut credentials = self.first().await.map_err(|error| self.profiles.with_unread(error))?;
        for role in Role::in_settings(self.config)? {
            credentials = self.sts.assume(credentials, role).await?;
        }
        Ok(credentials)
    }

    async fn first(&self) -> Result<Credentials> {
        let Config { settings, env, .. } = self.config;
        match (settings.text("access_key"), settings.text("secret_key"), settings.text("token")) {
            (Some(id), Some(secret), token) => return Ok(keys(&id, &secret, token.as_deref())),
            (None, None, None) => {}
            _ => {
                return Err(unusable("the backend settings hold only part of a key pair")
                    .hint("Set both access_key and secret_key, or neither."));
            }
        }
        if let Some((role, token)) = Role::web_identity_in_settings(self.config)? {
            return self.sts.assume_with_token(role, token).await;
        }
        // Since Terraform 1.7, a profile in the settings beats the environment. One in AWS_PROFILE does not.
        if settings.get("profile").is_none() || self.config.flag("use_legacy_workflow", &[])? == Some(true) {
            if let Some(credentials) = self.environment() {
                return Ok(credentials);
            }
            if let Some(file) = env.get("AWS_WEB_IDENTITY_TOKEN_FILE") {
                let role = Role::web_identity_in_env(self.config)?;
                return self.sts.assume_with_token(role, WebToken::read(self.config, file)?).await;
            }
        }
        let older =
            "Terraform before 1.7 uses the keys in the environment instead. For that, add -c use_legacy_workflow=true.";
        let with_older = |error: Error| if self.environment().is_some() { error.hint(older) } else { error };
        match self.profiles.selected().map_err(with_older)? {
            Some(profile) => self.profile_chain(profile).await,
            None => self.machine().await,
        }
    }

    fn environment(&self) -> Option<Credentials> {
        let env = &self.config.env;
        let id = env.first(&["AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY"])?;
        let secret = env.first(&["AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY"])?;
        Some(keys(id, secret, env.get("AWS_SESSION_TOKEN")))
    }

    /// Follows `source_profile` to a profile with credentials of its own, then assumes each role on the way back.
    async fn profile_chain(&self, selected: &Profile) -> Result<Credentials> {
        let mut profile = selected;
        let mut roles = Vec::new();
        let mut visited = Vec::new();
        let mut credentials = loop {
            // A source's keys are used as they are, even if it names a role too.
            if let Some(credentials) = profile_keys(profile).filter(|_| !visited.is_empty()) {
                break credentials;
            }
            if visited.contains(&profile.name()) {
                return Err(unusable(format!("the AWS profile {:?} is its own source_profile", profile.name()))
                    .hint("End the chain of source_profile settings at a profile that has credentials."));
            }
            visited.push(profile.name());
            let role = Role::in_profile(profile)?;
            match (profile.get("source_profile"), profile.get("web_identity_token_file"), role) {
                (None, Some(file), Some(role)) => {
                    break self.sts.assume_with_token(role, WebToken::read(self.config, file)?).await?;
                }
                (source, _, role) => {
                    roles.extend(role);
                    match source {
                        Some(source) => profile = self.profiles.named(source)?,
                        None => break self.profile_source(profile).await?,
                    }
                }
            }
        };
        for role in roles.into_iter().rev() {
            credentials = self.sts.assume(credentials, role).await?;
        }
        Ok(credentials)
    }

    async fn profile_source(&self, profile: &Profile) -> Result<Credentials> {
        let name = profile.name();
        if let Some(credentials) = profile_keys(profile) {
            Ok(credentials)
        } else if let Some(source) = profile.get("credential_source") {
            match source {
                "Environment" => self.environment().ok_or_else(|| {
                    unusable(format!("the AWS profile {name:?} needs keys in the environment")).hint(HOW_TO_SUPPLY)
                }),
                "EcsContainer" => self.container().await,
                "Ec2InstanceMetadata" => self.instance().await,
                _ => Err(unusable(format!("the AWS profile {name:?} has an unknown credential_source"))
                    .hint("Set it to Environment, EcsContainer or Ec2InstanceMetadata.")),
            }
        } else if profile.get("sso_session").or(profile.get("sso_start_url")).is_some() {
            self.sso(profile).await
        } else if let Some(command) = profile.get("credential_process") {
            // Neither the command nor its output is shown: either can hold a secret.
            self.ask(CredentialProcessProvider::new(command.to_owned())).await.map_err(|_| {
                unusable(format!("the credential_process of the AWS profile {name:?} gave no credentials"))
                    .hint("Run its command yourself to see why. If it is only slow, allow longer with --timeout.")
            })
        } else if profile.get("login_session").is_some() {
            Err(needs_export(name, "uses `aws login`"))
        } else {
            self.machine().await
        }
    }

    async fn sso(&self, profile: &Profile) -> Result<Credentials> {
        let name = profile.name();
        let session = profile.get("sso_session");
        let setting = |key: &str| {
            let shared = session.and_then(|session| self.profiles.sso_session(session, key));
            shared.or_else(|| profile.get(key)).map(str::to_owned).ok_or_else(|| {
                unusable(format!("the AWS profile {name:?} has no {key}")).hint("Set it up with `aws configure sso`.")
            })
        };
        let mut provider = SsoCredentialsProvider::builder()
            .configure(&self.providers)
            .account_id(setting("sso_account_id")?)
            .role_name(setting("sso_role_name")?)
            .start_url(setting("sso_start_url")?)
            .region(Region::new(setting("sso_region")?));
        provider.set_session_name(session.map(str::to_owned));
        self.ask(provider.build()).await.map_err(|cause| {
            unusable(format!("the AWS profile {name:?} is not signed in to SSO: {cause}"))
                .hint("Sign in with `aws sso login --profile NAME`.")
        })
    }

    async fn machine(&self) -> Result<Credentials> {
        let variables = ["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"];
        if variables.iter().any(|name| self.config.env.get(name).is_some()) {
            self.container().await
        } else {
            self.instance().await
        }
    }

    async fn container(&self) -> Result<Credentials> {
        self.ask(EcsCredentialsProvider::builder().configure(&self.providers).build()).await.map_err(|cause| {
            unusable(format!("the container's credentials endpoint gave no credentials: {cause}")).hint(HOW_TO_SUPPLY)
        })
    }

    async fn instance(&self) -> Result<Credentials> {
        let config = self.config;
        let none = || unusable("found no AWS credentials").hint(HOW_TO_SUPPLY);
        let disabled = config.env.get("AWS_EC2_METADATA_DISABLED").is_some_and(|v| v.eq_ignore_ascii_case("true"));
        if disabled || config.flag("skip_metadata_api_check", &[])? == Some(true) {
            return Err(none());
        }
        let mut client = imds::Client::builder().configure(&self.providers);
        if let Some(mode) = config.settings.text("ec2_metadata_service_endpoint_mode") {
            client = client.endpoint_mode(mode.parse::<EndpointMode>().map_err(|_| {
                Error::config("`ec2_metadata_service_endpoint_mode` is not valid").hint("Set it to IPv4 or IPv6.")
            })?);
        }
        let variables = ["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_METADATA_URL"];
        if let Some(url) = config.text("ec2_metadata_service_endpoint", &variables) {
            client = client.endpoint(url).map_err(|_| {
                Error::config("the EC2 metadata endpoint is not a URL")
                    .hint("Check ec2_metadata_service_endpoint and AWS_EC2_METADATA_SERVICE_ENDPOINT.")
            })?;
        }
        // Away from EC2 nothing answers, and that is the usual way to have no credentials, so it is kept short.
        let client = client.operation_timeout(config.timeout / 4).build();
        let provider = ImdsCredentialsProvider::builder().configure(&self.providers).imds_client(client).build();
        self.ask(provider).await.map_err(|_| none().hint("The EC2 metadata service gave none either."))
    }

    /// Fails with just the cause, for the caller to put in words.
    async fn ask(&self, provider: impl ProvideCredentials) -> Result<Credentials, String> {
        match tokio::time::timeout(self.config.timeout, provider.provide_credentials()).await {
            Ok(answer) => answer.map_err(|cause| innermost(&cause)),
            Err(_) => Err("no answer in time".to_owned()),
        }
    }
}

fn keys(id: &str, secret: &str, token: Option<&str>) -> Credentials {
    let token = token.map(str::trim).filter(|token| !token.is_empty());
    Credentials::new(id.trim(), secret.trim(), token.map(str::to_owned), None, "keys")
}

fn profile_keys(profile: &Profile) -> Option<Credentials> {
    let value = |name| profile.get(name).filter(|value| !value.is_empty());
    Some(keys(value("aws_access_key_id")?, value("aws_secret_access_key")?, value("aws_session_token")))
}

pub fn unusable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Credentials, message)
}

pub fn needs_export(profile: &str, reason: &str) -> Error {
    unusable(format!("the AWS profile {profile:?} {reason}, which tflatch cannot do for you"))
        .hint("Put its credentials in the environment with `aws configure export-credentials --format env`.")
}
