//! Managed identity. The SDK's credential for it cannot be pointed at `msi_endpoint`.

use tflatch_core::{Config, Error, ErrorKind, Result};
use url::Url;

use crate::error::first_line;
use crate::net::Http;
use crate::settings::{self, spelling};

const INSTANCE_METADATA: &str = "http://169.254.169.254/metadata/identity/oauth2/token";

pub async fn token(config: &Config, client: Option<&str>, scope: &str) -> Result<String> {
    let env = &config.env;
    // App Service and Container Apps have an endpoint of their own, which wants this header.
    let app_header = env.get("IDENTITY_HEADER");
    let app_endpoint = env.get("IDENTITY_ENDPOINT").filter(|_| app_header.is_some());
    let configured = settings::text(config, "msi_endpoint");
    let endpoint = configured.as_deref().or(app_endpoint).or(env.get("MSI_ENDPOINT")).unwrap_or(INSTANCE_METADATA);
    let app_header = app_header.filter(|_| app_endpoint == Some(endpoint));

    let mut url =
        Url::parse(endpoint).map_err(|_| Error::config(format!("{} is not a URL", spelling("msi_endpoint"))))?;
    url.query_pairs_mut()
        .append_pair("api-version", if app_header.is_some() { "2019-08-01" } else { "2018-02-01" })
        .append_pair("resource", scope.trim_end_matches("/.default"))
        .extend_pairs(client.map(|client| ("client_id", client)));
    // The endpoint knows a machine by its connection, so a proxy would get its own token or none.
    let http = Http::direct(config)?;
    let mut request = http.get(url).header("metadata", "true");
    if let Some(secret) = app_header {
        request = request.header("x-identity-header", secret);
    }

    let hint = format!(
        "Outside Azure, turn off {}. With several identities, set {}.",
        spelling("use_msi"),
        spelling("client_id")
    );
    let failure = |kind, reason| Error::new(kind, format!("the managed identity gave no token: {reason}")).hint(&hint);
    let reply = http.send(request).await.map_err(|error| failure(error.kind, error.message))?;
    let body = reply.json();
    body["access_token"].as_str().map(str::to_owned).ok_or_else(|| {
        let reason = body["error_description"].as_str().map_or_else(|| reply.status.to_string(), first_line);
        failure(ErrorKind::Credentials, reason)
    })
}
