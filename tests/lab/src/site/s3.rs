use std::ops::Deref;

use super::wire::hook_gateway;
use super::{Hook, Keep, NAME, Site, id_in};
use crate::fixtures::aws::{ACCOUNT, Aws};
use crate::gateway::Request;
use crate::{Bucket, Env, Fixture, Machine, Project, Tool, env};

const KEY: &str = "prod.tfstate";
const LOCK_FILE: &str = "prod.tfstate.tflock";

pub struct S3Site<F> {
    bucket: F,
    project: Project,
    has_file: bool,
    has_table: bool,
}

impl<F: Fixture + Deref<Target = Bucket>> S3Site<F> {
    pub fn open(machine: &Machine, tool: Tool) -> Self {
        let bucket = F::create();
        let [has_file, has_table] = ["use_lockfile", "dynamodb_table"].map(|name| bucket.backend(NAME).contains(name));
        Self { project: bucket.project(machine, tool, NAME), bucket, has_file, has_table }
    }

    fn file(&self) -> Option<String> {
        self.has_file.then(|| self.bucket.get(LOCK_FILE))?
    }

    fn item(&self) -> Option<String> {
        self.has_table.then(|| self.bucket.item(KEY))?
    }
}

impl<F: Fixture + Deref<Target = Bucket> + Send + Sync> Site for S3Site<F> {
    fn project(&self) -> &Project {
        &self.project
    }

    fn state_bytes(&self) -> Vec<u8> {
        self.bucket.state_bytes(&self.project, "default")
    }

    fn locks(&self) -> Vec<String> {
        self.file().iter().chain(&self.item()).map(|record| id_in(record)).collect()
    }

    fn hook(&self, hook: Hook) {
        hook_gateway(&self.bucket.gateway, hook, describe);
    }

    fn signing_in(&self) -> Env {
        if self.bucket.server != Aws::Moto {
            return Env::new();
        }
        self.project.write("token", "a web identity");
        let role = format!("arn:aws:iam::{ACCOUNT}:role/on-call");
        env([("AWS_ACCESS_KEY_ID", ""), ("AWS_WEB_IDENTITY_TOKEN_FILE", "token"), ("AWS_ROLE_ARN", &role)])
    }

    /// The state's digest is written after the state, and no run accepts the two if they differ.
    fn mend(&self) {
        if self.has_table {
            self.bucket.delete_item(&format!("{KEY}-md5"));
        }
    }

    fn picture(&self) -> Box<dyn Fn() -> Keep + '_> {
        let (file, item) = (self.file(), self.item());
        Box::new(move || {
            file.iter().for_each(|record| self.bucket.put(LOCK_FILE, record));
            item.iter().for_each(|record| self.bucket.put_item(KEY, Some(record)));
            Box::new(())
        })
    }
}

fn describe(request: &Request) -> (String, bool) {
    if let Some((_, operation)) = request.header("x-amz-target").and_then(|target| target.split_once('.')) {
        return (operation.to_owned(), ["PutItem", "DeleteItem"].contains(&operation));
    }
    if let Some(action) = request.form("Action").filter(|_| request.method == "POST") {
        return (action, false);
    }
    let writes = request.method == "PUT" || request.method == "DELETE";
    match request.path.splitn(3, '/').nth(2).unwrap_or_default() {
        key @ (KEY | LOCK_FILE) => (format!("{} {key}", request.method), writes),
        "" => (format!("{} the bucket", request.method), false),
        _ => (format!("{} a scratch object", request.method), false),
    }
}
