//! Every credential of every service. A managed identity or container endpoint is always the lab's loopback one.

use std::sync::Mutex;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tflatch_lab::entra::{self, Certificate, Cloud};
use tflatch_lab::fixtures::aws::{self, Aws};
use tflatch_lab::fixtures::azurite::{ACCOUNT, HOST};
use tflatch_lab::gateway::{Reply, Request, Response};
use tflatch_lab::github::{self, GitHub};
use tflatch_lab::site::Keep;
use tflatch_lab::{Azure, Azurite, Bucket, Env, Fixture, Gateway, PgDatabase, Postgres, closed_port, env};

use super::Path;

pub const ROLE: &str = "arn:aws:iam::123456789012:role/deploy";
const LOCK_ID: &str = "83cf26d1-dc0a-de24-b954-fc940a11bf38";
const SECRET: &str = "marked-secret";

pub trait Service {
    /// Makes the server behave as `path` needs.
    fn prepare(&self, path: Path) -> Vec<Login>;

    /// Sees to it that the state is locked, and gives the arguments that vouch for the holder.
    fn lock(&self) -> Vec<String>;

    /// Secrets that the lab or a server chose.
    fn unmarked_secrets(&self) -> Vec<String> {
        Vec::new()
    }

    fn failure_codes(&self) -> &[i32] {
        &[1]
    }
}

#[derive(Clone)]
pub struct Login {
    pub name: String,
    pub backend: &'static str,
    /// The settings that are no secret.
    pub place: Value,
    pub env: Env,
    pub credentials: Vec<Credential>,
    pub files: Vec<(&'static str, Vec<u8>)>,
    /// A target with the same credentials in it.
    pub address: Option<String>,
}

/// A name is empty where there is no such setting or variable.
#[derive(Clone)]
pub struct Credential {
    pub setting: &'static str,
    pub variable: &'static str,
    pub value: String,
}

impl Login {
    fn new(backend: &'static str, place: Value, env: Env) -> Self {
        Self { name: backend.into(), backend, place, env, credentials: Vec::new(), files: Vec::new(), address: None }
    }

    fn and(&self, setting: &'static str, variable: &'static str, value: &str) -> Self {
        let mut login = self.clone();
        login.name += &format!(" {}", if variable.is_empty() { setting } else { variable });
        login.credentials.push(Credential { setting, variable, value: value.to_owned() });
        login
    }

