//! The backend's settings, and the variables that stand in for them.

use tflatch_core::{Config, Error, Result, StoreKey};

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

/// Equal for configurations that differ in nothing but which of a container's states they name.
pub fn store(config: &Config) -> Result<StoreKey> {
    let names = config.settings.iter().map(|(name, _)| name).filter(|name| !matches!(*name, "key" | "snapshot"));
    let settings: Vec<_> = names.filter_map(|name| Some((name, config.settings.text(name)?))).collect();
    let files: Vec<_> =
        settings.iter().filter(|(name, _)| name.ends_with("_path")).map(|(_, path)| config.dir.join(path)).collect();
    let variables: Vec<_> = config.env.iter().filter(|(name, _)| name.starts_with("ARM_")).collect();
    Ok(StoreKey::of((account(config)?, optional_container(config)?, settings, files, variables)))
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

    #[test]
    fn a_store_is_a_container_and_an_identity() {
        let store = |settings: &[(&str, &str)]| store(&config(settings, &[])).unwrap();
        assert_eq!(store(&[]), store(&[("key", "other"), ("sas_token", "")]));
        assert_ne!(store(&[]), store(&[("container_name", "other")]));
        assert_ne!(store(&[("access_key", "one")]), store(&[("access_key", "two")]));
    }
}
