//! The `azurerm` backend of tflatch. A lock is a lease on the state's blob, and its record is in the blob's metadata.

mod address;
mod auth;
mod blob;
mod client;
mod cloud;
mod error;
mod list;
mod net;
mod place;
mod read;
mod release;
mod settings;

use async_trait::async_trait;
use tflatch_core::{
    Address, Backend, Clearance, Config, Driver, Listing, Reading, Released, Result, Selection, State, StoreKey,
};
use tokio::sync::OnceCell;

use crate::client::Client;
use crate::place::Place;

const NAME: &str = "azurerm";

pub struct AzureRm;

impl Driver for AzureRm {
    fn name(&self) -> &'static str {
        NAME
    }

    fn arguments(&self) -> &'static str {
        "access_key ado_pipeline_service_connection_id ado_service_connection_id client_certificate \
         client_certificate_password client_certificate_path client_id client_id_file_path client_secret \
         client_secret_file_path container_name customer_provided_key encryption_scope endpoint environment key \
         lookup_blob_endpoint metadata_host msi_endpoint oidc_request_token oidc_request_url oidc_token \
         oidc_token_file_path resource_group_name sas_token snapshot storage_account_name subscription_id tenant_id \
         timeout_seconds use_aks_workload_identity use_azuread_auth use_cli use_microsoft_graph use_msi use_oidc"
    }

    fn address(&self, text: &str) -> Option<Result<Address>> {
        address::parse(text)
    }

    fn locate(&self, config: &Config) -> Result<State> {
        Ok(Place::of(config)?.state(config))
    }

    fn store(&self, config: &Config) -> Result<StoreKey> {
        settings::store(config)
    }

    fn open(&self, config: &Config) -> Result<Box<dyn Backend>> {
        settings::account(config)?;
        Ok(Box::new(Storage { config: config.clone(), client: OnceCell::new() }))
    }
}

struct Storage {
    config: Config,
    client: OnceCell<Client>,
}

impl Storage {
    async fn client(&self) -> Result<&Client> {
        self.client.get_or_try_init(|| Client::connect(&self.config)).await
    }
}

#[async_trait]
impl Backend for Storage {
    async fn read(&self) -> Result<Reading> {
        let place = Place::of(&self.config)?;
        read::read(self.client().await?, &place, &place.state(&self.config)).await
    }

    async fn release(&self, clearance: Clearance) -> Result<Released> {
        let place = Place::of(&self.config)?;
        release::release(self.client().await?, &place, clearance.lock()).await
    }

    async fn list(&self, selections: &[Selection]) -> Result<Listing> {
        list::list(self.client().await?, &self.config, selections).await
    }
}
