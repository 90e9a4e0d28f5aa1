//! Which way of signing in to Entra the settings ask for. As in Terraform, the first that is fully configured
//! is the only one tried.

use std::path::Path;

use azure_core::credentials::Secret;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tflatch_core::{Config, Error, ErrorKind, Result, Tool};

use super::assertion::{Certificate, Provider};
use super::no_credentials;
use crate::settings::{self, is_on, spelling, text};

/// Set by the AKS workload identity webhook.
const AKS_TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";

#[derive(Debug)]
pub enum Method {
    Application { tenant: String, client: String, proof: Proof },
    Managed { client: Option<String> },
    Cli { tenant: Option<String> },
}

/// How an application proves who it is.
#[derive(Debug)]
pub enum Proof {
    Certificate(Certificate),
    Secret(Secret),
    OidcToken(Secret),
    Pipelines { provider: Provider, connection: String },
    GitHub(Provider),
}

impl Method {
    pub fn choose(config: &Config) -> Result<Self> {
        let aks = is_on(config, "use_aks_workload_identity")?;
        let from_aks = |variable| config.env.get(variable).filter(|_| aks).map(|value| value.trim().to_owned());
        let tenant = agree("tenant_id", text(config, "tenant_id"), "AZURE_TENANT_ID", from_aks("AZURE_TENANT_ID"))?;
        let client = agree("client_id", or_file(config, "client_id")?, "AZURE_CLIENT_ID", from_aks("AZURE_CLIENT_ID"))?;
        if tenant.as_ref().is_some_and(|id| !id.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-'))) {
            return Err(Error::config(format!("{} is not a tenant's ID or domain", spelling("tenant_id"))));
        }
        if let (Some(tenant), Some(client)) = (&tenant, &client)
            && let Some(proof) = Proof::choose(config, aks)?
        {
            return Ok(Self::Application { tenant: tenant.clone(), client: client.clone(), proof });
        }
        if is_on(config, "use_msi")? {
            Ok(Self::Managed { client })
        } else if settings::flag(config, "use_cli")? != Some(false) {
            Ok(Self::Cli { tenant })
        } else {
            Err(with_passed_over(no_credentials(), config))
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Application { client, proof, .. } => {
                let how = match proof {
                    Proof::Certificate(_) => "client certificate",
                    Proof::Secret(_) => "client secret",
                    Proof::OidcToken(_) => "OIDC token",
                    Proof::Pipelines { .. } => "Azure Pipelines OIDC token",
                    Proof::GitHub(_) => "GitHub OIDC token",
                };
                format!("the application {client} with its {how}")
            }
            Self::Managed { client: Some(client) } => format!("the managed identity {client}"),
            Self::Managed { client: None } => "this machine's managed identity".to_owned(),
            Self::Cli { .. } => "the Azure CLI's login".to_owned(),
        }
    }
}

impl Proof {
    fn choose(config: &Config, aks: bool) -> Result<Option<Self>> {
        if let Some(pfx) = pfx(config)? {
            let password = settings::verbatim(config, "client_certificate_password").unwrap_or_default();
            return Ok(Some(Self::Certificate(Certificate::open(&pfx, &password)?)));
        }
        if let Some(secret) = or_file(config, "client_secret")? {
            return Ok(Some(Self::Secret(secret.into())));
        }
        if !aks && !is_on(config, "use_oidc")? {
            return Ok(None);
        }
        let token = or_file(config, "oidc_token")?;
        let provider = text(config, "oidc_request_url").zip(text(config, "oidc_request_token"));
        // OpenTofu reads the AKS file under `use_oidc` too.
        let as_tofu = token.is_none() && (provider.is_none() || config.likely_tool == Tool::OpenTofu);
        let aks_file = config.env.get(AKS_TOKEN_FILE).filter(|_| aks || as_tofu);
        let aks_token = aks_file.map(|path| read_text(config, AKS_TOKEN_FILE, path)).transpose()?;
        if let Some(token) = agree("oidc_token", token, AKS_TOKEN_FILE, aks_token)? {
            return Ok(Some(Self::OidcToken(token.into())));
        }
        let Some((url, token)) = provider else { return Ok(None) };
        let provider = Provider::new(&url, token)?;
        let connection =
            text(config, "ado_service_connection_id").or_else(|| text(config, "ado_pipeline_service_connection_id"));
        Ok(Some(match connection {
            Some(connection) => Self::Pipelines { provider, connection },
            None => Self::GitHub(provider),
        }))
    }
}

/// Says why an application's settings went unused, if there are any.
pub fn with_passed_over(error: Error, config: &Config) -> Error {
    let is_set = |name: &&str| text(config, name).or_else(|| text(config, &format!("{name}_file_path"))).is_some();
    let proofs = ["client_certificate", "client_certificate_path", "client_secret", "oidc_token"];
    let oidc = is_on(config, "use_oidc") == Ok(true);
    let proof = proofs.into_iter().find(is_set);
    let lacking = match (["tenant_id", "client_id"].into_iter().find(|name| !is_set(name)), proof) {
        (_, None) if !oidc && !is_set(&"client_id") => return error,
        (Some(name), _) => spelling(name),
        (None, _) if oidc => "an OIDC token. On GitHub, the job needs the permission `id-token: write`".to_owned(),
        (None, _) => format!("a certificate, a secret or {}", spelling("use_oidc")),
    };
    error.hint(format!("The application's settings were passed over for want of {lacking}."))
}

fn pfx(config: &Config) -> Result<Option<Vec<u8>>> {
    let Some(encoded) = text(config, "client_certificate") else {
        let name = "client_certificate_path";
        return text(config, name).map(|path| read(config, &spelling(name), &path)).transpose();
    };
    let decoded = BASE64_STANDARD.decode(encoded.split_whitespace().collect::<String>());
    decoded.map(Some).map_err(|_| Error::config(format!("{} is not base64", spelling("client_certificate"))))
}

/// A setting that can also be given as `NAME_file_path`.
fn or_file(config: &Config, name: &str) -> Result<Option<String>> {
    let setting = format!("{name}_file_path");
    let source = spelling(&setting);
    let from_file = text(config, &setting).map(|path| read_text(config, &source, &path)).transpose()?;
    agree(name, text(config, name), &source, from_file)
}

fn agree(name: &str, value: Option<String>, source: &str, other: Option<String>) -> Result<Option<String>> {
    match (value, other) {
        (Some(value), Some(other)) if value != other => {
            Err(Error::config(format!("{} and {source} disagree", spelling(name))).hint("Unset one of them."))
        }
        (value, other) => Ok(value.or(other)),
    }
}

/// The error leaves out the path: it may be the secret itself, put in the wrong variable.
fn read(config: &Config, source: &str, path: impl AsRef<Path>) -> Result<Vec<u8>> {
    std::fs::read(config.dir.join(path)).map_err(|error| {
        Error::new(ErrorKind::Credentials, format!("could not read the file that {source} names: {error}"))
            .hint("A relative path starts from the Terraform directory.")
    })
}

fn read_text(config: &Config, source: &str, path: &str) -> Result<String> {
    let bytes = read(config, source, path)?;
    match tflatch_core::decode(&bytes).trim() {
        "" => Err(Error::new(ErrorKind::Credentials, format!("the file that {source} names is empty"))),
        text => Ok(text.to_owned()),
    }
}
