//! Stand-ins for what surrounds Azure Storage: Entra, Resource Manager, the OIDC providers of two CI systems,
//! a managed identity and the Azure CLI. Real Terraform signs in through them too.
//!
//! Each checks the credential that it is given. Its token is made out to the name of the method, so
//! [`signed_in_as`] tells from a request which method was used.

use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, RSA_PSS_2048_8192_SHA256, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use p12_keystore::{EncryptionAlgorithm, KeyStore, KeyStoreEntry, MacAlgorithm, PrivateKey, PrivateKeyChain};
use rcgen::{CertificateParams, KeyPair, PKCS_RSA_SHA256};
use serde_json::{Value, json};

use crate::fixtures::azurite::ACCOUNT;
use crate::gateway::{Request, Response};
use crate::{Azurite, Gateway, Machine};

pub const TENANT: &str = "11111111-1111-1111-1111-111111111111";
pub const CLIENT: &str = "22222222-2222-2222-2222-222222222222";
pub const SUBSCRIPTION: &str = "33333333-3333-3333-3333-333333333333";
pub const CONNECTION: &str = "44444444-4444-4444-4444-444444444444";
pub const GROUP: &str = "state";

pub const CLIENT_SECRET: &str = "marked~client+secret=";
pub const PFX_PASSWORD: &str = "marked-password";
pub const OIDC_TOKEN: &str = "marked-federated-token";
/// What a job shows to [`GITHUB_URL`] or [`PIPELINES_URL`].
pub const JOB_TOKEN: &str = "marked-job-token";
pub const GITHUB_URL: &str = "https://github.oidc.test/token?api-version=2.0";
pub const PIPELINES_URL: &str = "https://pipelines.oidc.test/oidctoken";

/// The name to give [`Gateway::endpoint`] for the managed identity's loopback address.
pub const MANAGED_IDENTITY: &str = "identity.test";

const STORAGE: &str = "https://storage.azure.com";

/// The hosts of one Azure cloud.
#[derive(Debug, Clone, Copy)]
pub struct Cloud {
    pub login: &'static str,
    pub manager: &'static str,
    /// The suffix that the cloud's metadata gives.
    pub storage: &'static str,
    /// The account's host, as Resource Manager gives it.
    pub blob: &'static str,
}

impl Cloud {
    pub const PUBLIC: Self = Self {
        login: "login.microsoftonline.com",
        manager: "management.azure.com",
        storage: "core.windows.net",
        blob: crate::fixtures::azurite::HOST,
    };

    pub fn serve(self, gateway: &Gateway) {
        gateway.forward(self.blob, Azurite::shared().upstream());
        gateway.serve(self.login, entra);
        gateway.serve(self.manager, move |request| self.resource_manager(request));
        gateway.serve("*.oidc.test", oidc_provider);
        gateway.serve(MANAGED_IDENTITY, managed_identity);
    }

    /// An `az` that is logged in. It notes its arguments in `az.log` in the machine's home.
    pub fn install_cli(self, machine: &Machine) {
        let account = json!({
            "id": SUBSCRIPTION, "tenantId": TENANT, "name": "lab", "isDefault": true, "state": "Enabled",
            "environmentName": "AzureCloud", "user": {"name": "cli", "type": "user"},
        });
        let token = |audience: &str| {
            json!({
                "accessToken": Azurite::token_for(audience, "cli"), "tokenType": "Bearer", "tenant": TENANT,
                "expiresOn": "2100-01-01 00:00:00.000000", "expires_on": 4_102_444_800_u64,
            })
        };
        let (storage, manager) = (token(STORAGE), token(&format!("https://{}", self.manager)));
        let script = format!(
            r#"echo "$*" >>"$HOME/az.log"
case "$*" in
  *--tenant*--subscription* | *--subscription*--tenant*)
    echo 'ERROR: Please specify only one of subscription and tenant, not both' >&2; exit 1 ;;
  version*) echo '{{"azure-cli": "2.70.0", "azure-cli-core": "2.70.0", "extensions": {{}}}}' ;;
  'account show'*) echo '{account}' ;;
  'account list'*) echo '[{account}]' ;;
  'account get-access-token'*{STORAGE}*) echo '{storage}' ;;
  'account get-access-token'*) echo '{manager}' ;;
  *) exit 2 ;;