    fn with_env(&self, more: &[(&'static str, &str)]) -> Self {
        Self { env: [self.env.clone(), env(more.iter().copied())].concat(), ..self.clone() }
    }

    /// A file of credentials, and the variable that names it.
    fn with_file(&self, variable: &'static str, contents: impl Into<Vec<u8>>) -> Self {
        Self { files: vec![("credentials", contents.into())], ..self.and("", variable, "credentials") }
    }

    fn or_at(self, address: String) -> Self {
        Self { address: Some(address), ..self }
    }
}

fn vouch(id: &str) -> Vec<String> {
    ["--lock-id", id, "--attest", "nothing holds it"].map(str::to_owned).into()
}

/// OpenTofu writes a SAS token into `Path`.
fn record(who: &str) -> String {
    let path = format!("https://{HOST}/c/prod.tfstate?sv=1&sig={SECRET}");
    json!({"ID": LOCK_ID, "Who": who, "Created": jiff::Timestamp::now(), "Path": path, "Info": path}).to_string()
}

fn with_password(url: &str) -> String {
    url.replacen("://", &format!("://me:{SECRET}@"), 1)
}

/// Makes the hosts that `chosen` accepts refuse or drop every request, if `path` wants that.
fn obstruct(gateway: &Gateway, path: Path, chosen: fn(&Request) -> bool, refusal: fn(&Request, &str) -> Response) {
    gateway.hook(move |request, next| match path {
        Path::Unreachable if chosen(request) => Reply::Reset,
        Path::Refusal if chosen(request) => {
            // As AWS does for a signature that does not match.
            let headers = request.headers.iter().map(|(name, value)| format!("{name}:{}\n", value.to_str().unwrap()));
            let mut headers: Vec<_> = headers.collect();
            headers.sort_by_key(|header| !header.contains("token"));
            let quoted = format!("{}{}\n{}", headers.concat(), request.query, String::from_utf8_lossy(&request.body));
            refusal(request, &format!("Refused.\n\nThe request was\n{}", quoted.replace(['&', '<'], " "))).into()
        }
        _ => next(request).into(),
    });
}

struct Pg {
    database: PgDatabase,
    session: Mutex<Option<Keep>>,
}

pub fn pg() -> Box<dyn Service> {
    let database = PgDatabase { password: SECRET.into(), ..PgDatabase::create() };
    let name = &database.name;
    database.sql(&format!(
        "ALTER ROLE {name} PASSWORD '{SECRET}'; SET ROLE {name}; CREATE SCHEMA terraform_remote_state;
         CREATE TABLE terraform_remote_state.states AS SELECT 1::int8 AS id, 'default' AS name, '{{}}' AS data"
    ));
    Box::new(Pg { database, session: Mutex::default() })
}

impl Service for Pg {
    fn prepare(&self, path: Path) -> Vec<Login> {
        let port = if path == Path::Unreachable { closed_port() } else { Postgres::shared().port() };
        let (user, url) = (&self.database.name, self.database.url_at(port));
        let password = if path == Path::Refusal { "marked-but-wrong" } else { SECRET };
        let bare = Login::new("pg", json!({}), Env::new());
        let in_url = |url: String| bare.and("conn_str", "PG_CONN_STR", &url).or_at(url);
        let keywords =
            format!("host=127.0.0.1 port={port} user={user} password={password} dbname={user} sslmode=disable");
        let located = bare.with_env(&[("PG_CONN_STR", &url)]);
        vec![
            in_url(url.replacen('@', &format!(":{password}@"), 1)),
            in_url(format!("{url}&password={password}")),
            bare.and("conn_str", "PG_CONN_STR", &keywords),
            located.and("", "PGPASSWORD", password),
            located.with_file("PGPASSFILE", format!("*:*:*:*:{password}\n")),
        ]
    }

    fn lock(&self) -> Vec<String> {
        let token = "SELECT format('pg-1-%s-%s', pid, to_hex((extract(epoch FROM backend_start) * 1e6)::int8))
            FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND datname = current_database()";
        let mut id = self.database.sql(token);
        if id.is_empty() {
            *self.session.lock().unwrap() = Some(Box::new(self.database.session("SELECT pg_advisory_lock(1)")));
            id = self.database.sql(token);
        }
        vouch(&id)
    }
}

struct Blob {
    azure: Azure,
    sas: String,
}

pub fn azure() -> Box<dyn Service> {
    Box::new(Blob::create())
}

impl Blob {
    fn create() -> Self {
        let azure = Azure::create();
        Cloud::PUBLIC.serve(&azure.gateway);
        // Azurite has no customer keys, so those requests go on without theirs, signed in anew.
        azure.gateway.serve(HOST, |request| {
            let mut request = request.clone();
            if request.headers.remove("x-ms-encryption-key").is_some() {
                request.headers.remove("x-ms-encryption-key-sha256");
                request.headers.remove("x-ms-encryption-algorithm");
                request = request.with_header("authorization", &format!("Bearer {}", Azurite::token()));
            }
            Azurite::shared().upstream().send(&request)
        });
        azure.put("prod.tfstate", &[], b"{}");
        Self { sas: azure.sas("rwl", "2100-01-01T00:00:00Z"), azure }
    }

    fn login(&self) -> Login {
        let place =
            json!({"storage_account_name": ACCOUNT, "container_name": self.azure.container, "key": "prod.tfstate"});
        Login::new("azurerm", place, self.azure.gateway.env()).with_env(&[("ARM_USE_CLI", "false")])
    }

    fn lock_as(&self, who: &str) -> Vec<String> {
        let (record, lease) = (BASE64_STANDARD.encode(record(who)), ("x-ms-lease-id", LOCK_ID));
        self.azure.lease("prod.tfstate", "acquire", &[("proposed-lease-id", LOCK_ID), ("lease-duration", "-1")]);
        self.azure.put("prod.tfstate", &[("x-ms-meta-terraformlockid", &record), lease], b"{}");
        vouch(LOCK_ID)
    }
}

impl Service for Blob {
    fn prepare(&self, path: Path) -> Vec<Login> {
        let Azure { gateway, container } = &self.azure;
        obstruct(
            gateway,
            path,
            |_| true,
            |_, text| Response::json(403, &json!({"error": "refused", "error_description": text, "message": text})),
        );
        // The real ones cannot be marked, or the server would refuse them.
        let real_or_marked =
            |real: &str| if path == Path::BadValue { format!("{real}{SECRET}") } else { real.to_owned() };
        let (key, sas) = (real_or_marked(&Azurite::shared().key), real_or_marked(&self.sas));
        let (bare, pfx) = (self.login(), Certificate::shared().pfx(true));
        let keyed = bare.with_env(&[("ARM_ACCESS_KEY", &Azurite::shared().key)]);
        let entra = bare.with_env(&[("ARM_USE_AZUREAD", "true")]);
        let app = entra.with_env(&[("ARM_TENANT_ID", entra::TENANT), ("ARM_CLIENT_ID", entra::CLIENT)]);
        let oidc = app.with_env(&[("ARM_USE_OIDC", "true")]);
        let job = oidc.with_env(&[("ARM_OIDC_REQUEST_URL", &format!("{}&key={SECRET}", entra::GITHUB_URL))]);
        let pipeline = oidc.with_env(&[
            ("SYSTEM_OIDCREQUESTURI", entra::PIPELINES_URL),
            ("ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID", entra::CONNECTION),
        ]);
        let identity = gateway.endpoint(entra::MANAGED_IDENTITY);
        let managed = entra.with_env(&[
            ("ARM_USE_MSI", "true"),
            ("ARM_MSI_ENDPOINT", &identity),
            ("IDENTITY_ENDPOINT", &identity),
        ]);
        let password = app.and("client_certificate_password", "ARM_CLIENT_CERTIFICATE_PASSWORD", entra::PFX_PASSWORD);
        let customer_key = BASE64_STANDARD.encode(format!("{SECRET:32}"));
        vec![
            bare.and("access_key", "ARM_ACCESS_KEY", &key),
            bare.and("sas_token", "ARM_SAS_TOKEN", &sas)
                .or_at(format!("https://{HOST}/{container}/prod.tfstate?{sas}")),
            keyed.and("customer_provided_key", "ARM_CUSTOMER_PROVIDED_KEY", &real_or_marked(&customer_key)),
            keyed.and("", "HTTPS_PROXY", &with_password(&gateway.url())),
            app.and("client_secret", "ARM_CLIENT_SECRET", entra::CLIENT_SECRET),
            app.with_file("ARM_CLIENT_SECRET_FILE_PATH", entra::CLIENT_SECRET),
            password.and("client_certificate", "ARM_CLIENT_CERTIFICATE", &BASE64_STANDARD.encode(&pfx)),
            password.with_file("ARM_CLIENT_CERTIFICATE_PATH", pfx),
            oidc.and("oidc_token", "ARM_OIDC_TOKEN", entra::OIDC_TOKEN),
            oidc.with_file("ARM_OIDC_TOKEN_FILE_PATH", entra::OIDC_TOKEN),
            oidc.with_file("AZURE_FEDERATED_TOKEN_FILE", entra::OIDC_TOKEN),
            job.and("oidc_request_token", "ARM_OIDC_REQUEST_TOKEN", entra::JOB_TOKEN),
            job.and("", "ACTIONS_ID_TOKEN_REQUEST_TOKEN", entra::JOB_TOKEN),
            pipeline.and("", "SYSTEM_ACCESSTOKEN", entra::JOB_TOKEN),
            managed.and("", "IDENTITY_HEADER", entra::JOB_TOKEN),
        ]
    }

    fn lock(&self) -> Vec<String> {
        self.lock_as("sam@elsewhere")
    }

    /// The last is how every token from Entra begins.
    fn unmarked_secrets(&self) -> Vec<String> {
        let signature =
            self.sas.split_once("sig=").unwrap().1.replace("%2B", "+").replace("%2F", "/").replace("%3D", "");
        let pfx = BASE64_STANDARD.encode(Certificate::shared().pfx(true))[..48].to_owned();
        vec![Azurite::shared().key.clone(), signature, pfx, Azurite::token()[..20].to_owned()]
    }
}

struct S3(Bucket);

pub fn s3() -> Box<dyn Service> {
    let bucket = Bucket::create(Aws::Moto);
    bucket.put("prod.tfstate", "{}");
    bucket.gateway.serve("s3.test", |request| Aws::Moto.send(request));
    bucket.gateway.serve("container.test", |_| {
        let expiry = "2100-01-01T00:00:00Z";
        Response::json(
            200,
            &json!({"AccessKeyId": "id", "SecretAccessKey": SECRET, "Token": SECRET, "Expiration": expiry}),
        )
    });
    Box::new(S3(bucket))
}

impl Service for S3 {
    fn prepare(&self, path: Path) -> Vec<Login> {
        let Bucket { gateway, name, .. } = &self.0;
        let chosen = |request: &Request| request.host != "container.test";
        obstruct(gateway, path, chosen, |request, text| aws::failure(request, 403, "SignatureDoesNotMatch", text));
        let place = json!({"bucket": name, "key": "prod.tfstate", "dynamodb_table": name, "use_path_style": true});
        let bare = Login::new("s3", place, self.0.whereabouts());
        let keyed = bare.with_env(&[("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", SECRET)]);
        let proxied = Login { env: [keyed.env.clone(), gateway.env()].concat(), ..keyed.clone() };
        let (plain, secure) = (
            proxied.with_env(&[("AWS_ENDPOINT_URL", "http://s3.test")]),
            proxied.with_env(&[("AWS_ENDPOINT_URL", "https://s3.test")]),
        );
        let mut encrypted = keyed.clone();
        encrypted.place["encrypt"] = true.into();
        // A real one is longer than any part of a server's message that is shown.
        let token = SECRET.repeat(80);
        let customer_key =
            if path == Path::BadValue { SECRET.into() } else { BASE64_STANDARD.encode(format!("{SECRET:32}")) };
        let profile =
            format!("[default]\naws_access_key_id=id\naws_secret_access_key={SECRET}\naws_session_token={token}\n");
        let profile = if path == Path::BadValue { profile.replace('=', " ") } else { profile };
        let role = bare.with_env(&[("AWS_ROLE_ARN", ROLE)]);
        let container = bare.with_env(&[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &gateway.endpoint("container.test"))]);
        vec![
            bare.and("access_key", "AWS_ACCESS_KEY_ID", "id").and("secret_key", "AWS_SECRET_ACCESS_KEY", SECRET).and(
                "token",
                "AWS_SESSION_TOKEN",
                &token,
            ),
            bare.and("", "AWS_ACCESS_KEY", "id").and("", "AWS_SECRET_KEY", SECRET),
            encrypted.and("sse_customer_key", "AWS_SSE_CUSTOMER_KEY", &customer_key),
            bare.and("assume_role_with_web_identity", "", SECRET),
            Login {
                place: merged(&bare.place, "assume_role_with_web_identity", json!({"role_arn": ROLE})),
                ..bare.clone()
            }
            .and("", "AWS_WEB_IDENTITY_TOKEN", SECRET),
            role.with_file("AWS_WEB_IDENTITY_TOKEN_FILE", SECRET),
            bare.with_file("AWS_SHARED_CREDENTIALS_FILE", profile.clone()),
            bare.with_file("AWS_CONFIG_FILE", profile),
            container.and("", "AWS_CONTAINER_AUTHORIZATION_TOKEN", SECRET),
            plain.and("http_proxy", "HTTP_PROXY", &with_password(&gateway.url())),
            secure.and("https_proxy", "HTTPS_PROXY", &with_password(&gateway.url())),
        ]
    }

    fn lock(&self) -> Vec<String> {
        self.0.put_item("prod.tfstate", Some(&record("sam@elsewhere")));
        vouch(LOCK_ID)
    }

    /// How moto's session tokens begin.
    fn unmarked_secrets(&self) -> Vec<String> {
        vec!["FQoGZXIvYXdzEBYaD".into()]
    }
}

fn merged(settings: &Value, name: &str, value: Value) -> Value {
    let mut settings = settings.clone();
    settings[name] = value;
    settings
}

/// GitHub is asked about a lock on Azure that a hosted runner took.
struct Actions {
    blob: Blob,
    github: GitHub,
}

pub fn github() -> Box<dyn Service> {
    let blob = Blob::create();
    Box::new(Actions { github: GitHub::serve(&blob.azure.gateway), blob })
}

impl Service for Actions {
    fn prepare(&self, path: Path) -> Vec<Login> {
        let gateway = &self.blob.azure.gateway;
        obstruct(gateway, path, |request| request.host == github::HOST, |_, text| github::failure(401, text));
        let mut bare = self.blob.login().with_env(&[("ARM_ACCESS_KEY", &Azurite::shared().key)]);
        bare.env.extend(self.github.env().into_iter().filter(|(name, _)| name != "GH_TOKEN"));
        let token = if path == Path::Success { github::TOKEN } else { SECRET };
        let api = format!("https://{}/api/v3", github::HOST);
        let enterprise = bare.with_env(&[("GITHUB_API_URL", &api), ("GH_TOKEN", github::TOKEN)]);
        vec![
            bare.and("", "GH_TOKEN", token),
            bare.and("", "GITHUB_TOKEN", token),
            enterprise.and("", "HTTPS_PROXY", &with_password(&gateway.url())),
        ]
    }

    fn lock(&self) -> Vec<String> {
        [self.blob.lock_as("runner@runnervmab12c"), vec!["--github-repo".into(), github::REPO.into()]].concat()
    }

    fn unmarked_secrets(&self) -> Vec<String> {
        vec![github::TOKEN.into()]
    }

    /// Without GitHub the holder is unknown, and the attestation covers that.
    fn failure_codes(&self) -> &[i32] {
        &[0, 1]
    }
}
