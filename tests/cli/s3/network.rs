//! Proxies, certificates, and servers that misbehave.

use tflatch_lab::fixtures::aws::{Aws, failure};
use tflatch_lab::fixtures::s3::HOST;
use tflatch_lab::gateway::{Reply, Response, Socks};
use tflatch_lab::{Authority, Bucket, Cmd, Fault, Machine};

use super::{STATE, by_address, error, report};

fn setup() -> (Bucket, impl Fn() -> Cmd) {
    let (machine, bucket) = (Machine::new(), Bucket::create(Aws::Moto));
    bucket.put(STATE, "{}");
    let args = ["verify", "-c", "use_lockfile=true"];
    // The lab's NO_PROXY would exempt every name under `localhost`.
    (bucket.clone(), move || by_address(&machine, &bucket, &args, STATE).env_remove("NO_PROXY"))
}

#[test]
fn a_proxy_and_a_private_authority_are_taken_from_settings_or_variables() {
    let (bucket, verify) = setup();
    let (proxy, ca) = (bucket.gateway.url(), Authority::shared().file().display().to_string());
    // The name is loopback's, but only the gateway serves it.
    let via = |scheme: &str| {
        verify().env("AWS_ENDPOINT_URL", format!("{scheme}://{HOST}")).args(["-c", "use_path_style=true"])
    };
    let tunnelled = || via("https").env("HTTPS_PROXY", &proxy);
    let socks = Socks::through(&bucket.gateway);
    for command in [
        via("https").env("HTTPS_PROXY", socks.url()).env("SSL_CERT_FILE", &ca),
        via("http").env("HTTP_PROXY", &proxy),
        via("http").args(["-c", &format!("http_proxy={proxy}")]),
        via("https").args(["-c", &format!("https_proxy={proxy}"), "-c", &format!("custom_ca_bundle={ca}")]),
        tunnelled().env("AWS_CA_BUNDLE", &ca),
        tunnelled().env("SSL_CERT_FILE", &ca),
        tunnelled().args(["-c", "insecure=true"]),
    ] {
        assert_eq!(report(command, 0)["status"], "free");
    }

    assert!(error(tunnelled(), "unreachable").contains("AWS_CA_BUNDLE"));
    let another = Authority::generate();
    error(tunnelled().env("SSL_CERT_FILE", &ca).env("AWS_CA_BUNDLE", another.file()), "unreachable");
    error(tunnelled().env("AWS_CA_BUNDLE", "absent.pem"), "config");
    let with_password = format!("http://me:proxy-password@127.0.0.1:{}", tflatch_lab::closed_port());
    assert!(!error(via("https").env("HTTPS_PROXY", with_password), "unreachable").contains("proxy-password"));
}

#[test]
fn without_path_style_the_bucket_is_in_the_host_name() {
    let (bucket, verify) = setup();
    let name = bucket.name.clone();
    bucket.gateway.serve(&format!("{name}.{HOST}"), move |request| {
        let mut request = request.clone().with_header("host", "127.0.0.1");
        request.path = format!("/{name}{}", request.path);
        Aws::Moto.send(&request)
    });
    report(verify().envs(bucket.gateway.env()).env("AWS_ENDPOINT_URL_S3", HOST), 0);
    assert_eq!(bucket.gateway.take_requests()[0].path, format!("/{STATE}.tflock"));
}

#[test]
fn a_passing_fault_is_retried_and_a_lasting_one_is_never_free() {
    let (bucket, verify) = setup();
    for fault in [Fault::Reset, Fault::Status(503)] {
        bucket.gateway.fail_once(|_| true, fault);
        assert_eq!(report(verify(), 0)["status"], "free");
    }

    bucket.gateway.hook(|_, _| Reply::Stall);
    assert!(error(verify().args(["--timeout", "200ms"]), "unreachable").contains("--timeout"));
    // Some other web server, such as MinIO's console.
    for status in [200, 302, 404, 500] {
        bucket.gateway.hook(move |_, _| Response::new(status, "<html><p>Welcome</html>").into());
        error(verify(), "backend");
    }
    bucket.gateway.hook(|request, _| {
        failure(request, 301, "PermanentRedirect", "").with_header("x-amz-bucket-region", "eu-west-2").into()
    });
    assert!(error(verify(), "config").contains("-c region=eu-west-2"));
}
