//! The S3 and DynamoDB clients for one configuration.

use std::time::{Duration, SystemTime};

use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sdk_s3::config::{RequestChecksumCalculation, ResponseChecksumValidation};
use aws_sdk_s3::types::Object;
use tflatch_core::{Config, Error, ErrorKind, Result};

use crate::credentials::Sources;
use crate::endpoints::{self, Service};
use crate::error::Call;
use crate::http::Http;
use crate::profiles::Profiles;
use crate::sts::Sts;
use crate::tls;

#[derive(Clone)]
pub struct Client {
    pub s3: aws_sdk_s3::Client,
    pub dynamodb: aws_sdk_dynamodb::Client,
    /// The bucket is in Amazon S3 itself, whose conditional requests are documented.
    pub amazon: bool,
    s3_server: String,
    dynamodb_server: String,
    expiry: Option<SystemTime>,
}

impl Client {
    pub async fn connect(config: &Config) -> Result<Self> {
        let profiles = Profiles::load(config).await?;
        let region = config.text("region", &["AWS_REGION", "AWS_DEFAULT_REGION"]);
        // An address has no region. If this guess is wrong, S3 answers with the right one.
        let region = checked_region(region.as_deref().or(profiles.get("region")).unwrap_or("us-east-1"))?;
        let sso = endpoints::resolve(config, &profiles, &Service::SSO)?;
        let http = Http::new(config, tls::client_config(config, &profiles)?, sso)?.into_shared();
        let shared = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(http.clone())
            .retry_config(RetryConfig::standard().with_initial_backoff(Duration::from_millis(200)))
            .timeout_config(TimeoutConfig::builder().operation_timeout(config.timeout).build())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .build();
        let reach = |service, region| Reach::new(config, &profiles, &shared, service, region);

        let sts_region = config.settings.text("sts_region").as_deref().map(checked_region).transpose()?;
        let sts = reach(Service::STS, sts_region.unwrap_or_else(|| region.clone()))?;
        let sts = Sts { config: (&sts.sdk).into(), server: sts.server };
        let providers = ProviderConfig::without_region()
            .with_region(Some(region.clone()))
            .with_behavior_version(Some(BehaviorVersion::latest()))
            .with_http_client(http);
        let credentials = Sources { config, profiles: &profiles, sts: &sts, providers }.credentials().await?;
        sts.check_account(credentials.clone(), config).await?;

        let expiry = credentials.expiry();
        let provider = SharedCredentialsProvider::new(credentials);
        let (s3, dynamodb) = (reach(Service::S3, region.clone())?, reach(Service::DYNAMODB, region)?);
        let path_style = config.flag("use_path_style", &[])?.or(config.flag("force_path_style", &[])?);
        let s3_config = aws_sdk_s3::config::Builder::from(&s3.sdk)
            .credentials_provider(provider.clone())
            .force_path_style(path_style.unwrap_or(false))
            // Many other servers refuse the newer checksums, which is what `skip_s3_checksum` is for.
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        let dynamodb_config = aws_sdk_dynamodb::config::Builder::from(&dynamodb.sdk).credentials_provider(provider);
        Ok(Self {
            s3: aws_sdk_s3::Client::from_conf(s3_config.build()),
            dynamodb: aws_sdk_dynamodb::Client::from_conf(dynamodb_config.build()),
            amazon: s3.sdk.endpoint_url().is_none_or(endpoints::is_amazon_s3),
            s3_server: s3.server,
            dynamodb_server: dynamodb.server,
            expiry,
        })
    }

    pub fn is_fresh(&self) -> bool {
        self.expiry.is_none_or(|expiry| SystemTime::now() + Duration::from_secs(120) < expiry)
    }

    /// For writes. A repeat of one that did arrive would fail its condition and be taken for another's lock.
    pub fn without_retries(&self) -> Self {
        let s3 = self.s3.config().to_builder().retry_config(RetryConfig::disabled());
        let dynamodb = self.dynamodb.config().to_builder().retry_config(RetryConfig::disabled());
        Self {
            s3: aws_sdk_s3::Client::from_conf(s3.build()),
            dynamodb: aws_sdk_dynamodb::Client::from_conf(dynamodb.build()),
            ..self.clone()
        }
    }

