//! The blob that the settings name.

use percent_encoding::percent_decode_str;
use tflatch_core::{Config, DEFAULT_WORKSPACE, Error, Locator, Result, State, StateKey, Tool};

use crate::settings::{account, container};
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
            .filter(|(name, value)| (*name, value.as_str()) != ("environment", "public"));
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::tests::config;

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
    fn a_locator_repeats_what_could_override_a_variable_but_no_secret() {
        let settings = [("access_key", "k"), ("client_secret", "s"), ("use_oidc", "false"), ("environment", "china")];
        let repeated = [("environment", "china".to_owned()), ("use_oidc", "false".to_owned())];
        assert_eq!(locate(&config(&settings, &[])).locator.settings, repeated);
    }

    #[test]
    fn a_workspace_is_split_off_only_where_terraform_could_have_put_one() {
        assert_eq!(split_workspace("env:/a.tfstateenv:myenv:1"), ("env:/a.tfstate", Some("myenv:1")));
        for plain in ["env:dev", "aenv:", "aenv:default", "aenv:dev/b"] {
            assert_eq!(split_workspace(plain), (plain, None));
        }
    }
}
