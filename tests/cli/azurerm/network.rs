//! Proxies, trust roots, and answers that are not Azure's.

use std::fs;

use tflatch_lab::fixtures::azurite::HOST;
use tflatch_lab::gateway::{Response, Socks, Upstream};
use tflatch_lab::{Authority, Azurite, Fault, Gateway, closed_port, scratch_dir};

use super::*;

fn free_state() -> (Azure, Machine, Cmd) {
    let (azure, machine) = (Azure::create(), Machine::new());
    azure.put(BLOB, &[], b"{}");
    let inspect = by_address(&azure, &machine, "inspect");
    (azure, machine, inspect)
}

#[test]
fn a_failing_proxy_is_named_without_its_password() {
    let (azure, _machine, inspect) = free_state();
    let with_proxy = |proxy: &str| inspect.clone().env("HTTPS_PROXY", proxy).run();
    let closed = format!("127.0.0.1:{}", closed_port());
    with_proxy(&format!("http://me:marked@{closed}"))
        .exits(1)
        .says(&format!("the proxy {closed}"))
        .never_says("marked");
    let routeless = Gateway::start();
    with_proxy(&routeless.url()).exits(1).says("the proxy refused the connection").says("does not exist");

    let bare = azure.gateway.url().replace("http://", "");
    inspect.clone().env_remove("HTTPS_PROXY").env("https_proxy", bare).env("NO_PROXY", "dows.net").run().exits(0);
}

#[test]
fn a_socks_proxy_is_given_the_name_and_one_connection_serves() {
    let (azure, _machine, inspect) = free_state();
    lock_by_hand(&azure, BLOB);
    let socks = Socks::through(&azure.gateway);
    inspect.env("HTTPS_PROXY", socks.url()).run().exits(5).says(LOCK_ID);
    assert_eq!(socks.asked(), [format!("{HOST}:443")]);
}

#[test]
fn roots_come_from_the_file_and_the_directories() {
    let (azure, _machine, inspect) = free_state();
    let stranger = Authority::generate();
    let untrusting = inspect.clone().env("SSL_CERT_FILE", stranger.file());
    untrusting.clone().run().exits(1).says("certificate").says("set SSL_CERT_FILE");
    inspect.clone().env_remove("SSL_CERT_FILE").run().exits(1).says("set SSL_CERT_FILE");
    inspect.clone().env("SSL_CERT_FILE", "absent.pem").run().exits(1).says("names absent.pem");
    assert!(azure.gateway.take_requests().is_empty());

    let (directory, pem) = (scratch_dir("roots"), fs::read_to_string(Authority::shared().file()).unwrap());
    let file = directory.join("lab.crt");
    fs::write(&file, &pem).unwrap();
    untrusting.env("SSL_CERT_DIR", format!("/absent:{}", directory.display())).run().exits(0);

    let broken = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    let utf16 = format!("\u{feff}{pem}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in
        [format!("\u{feff}{}", pem.replace('\n', "\r\n")).into(), format!("# Ours\n{broken}{pem}").into(), utf16]
    {
        fs::write::<_, Vec<u8>>(&file, saved).unwrap();
        inspect.clone().env("SSL_CERT_FILE", &file).run().exits(0);
    }
}

#[test]
fn a_trusted_certificate_for_another_name_is_refused() {
    let (_azure, _machine, inspect) = free_state();
    // Azurite's own certificate names 127.0.0.1, not localhost.
    let (Upstream::Http(port) | Upstream::Https(port)) = Azurite::shared().upstream();
    let direct = inspect.env("NO_PROXY", "localhost").args(["-c", &format!("metadata_host=localhost:{port}")]);
    direct.run().exits(1).says("certificate not valid for name");
}

#[test]
fn a_read_is_retried_a_few_times_and_a_stall_times_out() {
    let (azure, _machine, inspect) = free_state();
    for fault in [Fault::Reset, Fault::Status(429), Fault::Status(503)] {
        azure.gateway.fail_once(|_| true, fault);
        inspect.clone().run().exits(0);
    }
    azure.gateway.take_requests();
    azure.gateway.hook(|request, next| Fault::Status(500).inject(request, next));
    inspect.clone().args(["--timeout", "5m"]).run().exits(1).says("answered 500");
    assert_eq!(azure.gateway.take_requests().len(), 4);

    azure.gateway.hook(|_, _| Response::new(429, "").with_header("retry-after", "3600").into());
    inspect.clone().run().exits(1).says("answered 429");
    assert_eq!(azure.gateway.take_requests().len(), 1);

    azure.gateway.hook(|request, next| Fault::Stall.inject(request, next));
    inspect.args(["--timeout", "1s"]).run().exits(1).says("no answer from acme.blob.core.windows.net");
}

#[test]
fn an_answer_that_is_not_azures_is_never_free() {
    let (azure, machine, inspect) = free_state();
    let list = machine.tflatch(&["list", "--json"]).args(azure.store_address()).envs(azure.env());
    for status in [200, 302, 404] {
        let page =
            Response::new(status, "<html><body>Sign in</body></html>").with_header("location", "https://login.test/");
        azure.gateway.hook(move |_, _| page.clone().into());
        assert_eq!(inspect.clone().run().exits(1).json()["error"]["kind"], "backend");
        list.clone().run().exits(1);
    }
    assert!(azure.gateway.refused().is_empty(), "a redirect was followed");
}

/// Azurite has neither feature, so this shows only what is sent.
#[test]
fn encryption_settings_go_with_the_requests_that_need_them() {
    let (azure, machine, _) = free_state();
    lock_by_hand(&azure, BLOB);
    let key = BASE64_STANDARD.encode([0; 32]);
    let unlock = attested(by_address(&azure, &machine, "unlock"), LOCK_ID);
    // Azurite refuses these headers. A SAS does not sign them, so they can be dropped on the way.
    azure.gateway.hook(|request, next| {
        let mut request = request.clone();
        for name in ["algorithm", "key", "key-sha256", "scope"] {
            request.headers.remove(format!("x-ms-encryption-{name}"));
        }
        match request.header("x-ms-lease-id") {
            Some(_) => next(&request).with_header("x-ms-encryption-scope", "team").into(),
            None => next(&request).into(),
        }
    });
    unlock.envs(with_sas(&azure.sas("rw", FAR))).env("ARM_CUSTOMER_PROVIDED_KEY", &key).run().exits(0).never_says(&key);
    let requests = azure.gateway.take_requests();
    for request in requests.iter().filter(|r| r.method == "HEAD" || writes_metadata(r)) {
        assert_eq!(request.header("x-ms-encryption-key"), Some(key.as_str()));
        assert_eq!(request.header("x-ms-encryption-key-sha256"), Some("Zmh6rfhivXdsj8GLjp+OIAiXFIVu4jOzkCpZHQ1fKSU="));
    }
    let write = requests.into_iter().find(writes_metadata).unwrap();
    assert_eq!(write.header("x-ms-encryption-scope"), Some("team"));
}
