//! The backend's settings, and the blob that they name.

use std::hash::{DefaultHasher, Hash, Hasher};

use percent_encoding::percent_decode_str;
use tflatch_core::{Config, DEFAULT_WORKSPACE, Error, Locator, Result, State, StateKey, Tool};

use crate::{NAME, address, cloud};

/// What comes between the key and the workspace in a blob's name.
pub const WORKSPACE_MARK: &str = "env:";

/// The settings that say how to reach an account and hold no secret, so a suggested command may repeat them.
const PUBLIC: &[&str] = &[
    "environment",
    "metadata_host",
    "dns_zone",
    "lookup_blob_endpoint",
    "resource_group_name",
    "subscription_id",
    "tenant_id",
    "client_id",
    "use_azuread_auth",
    "use_oidc",
    "use_msi",
    "msi_endpoint",
    "use_aks_workload_identity",
    "ado_pipeline_service_connection_id",
    "ado_service_connection_id",
];

/// The variables that stand in for a setting: those of Terraform, then any that only OpenTofu reads.
fn variables(name: &str) -> Vec<String> {
    let irregular: &[&str] = match name {
        "storage_account_name" | "container_name" | "key" | "resource_group_name" | "dns_zone" => &[],
        "ado_service_connection_id" => &[],
        "use_azuread_auth" => &["ARM_USE_AZUREAD"],
        "lookup_blob_endpoint" => &["ARM_USE_DNS_ZONE_ENDPOINT"],
        "metadata_host" => &["ARM_METADATA_HOSTNAME", "ARM_METADATA_HOST"],
        "oidc_request_url" => &["ARM_OIDC_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_URL", "SYSTEM_OIDCREQUESTURI"],
        "oidc_request_token" => &["ARM_OIDC_REQUEST_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN", "SYSTEM_ACCESSTOKEN"],
        "ado_pipeline_service_connection_id" => &[
            "ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID",
            "ARM_OIDC_AZURE_SERVICE_CONNECTION_ID",
            "AZURESUBSCRIPTION_SERVICE_CONNECTION_ID",
        ],
        _ => return vec![format!("ARM_{}", name.to_ascii_uppercase())],
    };
    irregular.iter().map(|&name| name.to_owned()).collect()
}

/// A setting or its variable, exactly as written.
pub fn verbatim(config: &Config, name: &str) -> Option<String> {
    config.text(name, &variables(name).iter().map(String::as_str).collect::<Vec<_>>())
}

/// A setting or its variable, without the space or line end that pasting adds.
pub fn text(config: &Config, name: &str) -> Option<String> {
    verbatim(config, name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

pub fn flag(config: &Config, name: &str) -> Result<Option<bool>> {
    config.flag(name, &variables(name).iter().map(String::as_str).collect::<Vec<_>>())
}

pub fn is_on(config: &Config, name: &str) -> Result<bool> {
    Ok(flag(config, name)? == Some(true))
}

/// A setting as its user may know it: "`access_key` (ARM_ACCESS_KEY)".
pub fn spelling(name: &str) -> String {
    variables(name).first().map_or_else(|| format!("`{name}`"), |variable| format!("`{name}` ({variable})"))
}

/// The account's name. It becomes part of the host that credentials go to, so nothing else may pass for one.
pub fn account(config: &Config) -> Result<String> {
    let name = config.require("storage_account_name", &[])?.to_ascii_lowercase();
    if (3..=24).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric()) {
        return Ok(name);
    }
    Err(Error::config("the storage account's name is not valid")
        .hint("`storage_account_name` is 3 to 24 letters and digits, with no domain after it."))
}

pub fn container(config: &Config) -> Result<String> {
    let name = config.require("container_name", &[])?;
    let plain = name.strip_prefix('$').unwrap_or(&name);
    if (3..=63).contains(&plain.len()) && plain.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
        return Ok(name);
    }
    Err(Error::config("the container's name is not valid")
        .hint("`container_name` is 3 to 63 lower-case letters, digits and hyphens."))
}