esac"#
        );
        machine.install_script("az", &script);
    }

    fn resource_manager(self, request: &Request) -> Response {
        let failure = |status, code: &str| Response::json(status, &json!({"error": {"code": code, "message": code}}));
        let own_url = format!("https://{}", self.manager);
        if request.path == "/metadata/endpoints" {
            let login = format!("https://{}", self.login);
            return ok(json!({
                "name": "Lab", "resourceManager": own_url, "microsoftGraphResourceId": "https://graph.test",
                "authentication": {"loginEndpoint": login, "audiences": [own_url], "tenant": "common", "identityProvider": "AAD"},
                "suffixes": {"storage": self.storage},
            }));
        }
        // Resource Manager has a second name as an audience, which Microsoft's Go SDK uses.
        let audiences = [own_url, format!("https://management.{}", self.storage)];
        if !bearer_claims(request).is_some_and(|claims| audiences.iter().any(|name| claims["aud"] == *name)) {
            return failure(401, "InvalidAuthenticationTokenAudience");
        }
        let accounts = "providers/Microsoft.Storage/storageAccounts";
        let id = format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/{accounts}/{ACCOUNT}");
        let endpoints = json!({"blob": format!("https://{}/", self.blob)});
        let account = json!({"id": id, "name": ACCOUNT, "properties": {"primaryEndpoints": endpoints}});
        match (request.method.as_str(), request.path.strip_prefix(&id)) {
            ("GET", Some("")) => ok(account),
            ("POST", Some("/listKeys")) => {
                ok(json!({"keys": [{"keyName": "key1", "permissions": "FULL", "value": Azurite::shared().key}]}))
            }
            ("GET", _) if request.path == format!("/subscriptions/{SUBSCRIPTION}/{accounts}") => {
                ok(json!({"value": [account]}))
            }
            _ => failure(404, "ResourceNotFound"),
        }
    }
}

/// The method by which the request's bearer token was got.
pub fn signed_in_as(request: &Request) -> Option<String> {
    Some(bearer_claims(request)?["upn"].as_str()?.to_owned())
}

fn bearer_claims(request: &Request) -> Option<Value> {
    jwt_part(request.header("authorization")?.strip_prefix("Bearer ")?, 1)
}

fn jwt_part(token: &str, index: usize) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(index)?).ok()?).ok()
}

fn ok(body: Value) -> Response {
    Response::json(200, &body)
}

fn grant(resource: &str, method: &str) -> Value {
    let audience = resource.split(' ').next().unwrap_or_default().trim_end_matches(".default").trim_end_matches('/');
    json!({"token_type": "Bearer", "expires_in": 3599, "access_token": Azurite::token_for(audience, method)})
}

fn entra(request: &Request) -> Response {
    let authority = format!("https://{}/{TENANT}", request.host);
    let token_endpoint = format!("{authority}/oauth2/v2.0/token");
    if request.path.ends_with("/.well-known/openid-configuration") {
        return ok(json!({
            "token_endpoint": token_endpoint,
            "authorization_endpoint": format!("{authority}/oauth2/v2.0/authorize"),
            "issuer": format!("{authority}/v2.0"),
        }));
    }
    let refuse = |reason: &str| {
        let description = format!("{reason}\r\nTrace ID: 0\r\nCorrelation ID: 0");
        Response::json(401, &json!({"error": "invalid_client", "error_description": description}))
    };
    let field = |name| request.form(name).unwrap_or_default();
    if request.path != format!("/{TENANT}/oauth2/v2.0/token") || field("client_id") != CLIENT {
        return refuse("AADSTS700016: Application was not found in the directory.");
    }
    let method = match field("client_assertion").as_str() {
        "" if field("client_secret") == CLIENT_SECRET => "secret",
        "" => return refuse("AADSTS7000215: Invalid client secret provided."),
        OIDC_TOKEN => "oidc",
        "marked-github-token" => "github",
        "marked-pipelines-token" => "pipelines",
        assertion if Certificate::shared().signed(assertion, &token_endpoint) == Some(true) => "certificate",
        _ => return refuse("AADSTS700213: No matching federated identity record found."),
    };
    ok(grant(&field("scope"), method))
}

