//! Azure Resource Manager, which knows an account's keys and its blob endpoint.

use azure_core::credentials::Secret;
use reqwest::RequestBuilder;
use serde_json::Value;
use tflatch_core::{Config, Error, ErrorKind, Result};
use url::Url;

use super::identity::Identity;
use crate::cloud::{Cloud, https};
use crate::error::{first_line, with_near_names};
use crate::net::Http;
use crate::settings::{self, spelling};

const ACCOUNTS: [&str; 3] = ["providers", "Microsoft.Storage", "storageAccounts"];

pub struct Manager<'a> {
    http: &'a Http,
    base: &'a Url,
    token: Secret,
    who: String,
    subscription: String,
    group: &'a str,
    account: &'a str,
}

impl<'a> Manager<'a> {
    pub async fn sign_in(
        identity: &Identity,
        account: &'a str,
        group: &'a str,
        config: &Config,
        cloud: &'a Cloud,
        http: &'a Http,
    ) -> Result<Self> {
        let subscription = async {
            match settings::text(config, "subscription_id") {
                None => identity.default_subscription().await,
                configured => Ok(configured),
            }
        };
        let scope = format!("{}/.default", cloud.manager_audience);
        let (token, subscription) = tokio::join!(identity.token(&scope), subscription);
        let token = token?.token;
        let subscription = subscription?.ok_or_else(|| {
            Error::config("the backend setting `subscription_id` is missing")
                .hint("Resource Manager needs it. Pass -c subscription_id=ID, or set ARM_SUBSCRIPTION_ID.")
        })?;
        Ok(Self { http, base: &cloud.manager, token, who: identity.describe(), subscription, group, account })
    }

    pub async fn key(&self) -> Result<String> {
        let need = "It needs Microsoft.Storage/storageAccounts/listKeys/action, as in the role Storage Account Key \
                    Operator Service Role. If it has a blob data role, pass -c use_azuread_auth=true.";
        let reply = self.ask(self.http.post(self.account_url(&["listKeys"])), "the keys", need).await?;
        let is_full = |key: &&Value| key["permissions"].as_str().is_none_or(|text| text.eq_ignore_ascii_case("full"));
        let key = reply["keys"].as_array().into_iter().flatten().filter(is_full).find_map(|key| key["value"].as_str());
        key.map(str::to_owned).ok_or_else(|| self.lacks("key"))
    }

    pub async fn blob_endpoint(&self) -> Result<Url> {
        let need = "It needs Microsoft.Storage/storageAccounts/read, as in the role Reader.";
        let reply = self.ask(self.http.get(self.account_url(&[])), "the properties", need).await?;
        let endpoint = reply["properties"]["primaryEndpoints"]["blob"].as_str();
        https(endpoint.ok_or_else(|| self.lacks("blob endpoint"))?, "blob")
    }

    fn lacks(&self, what: &str) -> Error {
        Error::new(ErrorKind::Backend, format!("Resource Manager gave no {what} for the account {}", self.account))
    }

    fn account_url(&self, action: &[&str]) -> Url {
        self.url(&[&["resourceGroups", self.group][..], &ACCOUNTS, &[self.account], action].concat())
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["subscriptions", &self.subscription]).extend(path);
        }
        url.set_query(Some("api-version=2023-01-01"));
        url
    }

    async fn ask(&self, request: RequestBuilder, what: &str, need: &str) -> Result<Value> {
        let reply = self.http.send(request.bearer_auth(self.token.secret())).await?;
        let (status, body) = (reply.status.as_u16(), reply.json());
        let code = body["error"]["code"].as_str().map(first_line).unwrap_or_default();
        let said = format!("{status} {code}").trim_end().to_owned();
        let Self { who, account, group, subscription, .. } = self;
        let refused =
            |kind| Error::new(kind, format!("Resource Manager refused {what} of {account} to {who} ({said})"));
        Err(match status {
            200 => return Ok(body),
            401 => refused(ErrorKind::Credentials)
                .hint(format!("Check that {} is the tenant of subscription {subscription}.", spelling("tenant_id"))),
            403 => refused(ErrorKind::Denied).hint(need),
            409 if code == "ScopeLocked" => refused(ErrorKind::Denied)
                .hint("A read-only lock on the account forbids listing its keys. Pass -c use_azuread_auth=true."),
            404 => {
                let message = format!(
                    "there is no storage account {account} in resource group {group} of subscription {subscription} ({said})"
                );
                let missing = Error::new(ErrorKind::NoSuchState, message)
                    .hint(format!("Check the two names, and {}.", spelling("subscription_id")));
                with_near_names(missing, "accounts", &format!("{group}/{account}"), self.accounts().await)
            }
            _ => Error::new(ErrorKind::Backend, format!("Resource Manager answered {said} for {what} of {account}")),
        })
    }

    /// The subscription's accounts as `GROUP/ACCOUNT`, as far as we may see them.
    async fn accounts(&self) -> Vec<String> {
        let request = self.http.get(self.url(&ACCOUNTS)).bearer_auth(self.token.secret());
        let body = self.http.send(request).await.map(|reply| reply.json()).unwrap_or_default();
        let name = |account: &Value| {
            let id = account["id"].as_str()?;
            Some(format!("{}/{}", id.split('/').nth(4)?, id.rsplit('/').next()?))
        };
        body["value"].as_array().into_iter().flatten().filter_map(name).collect()
    }
}