    pub async fn objects(&self, bucket: &str, prefix: &str) -> Result<Vec<Object>> {
        let call = self.s3_call("list", bucket, prefix, "s3:ListBucket");
        let mut pages = self.s3.list_objects_v2().bucket(bucket).prefix(prefix).into_paginator().send();
        let mut objects = Vec::new();
        let mut complete = false;
        while let Some(page) = pages.try_next().await.map_err(|failure| call.failed(&failure))? {
            complete = page.is_truncated != Some(true);
            objects.extend(page.contents.unwrap_or_default());
        }
        if !complete {
            return Err(Error::new(ErrorKind::Backend, format!("cannot {}: the listing was cut short", call.action))
                .hint("The server must implement ListObjectsV2 with continuation tokens."));
        }
        Ok(objects)
    }

    pub fn s3_call<'a>(&'a self, verb: &str, bucket: &str, key: &str, privilege: &'a str) -> Call<'a> {
        Call { action: format!("{verb} s3://{bucket}/{key}"), privilege, server: &self.s3_server }
    }

    pub fn table_call<'a>(&'a self, verb: &str, table: &str, privilege: &'a str) -> Call<'a> {
        Call { action: format!("{verb} the DynamoDB table {table}"), privilege, server: &self.dynamodb_server }
    }
}

/// How one service is reached.
struct Reach {
    sdk: SdkConfig,
    /// For messages.
    server: String,
}

impl Reach {
    fn new(config: &Config, profiles: &Profiles, shared: &SdkConfig, service: Service, region: Region) -> Result<Self> {
        let endpoint = endpoints::resolve(config, profiles, &service)?;
        // These choose among AWS's own endpoints, and the SDK refuses them beside any other.
        let variant = |name, variable| -> Result<bool> {
            Ok(config.flag(name, &[variable])?.unwrap_or_else(|| profiles.is_true(name)) && endpoint.is_none())
        };
        let server = endpoint.clone().unwrap_or_else(|| format!("AWS in {region}"));
        let mut sdk = shared
            .to_builder()
            .region(region)
            .use_fips(variant("use_fips_endpoint", "AWS_USE_FIPS_ENDPOINT")?)
            .use_dual_stack(variant("use_dualstack_endpoint", "AWS_USE_DUALSTACK_ENDPOINT")?);
        sdk.set_endpoint_url(endpoint);
        Ok(Self { sdk: sdk.build(), server })
    }
}

/// A region becomes part of a host name and of a header.
fn checked_region(name: &str) -> Result<Region> {
    let name = name.trim();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        return Err(Error::config(format!("{name:?} is not a region"))
            .hint("Set region or AWS_REGION to a name such as eu-west-1."));
    }
    Ok(Region::new(name.to_owned()))
}

#[cfg(test)]
mod tests {
    use aws_sdk_s3::presigning::PresigningConfig;
    use serde_json::{Value, json};

    use super::*;
    use crate::settings::tests::config;

    /// Where a request would go. Signing it sends nothing.
    async fn url(mut settings: Value, env: &[(&str, &str)]) -> String {
        let custom = settings.get("endpoint").is_some();
        settings["access_key"] = "id".into();
        settings["secret_key"] = "secret".into();
        let client = Client::connect(&config(settings, env)).await.unwrap();
        assert_eq!(client.amazon, !custom, "only Amazon S3 is released without a probe");
        let signing = PresigningConfig::expires_in(Duration::from_secs(1)).unwrap();
        let request = client.s3.head_object().bucket("bkt").key("k").presigned(signing).await.unwrap();
        request.uri().split('?').next().unwrap().to_owned()
    }

    #[tokio::test]
    async fn region_path_style_fips_and_dual_stack_choose_the_url() {
        let west = [("AWS_DEFAULT_REGION", "us-west-2"), ("AWS_USE_DUALSTACK_ENDPOINT", "true")];
        for (settings, env, expected) in [
            (json!({"region": "eu-west-1"}), &[][..], "https://bkt.s3.eu-west-1.amazonaws.com/k"),
            (json!({"use_fips_endpoint": true}), &west, "https://bkt.s3-fips.dualstack.us-west-2.amazonaws.com/k"),
            (json!({"endpoint": "minio.test", "use_fips_endpoint": true}), &west, "https://bkt.minio.test/k"),
            (json!({"endpoint": "minio.test", "force_path_style": true}), &[], "https://minio.test/bkt/k"),
        ] {
            assert_eq!(url(settings, env).await, expected);
        }
    }
}