/// The container, unless the configuration stops at the account.
pub fn optional_container(config: &Config) -> Result<Option<String>> {
    config.settings.get("container_name").map(|_| container(config)).transpose()
}

/// The key as Azure stores it, with a backslash read as a slash.
///
/// OpenTofu escapes a key for the URL and Terraform does not, so there `%20` is a space and `?` ends the name.
pub fn key(config: &Config) -> Result<String> {
    let key = config.require("key", &[])?.replace('\\', "/");
    let as_terraform = percent_decode_str(key.split('?').next().unwrap_or_default()).decode_utf8_lossy();
    match config.tool {
        _ if config.from_address || as_terraform == key => Ok(key),
        Some(Tool::OpenTofu) => Ok(key),
        Some(Tool::Terraform) if !key.contains('?') => Ok(as_terraform.into_owned()),
        _ => {
            let (account, container) = (account(config)?, container(config)?);
            let [terraform, tofu] = [&*as_terraform, &key].map(|key| address::format(&account, &container, key));
            Err(Error::config("Terraform and OpenTofu take this `key` for different blobs")
                .hint(format!("Give the address instead: {terraform} for Terraform, or {tofu} for OpenTofu.")))
        }
    }
}

/// Equal for configurations that differ in nothing but which of a container's states they name.
pub fn store(config: &Config) -> Result<StoreKey> {
    let names = config.settings.iter().map(|(name, _)| name).filter(|name| !matches!(*name, "key" | "snapshot"));
    let settings: Vec<_> = names.filter_map(|name| Some((name, config.settings.text(name)?))).collect();
    let files: Vec<_> =
        settings.iter().filter(|(name, _)| name.ends_with("_path")).map(|(_, path)| config.dir.join(path)).collect();
    let variables: Vec<_> = config.env.iter().filter(|(name, _)| name.starts_with("ARM_")).collect();
    Ok(StoreKey::of((account(config)?, optional_container(config)?, settings, files, variables)))
}

/// Where one state is kept.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub account: String,
    pub container: String,
    pub key: String,
    pub workspace: String,
}

impl Place {
    pub fn of(config: &Config) -> Result<Self> {
        let (account, container, key) = (account(config)?, container(config)?, key(config)?);
        // A URL would lose such a name, and then mean the container.
        if matches!(key.as_str(), "." | "..") {
            return Err(Error::config(format!("`{key}` cannot be a blob's name")).hint("Check the setting `key`."));
        }
        Ok(Self { account, container, key, workspace: config.workspace.clone() })
    }

    pub fn blob(&self) -> String {
        match self.workspace.as_str() {
            DEFAULT_WORKSPACE => self.key.clone(),
            workspace => format!("{}{WORKSPACE_MARK}{workspace}", self.key),
        }
    }

    pub fn state(&self, config: &Config) -> State {
        let address = address::format(&self.account, &self.container, &self.key);
        let settings = PUBLIC
            .iter()
            .filter_map(|&name| Some((name, config.settings.text(name)?)))
            .filter(|(name, value)| !matches!((*name, value.as_str()), ("environment", "public") | (_, "false")));
        State {
            backend: NAME,
            workspace: self.workspace.clone(),
            key: StateKey {
                backend: NAME,
                server: cloud::name(config),
                name: format!("{}/{}/{}", self.account, self.container, self.blob()),
            },
            locator: Locator { target: address.clone(), settings: settings.collect() },
            address,
        }
    }
}

/// The key and workspace that a blob's name stands for.
pub fn split_workspace(blob: &str) -> (&str, Option<&str>) {
    let mut splits = blob.match_indices(WORKSPACE_MARK).map(|(at, mark)| (&blob[..at], &blob[at + mark.len()..]));
    splits
        .find(|(key, workspace)| !key.is_empty() && is_workspace(workspace))
        .map_or((blob, None), |(key, workspace)| (key, Some(workspace)))
}