fn oidc_provider(request: &Request) -> Response {
    let has = |name, value: &str| request.param(name).as_deref() == Some(value);
    match (request.method.as_str(), request.host.split('.').next()) {
        _ if request.header("authorization") != Some(&format!("Bearer {JOB_TOKEN}")) => Response::new(401, ""),
        ("GET", Some("github")) if has("api-version", "2.0") && has("audience", "api://AzureADTokenExchange") => {
            ok(json!({"value": "marked-github-token"}))
        }
        ("POST", Some("pipelines")) if has("api-version", "7.1") && has("serviceConnectionId", CONNECTION) => {
            ok(json!({"oidcToken": "marked-pipelines-token"}))
        }
        _ => Response::new(400, ""),
    }
}

fn managed_identity(request: &Request) -> Response {
    let method = match request.param("api-version").as_deref() {
        Some("2018-02-01") if request.header("metadata") == Some("true") => "managed",
        Some("2019-08-01") if request.header("x-identity-header") == Some(JOB_TOKEN) => "app service",
        _ => return Response::new(400, ""),
    };
    if request.param("client_id").is_some_and(|client| client != CLIENT) {
        return Response::json(400, &json!({"error": "invalid_request", "error_description": "Identity not found"}));
    }
    ok(grant(&request.param("resource").unwrap_or_default(), method))
}

/// The application's certificate.
pub struct Certificate {
    key: KeyPair,
    der: Vec<u8>,
}

impl Certificate {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Certificate> = LazyLock::new(|| {
            let key = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
            Certificate { der: CertificateParams::default().self_signed(&key).unwrap().der().to_vec(), key }
        });
        &SHARED
    }

    /// As a PFX file under [`PFX_PASSWORD`], with the `legacy` ciphers of Windows or those of OpenSSL 3.
    pub fn pfx(&self, legacy: bool) -> Vec<u8> {
        let key = PrivateKey::from_der(&self.key.serialize_der()).unwrap();
        let chain = PrivateKeyChain::new(vec![1_u8], key, [p12_keystore::Certificate::from_der(&self.der).unwrap()]);
        let mut store = KeyStore::new();
        store.add_entry("lab", KeyStoreEntry::PrivateKeyChain(chain));
        let (cipher, mac) = match legacy {
            true => (EncryptionAlgorithm::PbeWithShaAnd3KeyTripleDesCbc, MacAlgorithm::HmacSha1),
            false => (EncryptionAlgorithm::PbeWithHmacSha256AndAes256, MacAlgorithm::HmacSha256),
        };
        let writer = store.writer(PFX_PASSWORD).encryption_algorithm(cipher).mac_algorithm(mac);
        writer.encryption_iterations(16).mac_iterations(16).write().unwrap()
    }

    /// Whether `assertion` is a current one for `audience` that names this certificate and is signed with its key.
    fn signed(&self, assertion: &str, audience: &str) -> Option<bool> {
        let (header, claims) = (jwt_part(assertion, 0)?, jwt_part(assertion, 1)?);
        // Entra knows a certificate by either of two hashes, and Terraform puts the older one in `kid`.
        let names = [("x5t#S256", &SHA256), ("x5t", &SHA1_FOR_LEGACY_USE_ONLY), ("kid", &SHA1_FOR_LEGACY_USE_ONLY)];
        let (named, hash) = names.into_iter().find_map(|(field, hash)| Some((header[field].as_str()?, hash)))?;
        let named = named.trim_end_matches('=').replace('+', "-").replace('/', "_");
        let padding = if header["alg"] == "PS256" { &RSA_PSS_2048_8192_SHA256 } else { &RSA_PKCS1_2048_8192_SHA256 };
        let (message, signature) = assertion.rsplit_once('.')?;
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?;
        let key = UnparsedPublicKey::new(padding, self.key.public_key_raw());
        Some(
            named == BASE64_URL_SAFE_NO_PAD.encode(digest(hash, &self.der))
                && claims["aud"] == audience
                && claims["iss"] == CLIENT
                && claims["sub"] == CLIENT
                && claims["exp"].as_i64()? > jiff::Timestamp::now().as_second()
                && key.verify(message.as_bytes(), &signature).is_ok(),
        )
    }
}
