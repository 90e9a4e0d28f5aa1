//! Each way to credentials, run with real Terraform and with tflatch: both must sign with the same key.
//!
//! moto is STS. SSO and the container and instance endpoints are stand-ins on loopback.

use std::fs;

use serde_json::json;
use tflatch_lab::fixtures::aws::{ACCOUNT, Aws, access_key, failure};
use tflatch_lab::gateway::{Request, Response};
use tflatch_lab::{Bucket, Env, Machine, Project, Tool, env};

use super::{LOCK_FILE, STATE, error, report};
use crate::support::Tflatch;

const SECRET: &str = "secret-that-no-output-shows";
const TOKEN: &str = "token-that-no-output-shows";
const LATER: &str = "2099-01-01T00:00:00Z";

struct Case {
    bucket: Bucket,
    project: Project,
}

impl Case {
    /// No credentials but those in `arguments` and `variables`.
    fn new(tool: Tool, arguments: &str, variables: Env) -> Self {
        let bucket = Bucket::create(Aws::Moto);
        bucket.put(STATE, r#"{"version": 4, "serial": 1, "lineage": "lab"}"#);
        // Names each role's key after the role, so that a signature shows which role made it.
        bucket.gateway.hook(|request, next| {
            let mut response = next(request);
            if let Some(role) = request.form("RoleArn") {
                let text = response.text();
                let key = text.split(['<', '>']).skip_while(|word| *word != "AccessKeyId").nth(1).unwrap();
                response.body = text.replace(key, role.rsplit('/').next().unwrap()).into();
            }
            response.into()
        });
        let block = bucket.block(STATE, &format!("use_lockfile = true\n{arguments}"));
        // For a role that a profile or a variable names, Terraform heeds this variable but not `AWS_ENDPOINT_URL`.
        let variables = [bucket.whereabouts(), env([("AWS_ENDPOINT_URL_STS", bucket.endpoint())]), variables].concat();
        let project = Project::new(&Machine::new(), tool, "prod", &block, variables);
        Self { bucket, project }
    }

    fn home_file(self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.project.write(self.project.machine.home().join(path), contents);
        self
    }

    /// Serves `handler` on a loopback port, and names that in `variable`.
    fn stand_in(mut self, variable: &'static str, handler: fn(&Request) -> Response) -> Self {
        self.bucket.gateway.serve("stand-in.localhost", handler);
        self.project = self.project.with_env(env([(variable, self.bucket.gateway.endpoint("stand-in.localhost"))]));
        self
    }

    /// Asserts the STS calls, each as `signer>role`, and then the key that reads the lock file.
    #[track_caller]
    fn both_sign(&self, expected: &[&str]) -> Vec<Request> {
        self.project.init();
        self.bucket.gateway.take_requests();
        self.project.plan().exits(0);
        let theirs = self.bucket.gateway.take_requests();
        assert_eq!(signers(&theirs), expected, "{}", self.project.tool.name());
        let ours = self.tflatch_signs(expected);
        let forms = |requests: &[Request]| {
            let fields = ["ExternalId", "Policy", "PolicyArns.member.1.arn", "Tags.member.1.Value", "WebIdentityToken"];
            let last = requests.iter().rfind(|request| request.form("RoleArn").is_some());
            last.map(|request| fields.map(|field| request.form(field)))
        };
        assert_eq!(forms(&ours), forms(&theirs));
        ours
    }

    #[track_caller]
    fn tflatch_signs(&self, expected: &[&str]) -> Vec<Request> {
        self.project.tflatch(&["verify"]).run().exits(0).never_says(SECRET).never_says(TOKEN);
        let requests = self.bucket.gateway.take_requests();
        assert_eq!(signers(&requests), expected);
        requests
    }

    #[track_caller]
    fn fails(&self, kind: &str, says: &str) {
        let text = error(self.project.tflatch(&["verify"]), kind);
        assert!(text.contains(says) && !text.contains(SECRET) && !text.contains(TOKEN), "{text}");
    }
}

fn signers(requests: &[Request]) -> Vec<String> {
    let mut steps = Vec::new();
    for request in requests {
        let signer = access_key(request).unwrap_or_default();
        let step = match request.form("RoleArn") {
            Some(role) => format!("{signer}>{}", role.rsplit('/').next().unwrap()),
            None if request.path.ends_with(LOCK_FILE) => signer.to_owned(),
            None => continue,
        };
        if !steps.contains(&step) {
            steps.push(step);
        }
    }
    steps
}

fn env_keys() -> Env {
    env([("AWS_ACCESS_KEY_ID", "env"), ("AWS_SECRET_ACCESS_KEY", SECRET), ("AWS_SESSION_TOKEN", TOKEN)])
}

fn keys_of(profile: &str) -> String {
    format!("[{profile}]\naws_access_key_id = {profile}\naws_secret_access_key = {SECRET}\n")
}

fn arn(role: &str) -> String {
    format!("arn:aws:iam::{ACCOUNT}:role/{role}")
}

#[test]
fn settings_beat_the_environment_which_beats_a_profile_unless_the_settings_name_it() {
    let named = env([("AWS_PROFILE", "ops")]);
    for (arguments, variables, expected) in [
        (&*format!("access_key = \"set\"\nsecret_key = \"{SECRET}\""), env_keys(), "set"),
        ("", [env_keys(), named.clone()].concat(), "env"),
        ("profile = \"ops\"", env_keys(), "ops"),
        ("", named, "ops"),
        ("", Env::new(), "default"),
        ("shared_credentials_files = [\"~/other\"]\nprofile = \"moved\"", Env::new(), "moved"),
    ] {
        let case = Case::new(Tool::Terraform, arguments, variables)
            .home_file(".aws/credentials", keys_of("default") + &keys_of("ops"))
            .home_file("other", keys_of("moved"));
        let requests = case.both_sign(&[expected]);
        assert_eq!(requests[0].header("x-amz-security-token"), (expected == "env").then_some(TOKEN));
    }
}

#[test]
fn a_profile_file_that_cannot_be_read_matters_only_if_it_is_needed() {
    // The tests are root, so a file in place of the directory stands for a want of permission.
    let case = |variables| Case::new(Tool::Terraform, "", variables).home_file(".aws", "");
    case(env_keys()).both_sign(&["env"]);
    case(env([("AWS_PROFILE", "ops")])).fails("credentials", "cannot read the AWS profile file");
}

#[test]
fn the_variable_beats_the_older_credentials_file_setting() {
    let variables = env([("AWS_SHARED_CREDENTIALS_FILE", "~/new")]);
    Case::new(Tool::Terraform, "shared_credentials_file = \"~/old\"", variables)
        .home_file("old", keys_of("default"))
        .home_file("new", keys_of("default").replace("= default", "= new"))
        .both_sign(&["new"]);
}

/// The lab has no Terraform that old, and the newer ones refuse the setting.
#[test]
fn the_legacy_workflow_puts_the_environment_before_a_profile() {
    Case::new(Tool::Terraform, "profile = \"dev\"", env_keys()).fails("credentials", "use_legacy_workflow=true");
    Case::new(Tool::Terraform, "profile = \"dev\"\nuse_legacy_workflow = true", env_keys()).tflatch_signs(&["env"]);
}

#[test]
fn a_role_in_the_settings_is_assumed_after_those_of_the_profile() {
    let role = format!(
        "assume_role = {{\nrole_arn = \"{}\"\nexternal_id = \"ticket\"\nduration = \"1h\"\ntags = {{ team = \"ops\" }}\n\
         policy_arns = [\"arn:aws:iam::aws:policy/AmazonS3FullAccess\"]\n}}\nprofile = \"second\"",
        arn("last")
    );
    let profiles = format!(
        "[profile second]\nrole_arn = {}\nsource_profile = first\n[profile first]\nrole_arn = {}\nsource_profile = base\n",
        arn("second"),
        arn("first")
    );
    let case = Case::new(Tool::Terraform, &role, Env::new())
        .home_file(".aws/config", profiles)
        .home_file(".aws/credentials", keys_of("base"));
    let requests = case.both_sign(&["base>first", "first>second", "second>last", "last"]);
    assert_eq!(requests[2].form("DurationSeconds").unwrap(), "3600");
}

#[test]
fn the_older_argument_names_still_work() {
    let mut case = Case::new(Tool::Tofu, "", Env::new()).home_file("keys", keys_of("default"));
    let (url, name) = (case.bucket.endpoint(), &case.bucket.name);
    let arguments = format!(
        "dynamodb_table = \"{name}\"\nuse_lockfile = true\nrole_arn = \"{}\"\nexternal_id = \"ticket\"\n\
         shared_credentials_file = \"~/keys\"\nendpoint = \"{url}\"\ndynamodb_endpoint = \"{url}\"\nsts_endpoint = \"{url}\"",
        arn("old")
    );
    let block = case.bucket.block(STATE, &arguments).replace("use_path_style", "force_path_style");
    case.project.write("backend.tf", format!("terraform {{\n{block}\n}}\n"));
    case.project = case.project.with_env(env([("AWS_ENDPOINT_URL", nowhere()), ("AWS_ENDPOINT_URL_STS", nowhere())]));
    case.both_sign(&["default>old", "old"]);
}

fn nowhere() -> String {
    format!("http://127.0.0.1:{}", tflatch_lab::closed_port())
}

#[test]
fn a_web_identity_comes_from_the_settings_the_environment_or_a_profile() {
    let block = format!("assume_role_with_web_identity = {{\nrole_arn = \"{}\"\n", arn("web"));
    let in_env = env([("AWS_ROLE_ARN", arn("web")), ("AWS_WEB_IDENTITY_TOKEN_FILE", "token".into())]);
    for (tool, arguments, variables) in [
        (Tool::Terraform, format!("{block}web_identity_token = \"{TOKEN}\"\n}}"), env_keys()),
        (Tool::Tofu, format!("{block}web_identity_token_file = \"token\"\n}}"), Env::new()),
        (Tool::Terraform, String::new(), in_env),
        (Tool::Terraform, "profile = \"web\"".into(), Env::new()),
    ] {
        let profile = format!("[profile web]\nrole_arn = {}\nweb_identity_token_file = token\n", arn("web"));
        let case = Case::new(tool, &arguments, variables).home_file(".aws/config", profile);
        case.project.write("token", TOKEN);
        case.both_sign(&[">web", "web"]);
    }
}

fn sso(request: &Request) -> Response {
    assert_eq!(
        (request.path.as_str(), request.param("account_id").unwrap()),
        ("/federation/credentials", ACCOUNT.into())
    );
    assert_eq!(request.header("x-amz-sso_bearer_token"), Some(TOKEN));
    let key = request.param("role_name").unwrap();
    let credentials = json!({"accessKeyId": key, "secretAccessKey": SECRET, "sessionToken": TOKEN, "expiration": 4_070_908_800_000_u64});
    Response::json(200, &json!({"roleCredentials": credentials}))
}

#[test]
fn an_sso_profile_uses_the_token_that_the_aws_cli_cached() {
    let account = format!("[profile sso]\nsso_account_id = {ACCOUNT}\nsso_role_name = admin\n");
    let portal = "sso_start_url = https://sso.localhost/start\nsso_region = us-east-1\n";
    // The cache's files are named by the SHA-1 of the session's name or, without one, of the start URL.
    for (profile, cache) in [
        (
            format!("{account}sso_session = work\n[sso-session work]\n{portal}"),
            "e274eeff768c6396088ec6eb091f4bf4d47ab1e0",
        ),
        (format!("{account}{portal}"), "a01c1bb083614d0ceb259ca2bf0b34867eb3d9a8"),
    ] {
        let cache = format!(".aws/sso/cache/{cache}.json");
        let token = |expiry| json!({"accessToken": TOKEN, "expiresAt": expiry}).to_string();
        let case = Case::new(Tool::Terraform, "profile = \"sso\"", Env::new())
            .home_file(".aws/config", profile)
            .stand_in("AWS_ENDPOINT_URL_SSO", sso);
        case.fails("credentials", "aws sso login");
        let case = case.home_file(&cache, token("2020-01-01T00:00:00Z"));
        case.fails("credentials", "aws sso login");
        let mut case = case.home_file(&cache, token(LATER));
        case.both_sign(&["admin"]);

        let setting = format!("endpoints={{ sso = \"{}\" }}", case.bucket.gateway.endpoint("stand-in.localhost"));
        case.project = case.project.with_env(env([("AWS_ENDPOINT_URL_SSO", nowhere())]));
        report(case.project.tflatch(&["verify", "-c", &setting]), 0);
    }
}

fn machine_role(request: &Request) -> Response {
    match request.path.as_str() {
        "/latest/api/token" => Response::new(200, "session").with_header("x-aws-ec2-metadata-token-ttl-seconds", "600"),
        "/latest/meta-data/iam/security-credentials/" => Response::new(200, "role"),
        _ => Response::json(
            200,
            &json!({"Code": "Success", "AccessKeyId": "machine", "SecretAccessKey": SECRET, "Token": TOKEN, "Expiration": LATER}),
        ),
    }
}

#[test]
fn a_container_or_an_instance_has_credentials_of_its_own() {
    let case = Case::new(Tool::Terraform, "", Env::new());
    case.stand_in("AWS_CONTAINER_CREDENTIALS_FULL_URI", machine_role).both_sign(&["machine"]);

    // The stand-in is named before the service is turned on, so no real one is ever asked.
    let mut case =
        Case::new(Tool::Terraform, "", Env::new()).stand_in("AWS_EC2_METADATA_SERVICE_ENDPOINT", machine_role);
    case.fails("credentials", "found no AWS credentials");
    case.project = case.project.with_env(env([("AWS_EC2_METADATA_DISABLED", "false")]));
    error(case.project.tflatch(&["verify", "-c", "skip_metadata_api_check=true"]), "credentials");
    assert!(case.bucket.gateway.take_requests().is_empty());
    case.both_sign(&["machine"]);
}

#[test]
fn a_credential_process_is_run_and_never_quoted() {
    let case =
        Case::new(Tool::Terraform, "", Env::new()).home_file(".aws/config", "[default]\ncredential_process = vend\n");
    let vend = |script: String| case.project.machine.install_script("vend", &script);
    vend(format!("echo '{}'", json!({"Version": 1, "AccessKeyId": "vended", "SecretAccessKey": SECRET})));
    case.both_sign(&["vended"]);
    for script in [format!("echo {SECRET}"), format!("echo {SECRET} >&2; exit 1")] {
        vend(script);
        case.fails("credentials", "credential_process");
    }
}

#[test]
fn the_backends_account_guard_is_kept() {
    for (arguments, allowed) in [
        (format!("allowed_account_ids = [\"{ACCOUNT}\"]"), true),
        ("forbidden_account_ids = [\"111111111111\"]".into(), true),
        ("allowed_account_ids = [\"111111111111\"]".into(), false),
        (format!("forbidden_account_ids = [\"{ACCOUNT}\"]"), false),
    ] {
        let case = Case::new(Tool::Terraform, &arguments, env_keys());
        if allowed { drop(case.tflatch_signs(&["env"])) } else { case.fails("credentials", ACCOUNT) }
    }
}

#[test]
fn a_broken_profile_says_what_is_wrong() {
    let role = format!("role_arn = {}\n", arn("r"));
    for (config, says) in [
        ("[profile other]\n".to_owned(), "The profiles are other."),
        (format!("[profile ops]\n{role}source_profile = ops\n"), "its own source_profile"),
        (format!("[profile ops]\n{role}source_profile = gone\n"), "no AWS profile named"),
        (format!("[profile ops]\n{role}mfa_serial = 1\n"), "MFA"),
        (format!("[profile ops]\n{role}credential_source = Environment\n"), "keys in the environment"),
        ("[profile ops]\nsso_session = gone\n".to_owned(), "aws configure sso"),
    ] {
        Case::new(Tool::Terraform, "profile = \"ops\"", Env::new())
            .home_file(".aws/config", config)
            .fails("credentials", says);
    }
}

#[test]
fn a_credentials_file_reads_the_same_however_it_was_saved() {
    let case = Case::new(Tool::Terraform, "", Env::new()).home_file(".aws/credentials", "");
    let windows = format!("\u{feff}{}", keys_of("default").replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let loose = format!("# mine\n  [default]  \n\tAWS_ACCESS_KEY_ID=\"default\"\n\taws_secret_access_key={SECRET}");
    for contents in [windows.into_bytes(), utf16, loose.into_bytes()] {
        fs::write(case.project.machine.home().join(".aws/credentials"), contents).unwrap();
        case.tflatch_signs(&["default"]);
    }
}

#[test]
fn a_secret_that_a_server_repeats_is_not_shown() {
    let case = Case::new(Tool::Terraform, "", env_keys());
    case.bucket.gateway.hook(|request, _| {
        failure(
            request,
            400,
            "ExpiredToken",
            &format!("{} has expired", request.header("x-amz-security-token").unwrap()),
        )
        .into()
    });
    case.fails("credentials", "has expired");
}
