//! How requests to the blob service are authorised, chosen in Terraform's order.

mod assertion;
mod cli;
mod identity;
mod managed;
mod manager;
mod method;
mod sas;
mod shared_key;

use std::sync::Arc;

use azure_core::http::policies::Policy;
use azure_core::http::policies::auth::BearerTokenAuthorizationPolicy;
use tflatch_core::{Config, Error, ErrorKind, Result};
use url::Url;

use self::identity::Identity;
use self::manager::Manager;
use self::sas::Sas;
use self::shared_key::SharedKey;
use crate::cloud::Cloud;
use crate::net::Http;
use crate::settings::{self, spelling};

/// The same in every cloud.
const STORAGE_SCOPE: &str = "https://storage.azure.com/.default";

pub enum Access {
    Key(Arc<SharedKey>),
    Sas(Arc<Sas>),
    Token(Arc<Identity>),
    /// The account's key, as Resource Manager gave it to the identity.
    ListedKey(Arc<SharedKey>, Arc<Identity>),
}

/// What a request needs the right to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Read,
    List,
    ListContainers,
    Write,
}

/// The way in to the account, and its blob endpoint.
pub async fn resolve(account: &str, config: &Config, cloud: &Cloud, http: &Http) -> Result<(Access, Url)> {
    let identity = || Identity::new(config, cloud, http);
    let group = settings::text(config, "resource_group_name");
    let must_look_up = settings::is_on(config, "lookup_blob_endpoint")?;
    let usual_endpoint = cloud.endpoint(account, config)?;
    // Whoever pastes a URL with a SAS means that SAS, though their shell may have another account's key.
    let pasted_sas = config.from_address
        && config.settings.get("sas_token").is_some()
        && config.settings.get("access_key").is_none();

    let access = if let Some(key) = settings::text(config, "access_key").filter(|_| !pasted_sas) {
        Access::Key(SharedKey::new(account, key)?)
    } else if let Some(token) = settings::text(config, "sas_token") {
        Access::Sas(Sas::new(&token)?)
    } else {
        match (settings::flag(config, "use_azuread_auth")?, &group) {
            // Terraform stops at the second case. An address has no resource group, and a login may well do.
            (Some(true), _) | (None, None) => Access::Token(identity()?),
            (_, Some(group)) => {
                let identity = identity()?;
                let manager = Manager::sign_in(&identity, account, group, config, cloud, http).await?;
                let (key, endpoint) = tokio::join!(manager.key(), manager.blob_endpoint());
                let access = Access::ListedKey(SharedKey::new(account, key?)?, identity.clone());
                // OpenTofu never looks the endpoint up, so its identity may have the right to list keys and no other.
                return Ok((access, if must_look_up { endpoint? } else { endpoint.unwrap_or(usual_endpoint) }));
            }
            (Some(false), None) => return Err(no_credentials()),
        }
    };
    if !must_look_up {
        return Ok((access, usual_endpoint));
    }
    let group = config.require("resource_group_name", &[]).map_err(|error| {
        error.hint(format!("{} asks Resource Manager, which needs it.", spelling("lookup_blob_endpoint")))
    })?;
    let endpoint = Manager::sign_in(&*identity()?, account, &group, config, cloud, http).await?.blob_endpoint().await?;
    Ok((access, endpoint))
}

fn no_credentials() -> Error {
    Error::new(ErrorKind::Credentials, "no Azure credentials were found")
        .hint("Set the ARM_* variables that Terraform runs with, such as ARM_ACCESS_KEY or ARM_SAS_TOKEN.")
        .hint("Or run `az login`, and pass -c use_azuread_auth=true or -c resource_group_name=NAME.")
}

impl Access {
    pub fn policy(&self) -> Arc<dyn Policy> {
        match self {
            Self::Key(key) | Self::ListedKey(key, _) => key.clone(),
            Self::Sas(sas) => sas.clone(),
            Self::Token(identity) => Arc::new(BearerTokenAuthorizationPolicy::new(identity.clone(), [STORAGE_SCOPE])),
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Key(_) => "the access key".to_owned(),
            Self::Sas(_) => "the SAS token".to_owned(),
            Self::Token(identity) => identity.describe(),
            Self::ListedKey(_, identity) => format!("the account key fetched by {}", identity.describe()),
        }
    }

    /// What to do when the server does not accept the credential.
    pub fn validity_hint(&self) -> String {
        match self {
            Self::Key(_) => format!(
                "Check that {} is a current key of this account, and that this machine's clock is right.",
                spelling("access_key")
            ),
            Self::ListedKey(..) => "Check that this machine's clock is right.".to_owned(),
            Self::Sas(sas) => match sas.expired() {
                Some(expiry) => format!("The SAS token expired at {expiry}."),
                None => format!("Check that {} is whole, and was made for this container.", spelling("sas_token")),
            },
            Self::Token(_) => format!(
                "Check that {} is the tenant of the storage account. The identity needs the role Storage Blob Data \
                 Contributor there, or Storage Blob Data Reader just to look.",
                spelling("tenant_id")
            ),
        }
    }

    /// What to do when the credential is good but not enough.
    pub fn privilege_hint(&self, need: Need) -> String {
        let (permission, role, scope) = match need {
            Need::Read => ("read (r)", "Reader", "container"),
            Need::List => ("list (l)", "Reader", "container"),
            Need::ListContainers => ("list (l)", "Reader", "storage account"),
            Need::Write => ("write (w)", "Contributor", "container"),
        };
        match self {
            Self::Sas(_) => format!("The SAS token needs the {permission} permission on the {scope}."),
            Self::Token(_) => format!(
                "It needs the role Storage Blob Data {role} on the {scope}; Owner and Contributor do not include it. \
                 If it may list the account's keys, pass -c resource_group_name=NAME -c use_azuread_auth=false."
            ),
            Self::Key(_) | Self::ListedKey(..) => "A key has every right, so check the account's settings.".to_owned(),
        }
    }
}
