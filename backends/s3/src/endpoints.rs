//! Where each AWS service is, in Terraform's order of precedence.

use tflatch_core::{Config, Error, Result};
use url::Url;

use crate::profiles::Profiles;

pub struct Service {
    /// As in the `endpoints` setting and a profile's `services` section.
    pub name: &'static str,
    pub older_setting: &'static str,
    variables: &'static [&'static str],
}

impl Service {
    pub const S3: Self =
        Self { name: "s3", older_setting: "endpoint", variables: &["AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT"] };
    pub const DYNAMODB: Self = Self {
        name: "dynamodb",
        older_setting: "dynamodb_endpoint",
        variables: &["AWS_ENDPOINT_URL_DYNAMODB", "AWS_DYNAMODB_ENDPOINT"],
    };
    pub const STS: Self =
        Self { name: "sts", older_setting: "sts_endpoint", variables: &["AWS_ENDPOINT_URL_STS", "AWS_STS_ENDPOINT"] };
    pub const SSO: Self = Self { name: "sso", older_setting: "sso_endpoint", variables: &["AWS_ENDPOINT_URL_SSO"] };
}

pub fn in_settings(config: &Config, service: &Service) -> Result<Option<String>> {
    let nested = config.settings.text(&format!("endpoints.{}", service.name));
    normalised(service, nested.or_else(|| config.settings.text(service.older_setting)).as_deref())
}

/// From the settings and the environment, reading no file.
pub fn configured(config: &Config, service: &Service) -> Result<Option<String>> {
    if let Some(url) = in_settings(config, service)? {
        return Ok(Some(url));
    }
    let general = config.env.get("AWS_ENDPOINT_URL").filter(|_| !ignores_general(config));
    normalised(service, config.env.first(service.variables).or(general))
}

/// `None` means AWS's own endpoint for the region.
pub fn resolve(config: &Config, profiles: &Profiles, service: &Service) -> Result<Option<String>> {
    match configured(config, service)? {
        None if !ignores_general(config) && !profiles.is_true("ignore_configured_endpoint_urls") => {
            normalised(service, profiles.endpoint(service.name))
        }
        url => Ok(url),
    }
}

fn ignores_general(config: &Config) -> bool {
    config.env.get("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS").is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// One spelling for each endpoint, and one that is safe to show. A bare host means HTTPS.
fn normalised(service: &Service, text: Option<&str>) -> Result<Option<String>> {
    let Some(text) = text.map(str::trim) else { return Ok(None) };
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("https://{text}")) };
    let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        let Service { name, older_setting, variables } = service;
        Error::config(format!("the {name} endpoint is not an http or https URL"))
            .hint(format!("Check endpoints.{name}, {older_setting}, {} and AWS_ENDPOINT_URL.", variables.join(", ")))
    })?;
    Ok(Some(url.origin().ascii_serialization() + url.path().trim_end_matches('/')))
}

/// Amazon S3 itself, and not just some server that is hosted at Amazon.
pub fn is_amazon_s3(endpoint: &str) -> bool {
    let url = Url::parse(endpoint).ok();
    let host = url.as_ref().and_then(Url::host_str).unwrap_or_default();
    let labels = host.strip_suffix(".amazonaws.com").or_else(|| host.strip_suffix(".amazonaws.com.cn"));
    labels.is_some_and(|labels| labels.split('.').any(|label| matches!(label, "s3" | "s3-fips")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::settings::tests::config;

    #[test]
    fn settings_beat_variables_and_newer_names_beat_older() {
        let env = [("AWS_ENDPOINT_URL_S3", "c"), ("AWS_S3_ENDPOINT", "d"), ("AWS_ENDPOINT_URL", "e")];
        let host = |settings, env| configured(&config(settings, env), &Service::S3).unwrap();
        assert_eq!(host(json!({"endpoints": {"s3": "a"}, "endpoint": "b"}), &env).unwrap(), "https://a");
        assert_eq!(host(json!({"endpoints": {"s3": null}, "endpoint": "b"}), &env).unwrap(), "https://b");
        for (skipped, expected) in ["https://c", "https://d", "https://e"].into_iter().enumerate() {
            assert_eq!(host(json!({}), &env[skipped..]).unwrap(), expected);
        }
        assert_eq!(host(json!({}), &[env[2], ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")]), None);
    }

    #[test]
    fn a_malformed_endpoint_is_an_error() {
        for text in ["ftp://host", "http://", "http://a b", "host:port"] {
            assert!(configured(&config(json!({"endpoint": text}), &[]), &Service::S3).is_err(), "{text}");
        }
    }

    #[test]
    fn only_amazons_own_names_are_amazon_s3() {
        for (host, expected) in [
            ("s3.amazonaws.com", true),
            ("s3-fips.dualstack.us-east-1.amazonaws.com", true),
            ("bucket.vpce-1.s3.cn-north-1.vpce.amazonaws.com.cn", true),
            ("s3-1234.eu-west-1.elb.amazonaws.com", false),
            ("s3.amazonaws.com.example.org", false),
        ] {
            assert_eq!(is_amazon_s3(&format!("https://{host}")), expected, "{host}");
        }
    }
}
