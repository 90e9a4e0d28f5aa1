//! Which Azure: the public one, a sovereign one, or one that a metadata host describes.

use tflatch_core::{Config, Error, ErrorKind, Result, Tool};
use url::Url;

use crate::net::Http;
use crate::settings;

/// The suffix of accounts that have a DNS zone of their own: `ACCOUNT.z07.blob.storage.azure.net`.
pub const ZONE_SUFFIX: &str = "storage.azure.net";

pub struct Known {
    /// The values of `environment`. The first is the usual one.
    pub names: &'static [&'static str],
    pub storage: &'static str,
    login: &'static str,
    manager: &'static str,
    exchange: &'static str,
}

const PUBLIC_EXCHANGE: &str = "api://AzureADTokenExchange";

pub const CLOUDS: [Known; 3] = [
    Known {
        names: &["public", "global", "canary"],
        storage: "core.windows.net",
        login: "https://login.microsoftonline.com",
        manager: "https://management.azure.com",
        exchange: PUBLIC_EXCHANGE,
    },
    Known {
        names: &["usgovernment", "usgovernmentl4", "usgovernmentl5", "dod"],
        storage: "core.usgovcloudapi.net",
        login: "https://login.microsoftonline.us",
        manager: "https://management.usgovcloudapi.net",
        exchange: "api://AzureADTokenExchangeUSGov",
    },
    Known {
        names: &["china"],
        storage: "core.chinacloudapi.cn",
        login: "https://login.chinacloudapi.cn",
        manager: "https://management.chinacloudapi.cn",
        exchange: "api://AzureADTokenExchangeChina",
    },
];

pub fn is_zone(text: &str) -> bool {
    text.strip_prefix('z').is_some_and(|n| (1..=3).contains(&n.len()) && n.bytes().all(|b| b.is_ascii_digit()))
}

fn known(config: &Config) -> Result<&'static Known> {
    let name = settings::text(config, "environment").map_or_else(|| "public".into(), |name| name.to_lowercase());
    CLOUDS.iter().find(|cloud| cloud.names.contains(&name.as_str())).ok_or_else(|| {
        Error::config(format!("`{name}` is not an Azure environment"))
            .hint(format!("Set {} to public, usgovernment or china.", settings::spelling("environment")))
    })
}

/// A URL names its cloud, whatever metadata host the shell has for another.
fn metadata_host(config: &Config) -> Option<String> {
    if config.from_address && config.settings.get("environment").is_some() {
        return config.settings.text("metadata_host");
    }
    settings::text(config, "metadata_host")
}

/// What tells this cloud from others, without asking the network.
pub fn name(config: &Config) -> String {
    metadata_host(config).unwrap_or_else(|| known(config).map_or("", |cloud| cloud.storage).to_owned())
}

#[derive(Debug, Clone)]
pub struct Cloud {
    storage: String,
    pub login: Url,
    /// Azure Resource Manager, and the resource that its tokens are for.
    pub manager: Url,
    pub manager_audience: String,
    /// The audience to ask of GitHub's OIDC provider.
    pub exchange: &'static str,
}

impl Cloud {
    pub async fn of(config: &Config, http: &Http) -> Result<Self> {
        if let Some(host) = metadata_host(config) {
            return Self::described_by(&host, config, http).await;
        }
        let known = known(config)?;
        Ok(Self {
            storage: known.storage.to_owned(),
            login: https(known.login, "Entra")?,
            manager: https(known.manager, "Resource Manager")?,
            manager_audience: known.manager.to_owned(),
            // A federated credential trusts one audience, and Terraform asks for the public one in every cloud.
            exchange: if config.likely_tool == Tool::OpenTofu { known.exchange } else { PUBLIC_EXCHANGE },
        })
    }

    async fn described_by(host: &str, config: &Config, http: &Http) -> Result<Self> {
        let check = format!("{} is a host name, such as management.azure.com.", settings::spelling("metadata_host"));
        let url = Url::parse(&format!("https://{host}/metadata/endpoints?api-version=2022-09-01"))
            .ok()
            .filter(|_| !host.contains("://"))
            .ok_or_else(|| Error::config("the metadata host is not a host name").hint(&check))?;
        let reply = http.send(http.get(url)).await.map_err(|error| error.hint(&check))?;
        let document = reply.json();
        let field = |pointer: &str| {
            document.pointer(pointer).and_then(|value| value.as_str()).ok_or_else(|| {
                let message =
                    format!("the metadata host did not describe a cloud: {}, with no {pointer}", reply.status);
                Error::new(ErrorKind::Backend, message).hint(&check)
            })
        };
        let audience =
            if config.likely_tool == Tool::OpenTofu { "/authentication/audiences/0" } else { "/resourceManager" };
        Ok(Self {
            storage: field("/suffixes/storage")?.to_owned(),
            login: https(field("/authentication/loginEndpoint")?, "Entra")?,
            manager: https(field("/resourceManager")?, "Resource Manager")?,
            manager_audience: field(audience)?.trim_end_matches('/').to_owned(),
            exchange: PUBLIC_EXCHANGE,
        })
    }

    /// The account's blob endpoint, as far as its name tells.
    pub fn endpoint(&self, account: &str, config: &Config) -> Result<Url> {
        let host = match settings::text(config, "dns_zone") {
            Some(zone) if is_zone(&zone) => format!("{account}.{zone}.blob.{ZONE_SUFFIX}"),
            Some(_) => return Err(Error::config("the setting `dns_zone` is not a zone such as z07")),
            None => format!("{account}.blob.{}", self.storage),
        };
        https(&format!("https://{host}"), "blob")
    }
}

/// An endpoint that credentials may be sent to.
pub fn https(text: &str, service: &str) -> Result<Url> {
    Url::parse(text)
        .ok()
        .filter(|url| url.scheme() == "https")
        .ok_or_else(|| Error::new(ErrorKind::Backend, format!("the cloud's {service} endpoint is not an https URL")))
}
