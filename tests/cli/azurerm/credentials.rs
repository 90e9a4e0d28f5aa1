//! Each way of signing in, against Azurite's OAuth mode and the lab's stand-ins for the rest of Azure.
//! Wherever `use_msi` is on, the endpoint is the lab's loopback one.

use std::collections::BTreeSet;

use tflatch_lab::entra::*;
use tflatch_lab::gateway::Response;
use tflatch_lab::{Azurite, Output};

use super::*;

struct Login {
    azure: Azure,
    /// Not initialised, so its block can still be changed. Its environment has no credentials.
    project: Project,
}

impl Login {
    fn new(cloud: Cloud, tool: Tool, settings: &str) -> Self {
        let (azure, machine) = (Azure::create(), Machine::new());
        cloud.serve(&azure.gateway);
        cloud.install_cli(&machine);
        let block = azure.backend("prod").replace('}', &format!("  {settings}\n}}"));
        let project = Project::new(&machine, tool, "prod", &block, azure.gateway.env());
        project.write("client.pfx", Certificate::shared().pfx(true));
        for (file, text) in [("client", CLIENT), ("secret", CLIENT_SECRET), ("token", OIDC_TOKEN)] {
            project.write(file, text);
        }
        azure.put(BLOB, &[], br#"{"version": 4, "terraform_version": "1.0.0", "serial": 1, "lineage": "lab"}"#);
        Self { azure, project }
    }

    fn with_entra() -> Self {
        Self::new(Cloud::PUBLIC, Tool::Terraform, "use_azuread_auth = true")
    }

    fn with_listed_keys(cloud: Cloud, tool: Tool) -> Self {
        Self::new(cloud, tool, &format!("resource_group_name = \"{GROUP}\""))
    }

    /// The variables for one method.
    fn method(&self, name: &str) -> Env {
        let application = env([("ARM_TENANT_ID", TENANT), ("ARM_CLIENT_ID", CLIENT)]);
        let with = |more: &[(&'static str, &str)]| [application.clone(), env(more.iter().copied())].concat();
        let oidc = |more: &[(&'static str, &str)]| with(&[&[("ARM_USE_OIDC", "true")], more].concat());
        match name {
            "certificate" => with(&[
                ("ARM_CLIENT_CERTIFICATE_PATH", "client.pfx"),
                ("ARM_CLIENT_CERTIFICATE_PASSWORD", PFX_PASSWORD),
            ]),
            "secret" => with(&[("ARM_CLIENT_SECRET", CLIENT_SECRET)]),
            "oidc" => oidc(&[("ARM_OIDC_TOKEN", OIDC_TOKEN)]),
            "pipelines" => oidc(&[
                ("ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID", CONNECTION),
                ("ACTIONS_ID_TOKEN_REQUEST_URL", ""),
                ("SYSTEM_OIDCREQUESTURI", PIPELINES_URL),
                ("SYSTEM_ACCESSTOKEN", JOB_TOKEN),
            ]),
            "github" => {
                oidc(&[("ACTIONS_ID_TOKEN_REQUEST_URL", GITHUB_URL), ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", JOB_TOKEN)])
            }
            "managed" => {
                env([("ARM_USE_MSI", "true"), ("ARM_MSI_ENDPOINT", &self.azure.gateway.endpoint(MANAGED_IDENTITY))])
            }
            "cli" => Env::new(),
            _ => panic!("no method is named {name}"),
        }
    }

    fn inspect(&self, variables: &Env) -> Output {
        let output = self.project.tflatch(&["inspect", "--json"]).envs(variables.clone()).run();
        output.never_says("marked").never_says("eyJ").never_says(&Azurite::shared().key)
    }

    /// The methods whose tokens were used since the last call.
    fn used(&self) -> String {
        let methods: BTreeSet<_> = self.azure.gateway.take_requests().iter().filter_map(signed_in_as).collect();
        Vec::from_iter(methods).join(", ")
    }

    /// Asserts that tflatch and each of `tools` reach the state by `method`, given the same variables.
    #[track_caller]
    fn agrees(&self, tools: &[Tool], variables: &Env, method: &str) {
        self.inspect(variables).exits(0);
        assert_eq!(self.used(), method, "tflatch");
        for &tool in tools {
            let project = Project { tool, ..self.project.with_env(variables.clone()) };
            project.tf(&["init", "-reconfigure", "-no-color"]).run().exits(0);
            assert_eq!(self.used(), method, "{tool:?}");
            std::fs::remove_dir_all(project.dir.join(".terraform")).unwrap();
        }
    }

    fn refuse(&self, host: &'static str, method: &'static str, refusal: Response) {
        self.azure.gateway.hook(move |request, next| match request.host == host && request.method == method {
            true => refusal.clone().into(),
            false => next(request).into(),
        });
    }
}

#[test]
fn each_method_beats_those_after_it_as_in_terraform() {
    let login = Login::with_entra();
    let mut variables = Env::new();
    for method in ["cli", "managed", "github", "pipelines", "oidc", "secret", "certificate"] {
        variables.extend(login.method(method));
        login.agrees(&[Tool::Terraform], &variables, method);
        // OpenTofu is kept from the managed identity, because it may pass over `msi_endpoint` for the real one.
        // The lab's version of it has no Azure Pipelines sign-in.
        if !matches!(method, "managed" | "pipelines") {
            login.agrees(&[Tool::Tofu], &[variables.clone(), env([("ARM_USE_MSI", "false")])].concat(), method);
        }
    }

    let authorization = |variables: &Env| {
        login.inspect(variables).exits(0);
        login.azure.gateway.take_requests()[0].header("authorization").map(|value| value[..9].to_owned())
    };
    variables.extend(env([("ARM_SAS_TOKEN", login.azure.sas("rl", FAR))]));
    assert_eq!(authorization(&variables), None);
    variables.extend(env([("ARM_ACCESS_KEY", &Azurite::shared().key)]));
    assert_eq!(authorization(&variables).as_deref(), Some("SharedKey"));
}

#[test]
fn credentials_come_from_files_and_from_the_platform() {
    let login = Login::with_entra();
    let files = env([("ARM_TENANT_ID", TENANT), ("ARM_CLIENT_ID_FILE_PATH", "client")]);
    let with = |more: &[(&'static str, &str)]| [files.clone(), env(more.iter().copied())].concat();
    let secret_file = with(&[("ARM_CLIENT_SECRET_FILE_PATH", "secret")]);
    login.agrees(&Tool::ALL, &secret_file, "secret");
    login.agrees(&Tool::ALL, &with(&[("ARM_USE_OIDC", "1"), ("ARM_OIDC_TOKEN_FILE_PATH", "token")]), "oidc");
    let aks = [("AZURE_TENANT_ID", TENANT), ("AZURE_CLIENT_ID", CLIENT), ("AZURE_FEDERATED_TOKEN_FILE", "token")];
    login.agrees(&Tool::ALL, &[env(aks), env([("ARM_USE_AKS_WORKLOAD_IDENTITY", "true")])].concat(), "oidc");
    let pfx = BASE64_STANDARD.encode(Certificate::shared().pfx(false));
    let inline = with(&[("ARM_CLIENT_CERTIFICATE", &pfx), ("ARM_CLIENT_CERTIFICATE_PASSWORD", PFX_PASSWORD)]);
    login.agrees(&[Tool::Terraform], &inline, "certificate");

    // An endpoint alone is no request to use it.
    let endpoint = login.azure.gateway.endpoint(MANAGED_IDENTITY);
    let app_service = env([("IDENTITY_ENDPOINT", endpoint.as_str()), ("IDENTITY_HEADER", JOB_TOKEN)]);
    login.agrees(&[], &[app_service.clone(), env([("ARM_MSI_ENDPOINT", &endpoint)])].concat(), "cli");
    login.agrees(&[], &[app_service, env([("ARM_USE_MSI", "true")])].concat(), "app service");

    let saved = format!("\u{feff}{CLIENT_SECRET}\r\n");
    for bytes in [saved.encode_utf16().flat_map(u16::to_le_bytes).collect(), saved.into_bytes()] {
        login.project.write("secret", bytes);
        login.agrees(&[], &secret_file, "secret");
    }
}

#[test]
fn one_token_serves_a_whole_unlock() {
    let login = Login::with_entra();
    let project = login.project.with_env(env([("ARM_TENANT_ID", TENANT)]));
    project.init().hold().kill();
    let log = project.machine.home().join("az.log");
    std::fs::remove_file(&log).unwrap();
    project.tflatch(&["unlock", "--yes"]).env("ARM_SUBSCRIPTION_ID", SUBSCRIPTION).run().exits(0);
    assert_eq!(std::fs::read_to_string(log).unwrap().lines().count(), 1);
    project.plan().exits(0);

    // An address says nothing of `use_azuread_auth`, and `az login` is all that the person on call has.
    let address = login.azure.address("prod");
    project.machine.tflatch(&["verify"]).args(address).envs(login.azure.gateway.env()).run().exits(0);
}

#[test]
fn the_key_is_fetched_from_resource_manager() {
    for tool in Tool::ALL {
        let login = Login::with_listed_keys(Cloud::PUBLIC, tool);
        login.agrees(&[tool], &login.method("cli"), "cli");
        login.inspect(&login.method("secret")).exits(1).says("ARM_SUBSCRIPTION_ID");

        let project =
            login.project.with_env([login.method("secret"), env([("ARM_SUBSCRIPTION_ID", SUBSCRIPTION)])].concat());
        project.init().hold().kill();
        login.azure.gateway.take_requests();
        project.tflatch(&["unlock", "--yes"]).run().exits(0);
        let requests = login.azure.gateway.take_requests();
        let mut to_storage = requests.iter().filter(|request| request.host == Cloud::PUBLIC.blob);
        assert!(to_storage.all(|request| request.header("authorization").unwrap().starts_with("SharedKey ")));
        assert_eq!(requests.iter().filter(|request| request.path.ends_with("/listKeys")).count(), 1);
        project.plan().exits(0);
    }
}

#[test]
fn other_clouds_are_reached_at_their_own_hosts() {
    let cloud = |login, manager, storage, blob| Cloud { login, manager, storage, blob };
    let government = cloud(
        "login.microsoftonline.us",
        "management.usgovcloudapi.net",
        "core.usgovcloudapi.net",
        "acme.blob.core.usgovcloudapi.net",
    );
    let china = cloud(
        "login.chinacloudapi.cn",
        "management.chinacloudapi.cn",
        "core.chinacloudapi.cn",
        "acme.blob.core.chinacloudapi.cn",
    );
    let private = cloud("login.cloud.test", "management.cloud.test", "cloud.test", "acme.blob.cloud.test");
    let zoned = Cloud { blob: "acme.z07.blob.storage.azure.net", ..Cloud::PUBLIC };
    for (cloud, choice) in [
        (government, ("ARM_ENVIRONMENT", "usgovernment")),
        (china, ("ARM_ENVIRONMENT", "china")),
        (private, ("ARM_METADATA_HOSTNAME", private.manager)),
        (zoned, ("ARM_USE_DNS_ZONE_ENDPOINT", "true")),
    ] {
        let login = Login::with_listed_keys(cloud, Tool::Terraform);
        login.azure.gateway.serve(Cloud::PUBLIC.blob, |_| Response::new(400, "the wrong cloud"));
        let variables = [login.method("secret"), env([choice, ("ARM_SUBSCRIPTION_ID", SUBSCRIPTION)])].concat();
        login.agrees(&[Tool::Terraform], &variables, "secret");
        login.agrees(&[], &[variables, env([("ARM_USE_AZUREAD", "true")])].concat(), "secret");

        let url = format!("https://{}/{}/{BLOB}", cloud.blob, login.azure.container);
        let by_url = login.project.machine.tflatch(&["verify", &url]).envs(login.azure.env()).run();
        by_url.exits(if cloud.blob == private.blob { 1 } else { 0 });
    }
}

#[test]
fn opentofu_asks_github_for_the_clouds_own_audience() {
    let login = Login::with_entra();
    let variables = [login.method("github"), env([("ARM_ENVIRONMENT", "china")])].concat();
    let audience = || {
        login.inspect(&variables);
        login.azure.gateway.take_requests().iter().find_map(|request| request.param("audience")).unwrap()
    };
    assert_eq!(audience(), "api://AzureADTokenExchange");
    login.project.write("extra.tofu", "");
    assert_eq!(audience(), "api://AzureADTokenExchangeChina");
}

#[test]
fn a_refusal_names_the_identity_and_the_role() {
    let login = Login::with_listed_keys(Cloud::PUBLIC, Tool::Terraform);
    let listing = [login.method("github"), env([("ARM_SUBSCRIPTION_ID", SUBSCRIPTION)])].concat();
    let manager_says = |method, status, code: &str| {
        login.refuse(Cloud::PUBLIC.manager, method, Response::json(status, &json!({"error": {"code": code}})));
        login.inspect(&listing)
    };
    let identity = format!("the application {CLIENT} with its GitHub OIDC token");
    manager_says("POST", 403, "AuthorizationFailed").exits(1).says(&identity).says("Key Operator").says("denied");
    manager_says("POST", 409, "ScopeLocked").exits(1).says("read-only lock");
    manager_says("GET", 403, "AuthorizationFailed").exits(0);
    login.inspect(&[listing.clone(), env([("ARM_USE_DNS_ZONE_ENDPOINT", "1")])].concat()).exits(1).says("role Reader");

    let storage_says = |method, code| {
        login.refuse(Cloud::PUBLIC.blob, method, Response::new(403, "").with_header("x-ms-error-code", code));
    };
    storage_says("HEAD", "KeyBasedAuthenticationNotPermitted");
    login.inspect(&listing).exits(1).says(&identity).says("use_azuread_auth=true");
    let entra = env([("ARM_USE_AZUREAD", "true")]);
    storage_says("HEAD", "AuthorizationPermissionMismatch");
    login.inspect(&entra).exits(1).says("the Azure CLI's login, cli").says("Storage Blob Data Reader");
    storage_says("PUT", "AuthorizationPermissionMismatch");
    lock_by_hand(&login.azure, BLOB);
    let unlock = attested(login.project.tflatch(&["unlock", "--json"]), LOCK_ID).envs(entra);
    unlock.run().exits(1).says("Storage Blob Data Contributor");

    let mistyped = login.project.tflatch(&["inspect", "--json", "-c", "storage_account_name=acmee"]).run();
    mistyped.exits(1).says("no storage account acmee").says("accounts are: state/acme");
}

#[test]
fn a_bad_credential_is_an_error_and_no_other_is_tried() {
    let login = Login::with_entra();
    for (method, spoilt, says) in [
        ("secret", ("ARM_CLIENT_SECRET", "marked-wrong"), "client secret: AADSTS7000215"),
        ("secret", ("ARM_CLIENT_SECRET_FILE_PATH", "token"), "disagree"),
        ("secret", ("ARM_CLIENT_SECRET_FILE_PATH", "marked-absent"), "could not read the file"),
        ("secret", ("ARM_TENANT_ID", "a/b"), "not a tenant's ID"),
        ("secret", ("ARM_ENVIRONMENT", "german"), "usgovernment or china"),
        ("certificate", ("ARM_CLIENT_CERTIFICATE_PASSWORD", "marked-wrong"), "could not be opened"),
        ("oidc", ("ARM_OIDC_TOKEN", "marked-wrong"), "OIDC token: AADSTS700213"),
        ("github", ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "marked-wrong"), "id-token: write"),
        ("github", ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "marked\nwrong"), "line break"),
        ("pipelines", ("SYSTEM_ACCESSTOKEN", "marked-wrong"), "Azure Pipelines gave no OIDC token (401"),
        ("managed", ("ARM_CLIENT_ID", TENANT), "Identity not found"),
        ("cli", ("ARM_ACCESS_KEY", "AccountKey=marked"), "not to a connection string"),
        ("cli", ("ARM_USE_CLI", "false"), "no Azure credentials"),
    ] {
        login.inspect(&[login.method(method), env([spoilt])].concat()).exits(1).says(says);
        assert_eq!(login.used(), "");
    }

    login.project.machine.install_script("az", "echo \"ERROR: Please run 'az login' to setup account.\" >&2; exit 1");
    let incomplete = [login.method("secret"), env([("ARM_TENANT_ID", "")])].concat();
    login.inspect(&incomplete).exits(1).says("Please run 'az login'").says("for want of `tenant_id`");
    login.inspect(&env([("PATH", "/absent")])).exits(1).says("could not be run");
}

#[test]
fn the_cli_may_be_signed_in_as_a_managed_identity_which_takes_no_tenant() {
    let login = Login::with_entra();
    let bin = login.project.machine.home().join("bin");
    std::fs::rename(bin.join("az"), bin.join("plain-az")).unwrap();
    let script = r#"case "$*" in *--tenant*)
  echo "ERROR: Tenant shouldn't be specified for managed identity account" >&2; exit 1 ;;
esac
exec plain-az "$@""#;
    login.project.machine.install_script("az", script);
    login.agrees(&[], &env([("ARM_TENANT_ID", TENANT)]), "cli");
}
