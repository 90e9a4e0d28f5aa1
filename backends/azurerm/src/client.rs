//! The six requests that tflatch makes of the blob service. None of them reads or writes a blob's contents.

use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};
use azure_core::http::Etag;
use azure_storage_blob::models::{
    BlobClientBreakLeaseOptions, BlobClientGetPropertiesOptions, BlobClientReleaseLeaseOptions,
    BlobClientSetMetadataOptions, BlobContainerClientListBlobsOptions, EncryptionAlgorithmType, ListBlobsIncludeItem,
};
use azure_storage_blob::{BlobClient, BlobServiceClient, BlobServiceClientOptions};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::TryStreamExt;
use tflatch_core::{Config, Error, ErrorKind, Result};

use crate::auth::{self, Access, Need};
use crate::blob::Blob;
use crate::cloud::Cloud;
use crate::error::{Answer, ours, with_near_names};
use crate::net::Http;
use crate::place::Place;
use crate::settings;

/// The version that Terraform asks for, so every cloud that it works in has it.
const API_VERSION: &str = "2023-11-03";

const PAGE_SIZE: i32 = 5000;

pub struct Client {
    service: BlobServiceClient,
    account: String,
    access: Access,
    customer_key: Option<CustomerKey>,
}

/// OpenTofu's `customer_provided_key`. Azure shows no metadata of such a blob without it.
struct CustomerKey {
    key: String,
    sha256: String,
}

impl CustomerKey {
    fn of(config: &Config) -> Result<Option<Self>> {
        let Some(key) = settings::text(config, "customer_provided_key") else { return Ok(None) };
        let bytes = BASE64_STANDARD.decode(&key).ok().filter(|bytes| bytes.len() == 32).ok_or_else(|| {
            Error::config(format!("{} is not 32 bytes in base64", settings::spelling("customer_provided_key")))
        })?;
        Ok(Some(Self { key, sha256: BASE64_STANDARD.encode(digest(&SHA256, &bytes)) }))
    }
}

impl Client {
    pub async fn connect(config: &Config) -> Result<Self> {
        let account = settings::account(config)?;
        let customer_key = CustomerKey::of(config)?;
        let http = Http::new(config)?;
        let cloud = Cloud::of(config, &http).await?;
        let (access, endpoint) = auth::resolve(&account, config, &cloud, &http).await?;
        let mut client_options = http.sdk_options();
        client_options.per_try_policies.push(access.policy());
        let options = BlobServiceClientOptions { client_options, version: API_VERSION.to_owned() };
        let service = BlobServiceClient::new(endpoint, None, Some(options))
            .map_err(|_| Error::config("the account's blob endpoint is not a usable URL"))?;
        Ok(Self { service, account, access, customer_key })
    }

    /// The blob's properties. `None` if there is no blob or, given a lease ID, if that is not its lease.
    pub async fn head(&self, place: &Place, lease_id: Option<&str>) -> Result<Option<Blob>> {
        let key = self.customer_key.as_ref();
        let options = BlobClientGetPropertiesOptions {
            lease_id: lease_id.map(str::to_owned),
            encryption_algorithm: key.map(|_| EncryptionAlgorithmType::Aes256),
            encryption_key: key.map(|key| key.key.clone()),
            encryption_key_sha256: key.map(|key| key.sha256.clone()),
            ..Default::default()
        };
        let is_no = if lease_id.is_some() { Answer::is_unmet_condition } else { Answer::is_missing_blob };
        match self.blob(place).get_properties(Some(options)).await {
            Ok(reply) => Blob::from_headers(reply.headers()).map(Some).ok_or_else(|| self.garbled()),
            Err(ref error) if Answer::of(error).is_some_and(is_no) => Ok(None),
            Err(ref error) => Err(self.failure_in(&place.container, error, Need::Read).await),
        }
    }

    /// This and the other changes give `false`, having done nothing, if the blob or its lease is no longer as given.
    pub async fn release_lease(&self, place: &Place, lease_id: &str, etag: &str) -> Result<bool> {
        let options = BlobClientReleaseLeaseOptions { if_match: quoted(etag), ..Default::default() };
        self.changed(self.blob(place).release_lease(lease_id.to_owned(), Some(options)).await)
    }

