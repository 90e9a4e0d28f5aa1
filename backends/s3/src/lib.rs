//! The `s3` backend: a lock file beside the state, an item in a DynamoDB table, or both.

mod address;
mod client;
mod credentials;
mod encryption;
mod endpoints;
mod error;
mod files;
mod http;
mod list;
mod object;
mod place;
mod probe;
mod profiles;
mod proxy;
mod read;
mod release;
mod roles;
mod scope;
mod settings;
mod sts;
mod tls;

use async_trait::async_trait;
use tflatch_core::{
    Address, Backend, Clearance, Config, Driver, Listing, Reading, Released, Result, Selection, State, StoreKey,
};
use tokio::sync::Mutex;

use crate::client::Client;
use crate::place::Place;
use crate::settings::Locking;

const NAME: &str = "s3";

pub struct S3;

impl Driver for S3 {
    fn name(&self) -> &'static str {
        NAME
    }

    fn arguments(&self) -> &'static str {
        "access_key acl allowed_account_ids assume_role assume_role_duration_seconds assume_role_policy \
         assume_role_policy_arns assume_role_tags assume_role_transitive_tag_keys assume_role_with_web_identity \
         bucket custom_ca_bundle dynamodb_endpoint dynamodb_table ec2_metadata_service_endpoint \
         ec2_metadata_service_endpoint_mode encrypt endpoint endpoints external_id forbidden_account_ids \
         force_path_style http_proxy https_proxy iam_endpoint insecure key kms_key_id lock_tags max_retries \
         no_proxy profile region retry_mode role_arn secret_key session_name shared_config_files \
         shared_credentials_file shared_credentials_files skip_credentials_validation skip_metadata_api_check \
         skip_region_validation skip_requesting_account_id skip_s3_checksum sse_customer_key state_tags \
         sts_endpoint sts_region token use_dualstack_endpoint use_fips_endpoint use_legacy_workflow use_lockfile \
         use_path_style workspace_key_prefix"
    }

    fn address(&self, text: &str) -> Option<Result<Address>> {
        address::parse(text)
    }

    fn locate(&self, config: &Config) -> Result<State> {
        Place::of(config)?.state(config)
    }

    fn store(&self, config: &Config) -> Result<StoreKey> {
        // Refused here, a configuration with no locking fails by itself and not with the rest of its bucket.
        Locking::new(config)?;
        Ok(settings::store(config))
    }

    fn open(&self, config: &Config) -> Result<Box<dyn Backend>> {
        Ok(Box::new(S3Backend { locking: Locking::new(config)?, config: config.clone(), client: Mutex::default() }))
    }
}

struct S3Backend {
    config: Config,
    locking: Locking,
    client: Mutex<Option<Client>>,
}

impl S3Backend {
    /// Connects again when the credentials are about to expire, as they can during a long `--wait`.
    async fn with_client<T>(&self, action: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        let attempt = async {
            let mut slot = self.client.lock().await;
            let client = match slot.take().filter(Client::is_fresh) {
                Some(client) => client,
                None => Client::connect(&self.config).await?,
            };
            *slot = Some(client.clone());
            drop(slot);
            action(&client).await
        };
        attempt.await.map_err(|failure| error::redact(failure, &self.config))
    }
}

#[async_trait]
impl Backend for S3Backend {
    async fn read(&self) -> Result<Reading> {
        let place = Place::of(&self.config)?;
        let state = place.state(&self.config)?;
        self.with_client(async |client| read::read(client, &place, &self.locking, &state).await).await
    }

    async fn release(&self, clearance: Clearance) -> Result<Released> {
        let place = Place::of(&self.config)?;
        self.with_client(async |client| release::release(client, &place, &self.locking, &clearance).await).await
    }

    async fn list(&self, selections: &[Selection]) -> Result<Listing> {
        self.with_client(async |client| list::list(client, selections).await).await
    }
}
