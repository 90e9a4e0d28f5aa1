//! Encrypted lock files, on MinIO, which really encrypts them.

use tflatch_lab::fixtures::aws::{Aws, KMS_KEY};
use tflatch_lab::{Bucket, Tool, env};

use super::{error, operation, project, report};
use crate::support::Tflatch;

const KEY: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
const WRONG_KEY: &str = "ZmVkY2JhOTg3NjU0MzIxMGZlZGNiYTk4NzY1NDMyMTA=";

/// The values of `header` in every write since the last call.
fn written_with(bucket: &Bucket, header: &str) -> Vec<Option<String>> {
    let requests = bucket.gateway.take_requests();
    let writes = requests.iter().filter(|request| operation(request) == "PUT");
    let mut values: Vec<_> = writes.map(|request| request.header(header).map(str::to_owned)).collect();
    values.dedup();
    values
}

#[test]
fn a_customer_key_opens_the_lock_file_and_a_wrong_one_never_means_free() {
    let bucket = Bucket::create(Aws::Minio);
    let keyless = project(&bucket, Tool::Terraform, "use_lockfile = true\nencrypt = true");
    let with_key = |key: &str| keyless.with_env(env([("AWS_SSE_CUSTOMER_KEY", key)]));
    let project = with_key(KEY);
    project.init().apply();
    // No key is needed to see that there is no lock file.
    assert_eq!(report(keyless.tflatch(&["verify"]), 0)["status"], "free");
    project.hold().kill();

    assert!(error(keyless.tflatch(&["verify"]), "backend").contains("AWS_SSE_CUSTOMER_KEY"));
    with_key(WRONG_KEY).tflatch(&["verify"]).run().exits(1).never_says(WRONG_KEY);
    keyless.tflatch(&["list", "--check"]).run().exits(1).says("AWS_SSE_CUSTOMER_KEY");

    let header = "x-amz-server-side-encryption-customer-key-md5";
    let terraform = written_with(&bucket, header);
    project.tflatch(&["unlock", "--yes"]).run().exits(0).never_says(KEY);
    assert_eq!(written_with(&bucket, header), terraform);
    project.plan().exits(0);
}

#[test]
fn a_takeover_is_encrypted_shared_and_tagged_as_the_lock_file_was() {
    let kms = format!("kms_key_id = \"{KMS_KEY}\"");
    let tagged = "acl = \"private\"\nlock_tags = { team = \"ops\" }";
    for (tool, arguments, headers) in [
        (Tool::Terraform, &*kms, &["x-amz-server-side-encryption", "x-amz-server-side-encryption-aws-kms-key-id"][..]),
        (Tool::Tofu, tagged, &["x-amz-server-side-encryption", "x-amz-acl", "x-amz-tagging"]),
    ] {
        let bucket = Bucket::create(Aws::Minio);
        let project = project(&bucket, tool, &format!("use_lockfile = true\nencrypt = true\n{arguments}"));
        project.init().hold().kill();
        let requests = bucket.gateway.take_requests();
        let locking = requests.iter().rfind(|request| request.header("if-none-match").is_some()).unwrap();

        assert_eq!(report(project.tflatch(&["unlock", "--yes"]), 0)["outcome"], "cleared");
        let ours: Vec<_> = bucket.gateway.take_requests().into_iter().filter(|r| operation(r) == "PUT").collect();
        assert_eq!(ours.len(), 3, "two for the probe, and the takeover");
        for (write, header) in ours.iter().flat_map(|write| headers.iter().map(move |header| (write, header))) {
            assert_eq!(write.header(header).unwrap(), locking.header(header).unwrap(), "{header}");
        }
        project.plan().exits(0);
    }
}
