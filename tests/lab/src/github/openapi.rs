//! GitHub's own description of its API, which every request and reply of the stand-in is checked against.

use std::collections::HashMap;
use std::sync::LazyLock;

use jsonschema::Validator;
use serde_json::{Value, json};

use crate::tools;

pub const RUNS: &str = "/repos/{owner}/{repo}/actions/runs";
pub const RUN: &str = "/repos/{owner}/{repo}/actions/runs/{run_id}";
pub const JOBS: &str = "/repos/{owner}/{repo}/actions/runs/{run_id}/jobs";
pub const JOB: &str = "/repos/{owner}/{repo}/actions/jobs/{job_id}";
pub const LOGS: &str = "/repos/{owner}/{repo}/actions/jobs/{job_id}/logs";
pub const WORKFLOWS: &str = "/repos/{owner}/{repo}/actions/workflows";

pub struct Description {
    document: Value,
    replies: HashMap<&'static str, Validator>,
    error: Validator,
}

impl Description {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Description> = LazyLock::new(Description::load);
        &SHARED
    }

    fn load() -> Self {
        let file = tools::dir("github-openapi").join("node_modules/@octokit/openapi/generated/api.github.com.json");
        let document: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        let validator = |schema: &Value| {
            jsonschema::draft7::options().should_validate_formats(true).build(&plain(&document, schema)).unwrap()
        };
        let reply = |path| &document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"];
        let replies = [RUNS, RUN, JOBS, JOB, WORKFLOWS].map(|path| (path, validator(reply(path)))).into();
        let error = validator(&document["components"]["schemas"]["basic-error"]);
        Self { document, replies, error }
    }

    /// An object of the named schema: `fields`, and a filler for whatever else it requires.
    pub fn object(&self, schema: &str, fields: Value) -> Value {
        self.complete(&self.document["components"]["schemas"][schema], fields)
    }

    fn complete(&self, schema: &Value, mut value: Value) -> Value {
        let schema = resolve(&self.document, schema);
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if value.get(name).is_none() {
                value[name] = self.filler(resolve(&self.document, &schema["properties"][name]));
            }
        }
        value
    }

    fn filler(&self, schema: &Value) -> Value {
        match (schema["type"].as_str(), schema["format"].as_str()) {
            _ if schema["nullable"] == true => Value::Null,
            (Some("object"), _) => self.complete(schema, json!({})),
            (Some("integer"), _) => json!(1),
            (Some("boolean"), _) => json!(false),
            (_, Some("date-time")) => json!("2020-01-01T00:00:00Z"),
            _ => json!("https://github.test/unused"),
        }
    }

    pub fn has_parameter(&self, path: &str, name: &str) -> bool {
        let parameters = self.document["paths"][path]["get"]["parameters"].as_array().unwrap();
        parameters.iter().any(|parameter| resolve(&self.document, parameter)["name"] == name)
    }

    /// What is wrong with a reply. The description lists few failures, but has one schema for them.
    pub fn faults(&self, path: &str, status: u16, body: &[u8]) -> Vec<String> {
        let validator = match status {
            200 => &self.replies[path],
            400.. => &self.error,
            _ if self.document["paths"][path]["get"]["responses"].get(status.to_string()).is_some() => {
                return Vec::new();
            }
            _ => return vec![format!("{path} does not answer {status}")],
        };
        let body: Value = serde_json::from_slice(body).unwrap();
        validator.iter_errors(&body).map(|error| format!("{path} at {}: {error}", error.instance_path())).collect()
    }
}

fn resolve<'a>(document: &'a Value, schema: &'a Value) -> &'a Value {
    schema["$ref"].as_str().map_or(schema, |pointer| document.pointer(&pointer[1..]).unwrap())
}

/// An OpenAPI 3.0 schema as JSON Schema. It also refuses fields that are not described, so that the stand-in cannot
/// make one up.
fn plain(document: &Value, schema: &Value) -> Value {
    let mut schema = resolve(document, schema).clone();
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        properties.values_mut().for_each(|property| *property = plain(document, property));
        schema["additionalProperties"] = false.into();
    }
    if let Some(items) = schema.get_mut("items") {
        *items = plain(document, items);
    }
    if schema["nullable"] == true { json!({"anyOf": [{"type": "null"}, schema]}) } else { schema }
}
