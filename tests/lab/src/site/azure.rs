use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::wire::hook_gateway;
use super::{BARE_LEASE, Hook, Keep, NAME, Site, id_in};
use crate::entra::{self, Cloud};
use crate::gateway::{Request, Response};
use crate::{Azure, Env, Fixture, Machine, Project, Tool, env};

const BLOB: &str = "prod.tfstate";
const RECORD: &str = "x-ms-meta-terraformlockid";

pub struct AzureSite {
    azure: Azure,
    project: Project,
}

impl AzureSite {
    pub fn open(machine: &Machine, tool: Tool) -> Self {
        let azure = Azure::create();
        Self { project: azure.project(machine, tool, NAME), azure }
    }
}

impl Site for AzureSite {
    fn project(&self) -> &Project {
        &self.project
    }

    fn state_bytes(&self) -> Vec<u8> {
        self.azure.state_bytes(&self.project, "default")
    }

    fn locks(&self) -> Vec<String> {
        let blob = self.azure.head(BLOB).expect_success();
        if blob.header("x-ms-lease-status") != Some("locked") {
            return Vec::new();
        }
        let is_lease =
            |id: &String| self.azure.call("HEAD", &format!("/{BLOB}"), &[("x-ms-lease-id", id)], b"").status == 200;
        let bare = || format!("{BARE_LEASE}{}", blob.header("etag").unwrap().trim_matches('"')[2..].to_lowercase());
        vec![recorded_id(&blob).filter(is_lease).unwrap_or_else(bare)]
    }

    fn hook(&self, hook: Hook) {
        hook_gateway(&self.azure.gateway, hook, describe);
    }

    /// A job's OIDC token buys one from Entra, which buys the account's key from Resource Manager.
    fn signing_in(&self) -> Env {
        Cloud::PUBLIC.serve(&self.azure.gateway);
        env([
            ("ARM_ACCESS_KEY", ""),
            ("ARM_USE_OIDC", "true"),
            ("ARM_TENANT_ID", entra::TENANT),
            ("ARM_CLIENT_ID", entra::CLIENT),
            ("ARM_SUBSCRIPTION_ID", entra::SUBSCRIPTION),
            ("ACTIONS_ID_TOKEN_REQUEST_URL", entra::GITHUB_URL),
            ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", entra::JOB_TOKEN),
        ])
    }

    fn picture(&self) -> Box<dyn Fn() -> Keep + '_> {
        let blob = self.azure.head(BLOB);
        let id = recorded_id(&blob);
        Box::new(move || {
            let record = Vec::from_iter(blob.header(RECORD).map(|record| (RECORD, record)));
            self.azure.call("PUT", &format!("/{BLOB}?comp=metadata"), &record, b"").expect_success();
            let proposed = id.as_deref().map(|id| ("proposed-lease-id", id));
            self.azure.lease(BLOB, "acquire", &Vec::from_iter(proposed.into_iter().chain([("lease-duration", "-1")])));
            Box::new(())
        })
    }
}

fn recorded_id(blob: &Response) -> Option<String> {
    let record = BASE64_STANDARD.decode(blob.header(RECORD).filter(|record| !record.is_empty())?).unwrap();
    Some(id_in(str::from_utf8(&record).unwrap()))
}

fn describe(request: &Request) -> (String, bool) {
    if request.host != Cloud::PUBLIC.blob {
        return (format!("{} {}", request.method, request.host), false);
    }
    let detail = request.header("x-ms-lease-action").map(str::to_owned).or(request.param("comp"));
    let detail = detail.or(request.header("x-ms-lease-id").map(|_| "with the lease".to_owned()));
    (format!("{} {}", request.method, detail.as_deref().unwrap_or(BLOB)), request.method == "PUT")
}
