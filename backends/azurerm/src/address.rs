//! `azurerm://ACCOUNT/CONTAINER/KEY` and blob URLs. An address can hold a SAS, so no error repeats one.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use tflatch_core::{Address, Error, Result, Settings};

use crate::cloud::{CLOUDS, ZONE_SUFFIX, is_zone};
use crate::place::split_workspace;

const FORMS: &str = "Write azurerm://ACCOUNT/CONTAINER/KEY, or https://ACCOUNT.blob.core.windows.net/CONTAINER/KEY.";

/// What [`parse`] would not read back as itself.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b' ');

pub fn format(account: &str, container: &str, key: &str) -> String {
    format!("azurerm://{account}/{container}/{}", utf8_percent_encode(key, ESCAPED))
}

pub fn parse(text: &str) -> Option<Result<Address>> {
    let (scheme, rest) = text.trim().split_once("://")?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    let host = host.to_ascii_lowercase();
    let settings = match scheme.to_ascii_lowercase().as_str() {
        "azurerm" if host.is_empty() => Err(Error::config("the address names no storage account").hint(FORMS)),
        "azurerm" if !host.contains('.') => Ok(Settings::from_iter([("storage_account_name", host)])),
        "azurerm" => from_host(&host),
        "https" | "http" if host.starts_with("portal.azure.") => {
            Err(Error::config("this is a page of the Azure portal, not a blob's URL")
                .hint("Open the blob in the portal and copy the field named URL."))
        }
        "https" | "http" if host.contains(".blob.") || host.contains(".dfs.") => from_host(&host),
        _ => return None,
    };
    Some(settings.and_then(|settings| with_path(settings, path, query)))
}

/// Only the account and the cloud are kept, and the host is built anew from them.
fn from_host(host: &str) -> Result<Settings> {
    let foreign = || {
        Error::config("the address's host is not a name of Azure Storage, so no credentials will be sent to it")
            .hint(FORMS)
            .hint("For a private cloud, use the first form with -c metadata_host=HOST.")
    };
    let host = host.strip_suffix(":443").unwrap_or(host).trim_end_matches('.');
    let (front, suffix) = host.split_once(".blob.").or_else(|| host.split_once(".dfs.")).ok_or_else(foreign)?;
    let front = front.strip_suffix(".privatelink").unwrap_or(front);
    let (account, place) = match front.split_once('.') {
        Some((account, zone)) if suffix == ZONE_SUFFIX && is_zone(zone) => (account, ("dns_zone", zone)),
        Some(_) => return Err(foreign()),
        None => {
            let cloud = CLOUDS.iter().find(|cloud| cloud.storage == suffix).ok_or_else(foreign)?;
            (front, ("environment", cloud.names[0]))
        }
    };
    if account.ends_with("-secondary") {
        return Err(Error::config("the address is that of a read-only replica, which does not show leases")
            .hint("Remove `-secondary` from the host."));
    }
    Ok(Settings::from_iter([("storage_account_name", account), place]))
}

fn with_path(mut settings: Settings, path: &str, query: &str) -> Result<Address> {
    let path = percent_decode_str(path).decode_utf8().map_err(|_| {
        Error::config("the address has a percent escape that is not UTF-8").hint("Write a literal % as %25.")
    })?;
    let (container, blob) = path.split_once('/').unwrap_or((&path, ""));
    if container.is_empty() && !blob.is_empty() {
        return Err(Error::config("the address names no container").hint(FORMS));
    }
    let (key, workspace) = split_workspace(blob);
    for (name, value) in [("container_name", container), ("key", key), ("sas_token", &sas(query))] {
        if !value.is_empty() {
            settings.set(name, value);
        }
    }
    Ok(Address { settings, workspace: workspace.map(str::to_owned) })
}

/// The SAS in a query, if any, without what would turn a request to another operation or an old copy of the blob.
fn sas(query: &str) -> String {
    let query = query.split_once('#').map_or(query, |(query, _)| query);
    let is = |pair: &str, name: &str| pair.split('=').next().is_some_and(|key| key.eq_ignore_ascii_case(name));
    let foreign = |pair: &&str| ["snapshot", "versionid", "comp", "restype"].iter().any(|name| is(pair, name));
    let pairs: Vec<_> = query.split('&').filter(|pair| !foreign(pair)).collect();
    if pairs.iter().any(|pair| is(pair, "sig")) { pairs.join("&") } else { String::new() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The settings as `name=value` in the order of their names, then the workspace.
    fn read(text: &str) -> String {
        let address = parse(text).unwrap().unwrap();
        let settings = address.settings.iter().map(|(name, value)| format!("{name}={}", value.as_str().unwrap()));
        settings.chain(address.workspace).collect::<Vec<_>>().join(" | ")
    }

    #[test]
    fn an_address_may_stop_at_any_level() {
        assert_eq!(read("azurerm://acme/"), "storage_account_name=acme");
        assert_eq!(read("AzureRM://Acme/tfstate"), "container_name=tfstate | storage_account_name=acme");
        assert_eq!(
            read(" azurerm://acme/tfstate/net/Prod #1.tfstateenv:dev\r\n"),
            "container_name=tfstate | key=net/Prod #1.tfstate | storage_account_name=acme | dev"
        );
    }

    #[test]
    fn a_url_gives_its_cloud_workspace_and_sas() {
        assert_eq!(
            read("https://acme.blob.core.chinacloudapi.cn/c1c/a%2Fb%20c+denv%3Adev?versionId=1&sp=r&sig=a%2Bb#top"),
            "container_name=c1c | environment=china | key=a/b c+d | sas_token=sp=r&sig=a%2Bb | \
             storage_account_name=acme | dev"
        );
        for (host, place) in [
            ("acme.blob.core.windows.net:443", "environment=public"),
            ("acme.privatelink.blob.core.windows.net", "environment=public"),
            ("ACME.dfs.core.usgovcloudapi.net", "environment=usgovernment"),
            ("acme.z07.blob.storage.azure.net", "dns_zone=z07"),
        ] {
            assert_eq!(read(&format!("https://{host}?snapshot=1")), format!("{place} | storage_account_name=acme"));
        }
    }

    #[test]
    fn other_hosts_are_refused_without_repeating_the_address() {
        for host in [
            "acme.blob.core.windows.net.example.com",
            "acme.blob.core.windows.net@example.com",
            "acme.blob.core.windows.net:8443",
            "example.com.blob.core.windows.net",
            "acme-secondary.blob.core.windows.net",
            "portal.azure.com",
        ] {
            let error = parse(&format!("https://{host}/tfstate/key?sig=hunter2")).unwrap().unwrap_err();
            assert!(!format!("{error:?}").contains("hunter2"));
        }
        for other in ["https://example.com/a.blob.core.windows.net/b", "s3://a.blob.b/c", "./acme"] {
            assert!(parse(other).is_none(), "{other}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_printed_address_reads_back(key in "([%?# /a2\n]|\\PC){1,12}") {
            prop_assert_eq!(parse(&format("acme", "tfstate", &key)).unwrap().unwrap().settings.text("key"), Some(key));
        }
    }
}