    /// Breaks at once. With a break period, a run that had just taken the lease would have time to start work.
    pub async fn break_lease(&self, place: &Place, etag: &str) -> Result<bool> {
        let options =
            BlobClientBreakLeaseOptions { if_match: quoted(etag), break_period: Some(0), ..Default::default() };
        self.changed(self.blob(place).break_lease(Some(options)).await)
    }

    /// Replaces the metadata of `blob`, which must be unleased.
    pub async fn set_metadata(&self, place: &Place, blob: &Blob, metadata: &HashMap<String, String>) -> Result<bool> {
        let key = self.customer_key.as_ref();
        let options = BlobClientSetMetadataOptions {
            if_match: quoted(&blob.etag),
            encryption_algorithm: key.map(|_| EncryptionAlgorithmType::Aes256),
            encryption_key: key.map(|key| key.key.clone()),
            encryption_key_sha256: key.map(|key| key.sha256.clone()),
            encryption_scope: blob.encryption_scope.clone(),
            ..Default::default()
        };
        self.changed(self.blob(place).set_metadata(metadata, Some(options)).await)
    }

    /// Hands each blob whose name starts with `prefix` to `visit`, holding one page at a time.
    pub async fn each_blob(&self, container: &str, prefix: &str, mut visit: impl FnMut(String, Blob)) -> Result<()> {
        let options = BlobContainerClientListBlobsOptions {
            include: Some(vec![ListBlobsIncludeItem::Metadata]),
            maxresults: Some(PAGE_SIZE),
            prefix: Some(prefix.to_owned()).filter(|prefix| !prefix.is_empty()),
            ..Default::default()
        };
        let pager = self.service.blob_container_client(container).list_blobs(Some(options));
        let mut pages = pager.map_err(|error| self.failure(&error, Need::List))?.into_pages();
        loop {
            let page = match pages.try_next().await {
                Ok(Some(page)) => page.into_model().ok(),
                Ok(None) => return Ok(()),
                Err(ref error) => return Err(self.failure_in(container, error, Need::List).await),
            };
            // Any XML at all reads as a page with no blobs.
            for item in page.filter(|page| page.container_name.is_some()).ok_or_else(|| self.garbled())?.blob_items {
                let (name, blob) = Blob::from_item(item).ok_or_else(|| self.garbled())?;
                visit(name, blob);
            }
        }
    }

    pub async fn containers(&self) -> Result<Vec<String>> {
        let failure = |error| self.failure(&error, Need::ListContainers);
        let mut pages = self.service.list_containers(None).map_err(failure)?.into_pages();
        let mut names = Vec::new();
        while let Some(page) = pages.try_next().await.map_err(failure)? {
            let page = page.into_model().ok().filter(|page| page.service_endpoint.is_some());
            names.extend(page.ok_or_else(|| self.garbled())?.container_items.into_iter().filter_map(|item| item.name));
        }
        Ok(names)
    }

    fn blob(&self, place: &Place) -> BlobClient {
        self.service.blob_client(&place.container, &place.blob())
    }

    fn host(&self) -> &str {
        self.service.url().host_str().unwrap_or(&self.account)
    }

    fn changed<T>(&self, outcome: azure_core::Result<T>) -> Result<bool> {
        match outcome {
            Ok(_) => Ok(true),
            Err(ref error) if Answer::of(error).is_some_and(Answer::is_unmet_condition) => Ok(false),
            Err(ref error) => Err(self.failure(error, Need::Write)),
        }
    }

    fn failure(&self, error: &azure_core::Error, need: Need) -> Error {
        ours(error)
            .or_else(|| Some(Answer::of(error)?.explain(self.host(), &self.access, need)))
            .unwrap_or_else(|| self.garbled())
    }

    async fn failure_in(&self, container: &str, error: &azure_core::Error, need: Need) -> Error {
        if Answer::of(error).is_none_or(|answer| answer.code != "ContainerNotFound") {
            return self.failure(error, need);
        }
        let message = format!("the storage account {} has no container named {container}", self.account);
        let missing = Error::new(ErrorKind::NoSuchState, message).hint("Check `container_name`.");
        with_near_names(missing, "containers", container, self.containers().await.unwrap_or_default())
    }

    fn garbled(&self) -> Error {
        Error::new(ErrorKind::Backend, format!("the answer from {} is not one that Azure Storage gives", self.host()))
            .hint("Check whether a proxy or a sign-in page is answering in its place.")
    }
}

fn quoted(etag: &str) -> Option<Etag> {
    Some(Etag::from(format!("\"{etag}\"")))
}
