//! Each TLS mode against each kind of certificate, compared with what Terraform accepts.

use std::fs;
use std::path::PathBuf;

use tflatch_lab::{Env, Machine, Postgres, Project, Tool, env, scratch_dir, tools};

use super::{hba, project_on, tool_connects, url};
use crate::support::Tflatch;

const NAMED: [&str; 2] = ["-addext", "subjectAltName=DNS:localhost"];
const LEAF: [&str; 2] = ["-addext", "basicConstraints=CA:FALSE"];
const SIGNED: [&str; 4] = ["-CA", "ca.crt", "-CAkey", "ca.key"];

struct Bench {
    machine: Machine,
    dir: PathBuf,
    projects: [Project; 2],
    /// The data directory and password, for a server with each certificate in turn.
    cluster: (PathBuf, String),
}

impl Bench {
    fn new() -> Self {
        let machine = Machine::new();
        // The tools look for `.postgresql` in the home that the user database gives. The mount is this machine's alone.
        let users = r#"printf 'root:x:0:0::%s:\nnobody:x:65534:65534::/:\n' "$HOME" >passwd && mount --bind passwd /etc/passwd"#;
        machine.command("sh").args(["-c", users]).run().exits(0);
        let server = Postgres::start(&machine, &[]);
        let conn_str = format!("{}?sslmode=disable", url(&server, "127.0.0.1"));
        let projects = Tool::ALL.map(|tool| project_on(&server, &machine, tool, &conn_str));
        let bench = Self {
            machine,
            dir: scratch_dir("tls"),
            projects,
            cluster: (server.data.clone(), server.password.clone()),
        };
        bench.certificate("ca", "authority", &[]);
        // Only its key tells it from the real one.
        bench.certificate("stranger", "authority", &[]);
        bench
    }

    /// Writes `NAME.crt` and `NAME.key`. With no options it is a self-signed authority, as the manual makes them.
    fn certificate(&self, name: &str, subject: &str, options: &[&[&str]]) {
        let openssl = self.machine.command(tools::program_of("postgres", "openssl")).current_dir(&self.dir);
        let files = ["-out", &format!("{name}.crt"), "-keyout", &format!("{name}.key")];
        let request = ["req", "-x509", "-noenc", "-subj", &format!("/CN={subject}")];
        openssl.args(request).args(files).args(options.concat()).run().exits(0);
    }

    fn file(&self, name: &str) -> String {
        self.dir.join(name).display().to_string()
    }

    fn serve(&self, certificate: &str, more: &[&str]) -> Postgres {
        let [certificate, key] = ["crt", "key"].map(|kind| self.file(&format!("{certificate}.{kind}")));
        let settings = ["ssl=on", &format!("ssl_cert_file={certificate}"), &format!("ssl_key_file={key}")];
        let (data, password) = self.cluster.clone();
        Postgres::serve(&self.machine, data, password, &[&settings, more].concat())
    }

    /// Asserts that tflatch and both tools connect, or that none does. `@` in `query` is the certificates' directory.
    #[track_caller]
    fn check(&self, server: &Postgres, host: &str, query: &str, more: Env, expected: bool) {
        let conn_str = format!("{}?{}", url(server, host), query.replace('@', &self.file("")));
        let variables = [env([("PG_CONN_STR", &conn_str)]), more].concat();
        let [terraform, tofu] = self.projects.each_ref().map(|project| project.with_env(variables.clone()));
        tool_connects(&terraform, expected, &conn_str);
        tool_connects(&tofu, expected, &conn_str);
        let output = terraform.tflatch(&["inspect"]).run();
        assert_eq!(output.code, if expected { 0 } else { 1 }, "{conn_str}: {output}");
        output.never_says("PRIVATE KEY");
    }
}

