//! The Azure CLI's login. The SDK's credential for it cannot tell the selected subscription, and needs a newer
//! `az` than Terraform does.

use std::process::Stdio;

use serde_json::Value;
use tflatch_core::{Config, Error, ErrorKind, Result};
use tokio::process::Command;

use super::no_credentials;
use crate::error::first_line;
use crate::settings;

const PROGRAM: &str = if cfg!(windows) { "az.cmd" } else { "az" };

pub async fn token(config: &Config, tenant: Option<&str>, scope: &str) -> Result<String> {
    let ask = async |choice: &[&str]| {
        run(config, &[&["account", "get-access-token", "--scope", scope], choice].concat()).await
    };
    let in_cloud_shell =
        config.env.get("AZUREPS_HOST_ENVIRONMENT").is_some_and(|host| host.starts_with("cloud-shell/"));
    let subscription = settings::text(config, "subscription_id");
    // `az` takes a tenant or a subscription but not both, and in Cloud Shell neither.
    let reply = match (tenant, subscription) {
        _ if in_cloud_shell => ask(&[]).await,
        // After `az login --identity` it takes no tenant either.
        (Some(tenant), _) => match ask(&["--tenant", tenant]).await {
            Err(error) if error.message.contains("Tenant shouldn't be specified") => ask(&[]).await,
            outcome => outcome,
        },
        // OpenTofu names the subscription. Terraform does not, and so works with one that `az` has not listed.
        (None, Some(subscription)) => match ask(&["--subscription", &subscription]).await {
            Err(error) if error.kind == ErrorKind::Credentials => ask(&[]).await,
            outcome => outcome,
        },
        (None, None) => ask(&[]).await,
    }?;
    reply["accessToken"].as_str().map(str::to_owned).ok_or_else(|| {
        Error::new(ErrorKind::Credentials, "the Azure CLI printed no token").hint("Try `az account get-access-token`.")
    })
}

pub async fn subscription(config: &Config) -> Result<Option<String>> {
    Ok(run(config, &["account", "show"]).await?["id"].as_str().map(str::to_owned))
}

async fn run(config: &Config, arguments: &[&str]) -> Result<Value> {
    let mut command = Command::new(PROGRAM);
    command.args(arguments).args(["--output", "json"]).env_clear().envs(config.env.iter());
    let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let Ok(finished) = tokio::time::timeout(config.timeout, running).await else {
        let message = format!("the Azure CLI did not answer within {:?}", config.timeout);
        return Err(Error::new(ErrorKind::Unreachable, message).hint("Allow longer with --timeout."));
    };
    let output =
        finished.map_err(|error| no_credentials().hint(format!("The Azure CLI could not be run: {error}.")))?;
    if output.status.success() {
        return Ok(serde_json::from_slice(&output.stdout).unwrap_or_default());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    let reason = first_line(complaint.split_once("ERROR:").map_or(&*complaint, |(_, rest)| rest));
    Err(Error::new(ErrorKind::Credentials, format!("the Azure CLI's login gave no token: {reason}"))
        .hint("Run `az login`, or set the ARM_* variables that Terraform runs with."))
}