/// Whether Terraform would put `name` after the mark.
pub fn is_workspace(name: &str) -> bool {
    !name.is_empty() && name != DEFAULT_WORKSPACE && !name.contains('/')
}

#[cfg(test)]
pub mod tests {
    use tflatch_core::{Env, Settings};

    use super::*;

    /// A configuration of acme/tfstate/prod.tfstate, with `settings` laid over it.
    pub fn config(settings: &[(&str, &str)], env: &[(&str, &str)]) -> Config {
        let base = [("storage_account_name", "acme"), ("container_name", "tfstate"), ("key", "prod.tfstate")];
        Config::new(Settings::from_iter(base.iter().chain(settings).copied()), Env::from_iter(env.iter().copied()))
    }

    fn locate(config: &Config) -> State {
        Place::of(config).unwrap().state(config)
    }

    #[test]
    fn two_spellings_of_one_blob_are_one_state() {
        let by_workspace = Config { workspace: "dev".into(), ..config(&[("key", "a\\b")], &[]) };
        let by_key =
            config(&[("key", "a/benv:dev"), ("storage_account_name", "ACME")], &[("ARM_ENVIRONMENT", "global")]);
        assert_eq!(locate(&by_workspace).key.name, "acme/tfstate/a/benv:dev");
        assert_eq!(locate(&by_workspace).key, locate(&by_key).key);
        assert_eq!(locate(&by_workspace).address, "azurerm://acme/tfstate/a/b");
    }

    #[test]
    fn a_name_cannot_change_the_host_or_path() {
        for bad in [("storage_account_name", "example.com/"), ("container_name", "../other"), ("key", "..")] {
            assert!(Place::of(&config(&[bad], &[])).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_key_that_the_tools_read_differently_is_not_guessed_at() {
        let read = |text, tool| key(&Config { tool, ..config(&[("key", text)], &[]) });
        assert_eq!(read("a%20b", Some(Tool::Terraform)).unwrap(), "a b");
        assert_eq!(read("a%20b?", Some(Tool::OpenTofu)).unwrap(), "a%20b?");
        assert_eq!(read("100%#", None).unwrap(), "100%#");
        assert!(read("a%20b", None).is_err());
        assert_eq!(
            read("a?b", Some(Tool::Terraform)).unwrap_err().hints,
            [
                "Give the address instead: azurerm://acme/tfstate/a for Terraform, or azurerm://acme/tfstate/a%3Fb for OpenTofu."
            ]
        );
    }

    #[test]
    fn a_urls_cloud_beats_the_shells() {
        let shell = config(&[("environment", "china")], &[("ARM_METADATA_HOSTNAME", "cloud.test")]);
        assert_eq!(locate(&shell).key.server, "cloud.test");
        assert_eq!(locate(&Config { from_address: true, ..shell }).key.server, "core.chinacloudapi.cn");
    }

    #[test]
    fn a_locator_repeats_no_secret() {
        let settings = [("access_key", "k"), ("client_secret", "s"), ("use_oidc", "false"), ("environment", "china")];
        assert_eq!(locate(&config(&settings, &[])).locator.settings, [("environment", "china".to_owned())]);
    }

    #[test]
    fn a_store_is_a_container_and_an_identity() {
        let store = |settings: &[(&str, &str)]| store(&config(settings, &[])).unwrap();
        assert_eq!(store(&[]), store(&[("key", "other"), ("sas_token", "")]));
        assert_ne!(store(&[]), store(&[("container_name", "other")]));
        assert_ne!(store(&[("access_key", "one")]), store(&[("access_key", "two")]));
    }

    #[test]
    fn a_workspace_is_split_off_only_where_terraform_could_have_put_one() {
        assert_eq!(split_workspace("env:/a.tfstateenv:myenv:1"), ("env:/a.tfstate", Some("myenv:1")));
        for plain in ["env:dev", "aenv:", "aenv:default", "aenv:dev/b"] {
            assert_eq!(split_workspace(plain), (plain, None));
        }
    }
}
