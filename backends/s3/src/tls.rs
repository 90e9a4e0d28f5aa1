//! Which servers the settings say to trust.

use rustls::ClientConfig;
use tflatch_core::{Config, Error, Result};
use tflatch_net::{Check, Roots, certificates};

use crate::files;
use crate::profiles::Profiles;

pub fn client_config(config: &Config, profiles: &Profiles) -> Result<ClientConfig> {
    let roots = roots(config, profiles)?;
    let check = if config.flag("insecure", &[])? == Some(true) { Check::Nothing } else { Check::ChainAndName(roots) };
    Ok(tflatch_net::tls(check)?.with_no_client_auth())
}

/// A CA bundle replaces the system's certificates.
fn roots(config: &Config, profiles: &Profiles) -> Result<Roots> {
    let bundle = config.text("custom_ca_bundle", &["AWS_CA_BUNDLE"]);
    let Some(bundle) = bundle.as_deref().or_else(|| profiles.get("ca_bundle")) else {
        return Ok(Roots::of(&config.env, &config.dir));
    };
    let path = files::path(config, bundle);
    let found = certificates(&files::read(&path, "the CA bundle")?);
    if found.is_empty() {
        return Err(Error::config(format!("the CA bundle {} holds no certificate", path.display()))
            .hint("Set custom_ca_bundle or AWS_CA_BUNDLE to a PEM file."));
    }
    Ok(Roots::only(found))
}