#[test]
fn each_mode_accepts_the_certificates_that_terraform_accepts() {
    let bench = Bench::new();
    let v1 = ["-x509v1", "-config", "/dev/null"];
    let expired = ["-not_before", "20200101000000Z", "-not_after", "20200102000000Z"];
    let curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"];
    let old_tls = "ssl_max_protocol_version=TLSv1.2";

    // Whether the chain holds, and whether the name does too.
    let mut kinds = 0;
    let mut kind = |options: &[&[&str]], settings: &[&str], chain: bool, name: bool| {
        kinds += 1;
        let certificate = format!("server{kinds}");
        bench.certificate(&certificate, "localhost", options);
        let root = if options.contains(&&SIGNED[..]) { "ca" } else { &certificate };
        let server = bench.serve(&certificate, settings);
        let check = |host, query: &str, expected| bench.check(&server, host, query, Env::new(), expected);
        check("localhost", "", true);
        check("127.0.0.1", &format!("sslmode=verify-ca&sslrootcert=@{root}.crt"), chain);
        check("127.0.0.1", "sslmode=verify-ca&sslrootcert=@stranger.crt", false);
        check("localhost", &format!("sslmode=verify-full&sslrootcert=@{root}.crt"), name);
        check("127.0.0.1", &format!("sslmode=verify-full&sslrootcert=@{root}.crt"), false);
    };
    kind(&[&SIGNED, &LEAF, &NAMED, &curve], &[old_tls], true, true);
    kind(&[&SIGNED, &LEAF], &[], true, false);
    kind(&[&SIGNED, &NAMED], &[], true, true);
    kind(&[&SIGNED, &v1], &[old_tls], true, false);
    kind(&[&SIGNED, &v1, &expired], &[], false, false);
    kind(&[&v1], &[], true, false);
    kind(&[&NAMED], &[], true, true);
    kind(&[&NAMED, &expired], &[], false, false);
    kind(&[&NAMED, &["-addext", "extendedKeyUsage=clientAuth"]], &[], false, false);
}

#[test]
fn roots_and_client_certificates_are_found_where_terraform_finds_them() {
    let bench = Bench::new();
    bench.certificate("server", "localhost", &[&SIGNED, &LEAF, &NAMED]);
    bench.certificate("client", "postgres", &[&SIGNED, &["-x509v1", "-config", "/dev/null"]]);
    let [ca, certificate, key] = ["ca.crt", "client.crt", "client.key"].map(|name| bench.file(name));

    let server = bench.serve("server", &[]);
    let check = |query, more, expected| bench.check(&server, "localhost", query, more, expected);
    check("sslmode=verify-full", Env::new(), false);
    check("sslmode=verify-full", env([("SSL_CERT_FILE", &ca)]), true);
    check("sslmode=verify-full", env([("SSL_CERT_DIR", bench.file(""))]), true);
    check("sslmode=verify-full&sslrootcert=@stranger.crt", env([("SSL_CERT_FILE", &ca)]), false);
    check("", env([("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", &ca)]), true);
    check("sslmode=verify-full&sslrootcert=@absent.crt", Env::new(), false);
    check("sslmode=verify-full&sslrootcert=@ca.key", Env::new(), false);
    // `require` checks the chain if there is a root to check it with.
    check("sslmode=require&sslrootcert=@stranger.crt", Env::new(), false);
    check("sslmode=require&sslrootcert=@absent.crt&sslcert=@absent.crt", Env::new(), true);
    bench.projects.iter().for_each(|project| project.write("root.crt", fs::read(&ca).unwrap()));
    check("sslmode=verify-full&sslrootcert=root.crt", Env::new(), true);
    drop(server);

    let server = bench.serve("server", &[&format!("ssl_ca_file={ca}"), &hba(&["hostssl all all all cert"])]);
    let check = |query, more, expected| bench.check(&server, "localhost", query, more, expected);
    check("", Env::new(), false);
    check("sslcert=@client.crt&sslkey=@client.key", Env::new(), true);
    check("sslcert=@client.crt&sslkey=@stranger.key", Env::new(), false);
    check("sslcert=@client.crt&sslkey=@client.key&sslmode=disable", Env::new(), false);
    check("", env([("PGSSLCERT", &certificate), ("PGSSLKEY", &key)]), true);
    let inline = [("PGSSLROOTCERT", &ca), ("PGSSLCERT", &certificate), ("PGSSLKEY", &key)];
    let inline = env(inline.map(|(name, file)| (name, fs::read_to_string(file).unwrap())));
    check("sslmode=verify-full&sslinline=true", inline.clone(), true);
    check("sslmode=verify-full", inline, false);

    let defaults = bench.machine.home().join(".postgresql");
    fs::create_dir(&defaults).unwrap();
    fs::copy(certificate, defaults.join("postgresql.crt")).unwrap();
    fs::copy(key, defaults.join("postgresql.key")).unwrap();
    check("", Env::new(), true);
}
