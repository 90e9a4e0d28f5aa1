//! An Entra identity, and tokens for it. The SDK's bearer policy keeps a token until it nears its end.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use azure_core::cloud::CustomConfiguration;
use azure_core::credentials::{AccessToken, Secret, TokenCredential, TokenRequestOptions};
use azure_core::http::policies::{Policy, PolicyResult};
use azure_core::http::{ClientMethodOptions, Context, Request};
use azure_core::time::{Duration, OffsetDateTime};
use azure_identity::{
    ClientAssertion, ClientAssertionCredential, ClientAssertionCredentialOptions, ClientSecretCredential,
    ClientSecretCredentialOptions,
};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::Value;
use tflatch_core::{Config, Error, ErrorKind, Result};

use super::method::{Method, Proof, with_passed_over};
use super::{cli, managed};
use crate::cloud::Cloud;
use crate::error::{first_line, ours, through_sdk};
use crate::net::Http;

#[derive(Debug)]
pub struct Identity {
    method: Method,
    config: Config,
    cloud: Cloud,
    http: Http,
    /// Whom the first token was made out to, where the settings do not say.
    principal: OnceLock<String>,
}

impl Identity {
    pub fn new(config: &Config, cloud: &Cloud, http: &Http) -> Result<Arc<Self>> {
        let method = Method::choose(config)?;
        let (config, cloud, http) = (config.clone(), cloud.clone(), http.clone());
        Ok(Arc::new(Self { method, config, cloud, http, principal: OnceLock::new() }))
    }

    pub fn describe(&self) -> String {
        let principal = self.principal.get().map(|name| format!(", {name}")).unwrap_or_default();
        self.method.describe() + &principal
    }

    /// The subscription that the Azure CLI has selected, if that is how we sign in.
    pub async fn default_subscription(&self) -> Result<Option<String>> {
        match self.method {
            Method::Cli { .. } => cli::subscription(&self.config).await,
            _ => Ok(None),
        }
    }

    pub async fn token(&self, scope: &str) -> Result<AccessToken> {
        let token = match &self.method {
            Method::Application { tenant, client, proof } => return self.sign_in(tenant, client, proof, scope).await,
            Method::Managed { client } => managed::token(&self.config, client.as_deref(), scope).await,
            Method::Cli { tenant } => cli::token(&self.config, tenant.as_deref(), scope)
                .await
                .map_err(|error| with_passed_over(error, &self.config)),
        }?;
        // Either source may hand out a token from its cache, so only the token knows how long it has left.
        let claims = claims(&token).unwrap_or_default();
        if let Some(name) = ["upn", "unique_name", "appid", "oid"].iter().find_map(|claim| claims[claim].as_str()) {
            self.principal.get_or_init(|| name.to_owned());
        }
        let expiry = claims["exp"].as_i64().and_then(|seconds| OffsetDateTime::from_unix_timestamp(seconds).ok());
        Ok(AccessToken::new(token, expiry.unwrap_or_else(|| OffsetDateTime::now_utc() + Duration::minutes(10))))
    }

    async fn sign_in(&self, tenant: &str, client: &str, proof: &Proof, scope: &str) -> Result<AccessToken> {
        let mut authority = CustomConfiguration::default();
        authority.authority_host = self.cloud.login.to_string();
        let mut client_options = self.http.sdk_options();
        client_options.cloud = Some(Arc::new(authority.into()));
        client_options.per_call_policies.push(Arc::new(Refusals { who: self.describe() }));

        let failure = |error: azure_core::Error| {
            ours(&error).unwrap_or_else(|| {
                Error::new(ErrorKind::Credentials, format!("Entra gave no usable token for {}", self.describe()))
            })
        };
        let assertion = match proof {
            Proof::Secret(secret) => {
                let options = Some(ClientSecretCredentialOptions { client_options });
                let credential = ClientSecretCredential::new(tenant, client.to_owned(), secret.clone(), options);
                return credential.map_err(failure)?.get_token(&[scope], None).await.map_err(failure);
            }
            Proof::Certificate(certificate) => {
                let origin = self.cloud.login.origin().ascii_serialization();
                certificate.assertion(client, &format!("{origin}/{tenant}/oauth2/v2.0/token"))?
            }
            Proof::OidcToken(token) => token.clone(),
            Proof::Pipelines { provider, connection } => provider.pipelines(&self.http, connection).await?,
            Proof::GitHub(provider) => provider.github(&self.http, self.cloud.exchange).await?,
        };
        let options = Some(ClientAssertionCredentialOptions { client_options });
        let credential = ClientAssertionCredential::new(tenant.into(), client.into(), Ready(assertion), options);
        credential.map_err(failure)?.get_token(&[scope], None).await.map_err(failure)
    }
}

fn claims(token: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}

#[async_trait]
impl TokenCredential for Identity {
    async fn get_token(&self, scopes: &[&str], _: Option<TokenRequestOptions<'_>>) -> azure_core::Result<AccessToken> {
        self.token(&scopes.join(" ")).await.map_err(through_sdk)
    }
}

#[derive(Debug)]
struct Ready(Secret);

#[async_trait]
impl ClientAssertion for Ready {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        Ok(self.0.secret().to_owned())
    }
}

/// Reads Entra's refusals before the SDK does, which cannot parse one that has a line break in its text.
#[derive(Debug)]
struct Refusals {
    who: String,
}

#[async_trait]
impl Policy for Refusals {
    async fn send(&self, context: &Context, request: &mut Request, next: &[Arc<dyn Policy>]) -> PolicyResult {
        let reply = next[0].send(context, request, &next[1..]).await?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        let body: Value = serde_json::from_slice(&reply.into_body().collect().await?).unwrap_or_default();
        let reason = body["error_description"].as_str().map_or_else(|| format!("status {status}"), first_line);
        let error = match u16::from(status) {
            429 | 500.. => Error::new(ErrorKind::Backend, format!("Entra could not sign in {}: {reason}", self.who))
                .hint("The service is busy or failing. Try again shortly."),
            _ => Error::new(ErrorKind::Credentials, format!("Entra refused {}: {reason}", self.who))
                .hint("Check the tenant, the client ID and that credential, or unset ARM_CLIENT_ID to use `az login`."),
        };
        Err(through_sdk(error))
    }
}
