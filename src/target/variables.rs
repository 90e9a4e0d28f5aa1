//! The variables and locals that OpenTofu lets a `backend` block use.

use std::path::Path;

use hcl::eval::{Context, Evaluate};
use hcl::{Map, Value};
use tflatch_core::{Env, Result};

use super::hcl_file::Body;
use super::module::file_names;
use super::unreadable;
use crate::text;

/// Whatever cannot be evaluated is left out, so that only an argument which needs it fails.
pub fn context<'a>(dir: &Path, bodies: impl Iterator<Item = &'a Body> + Clone, env: &Env) -> Result<Context<'static>> {
    let mut context = Context::new();
    context.declare_var("var", variables(dir, bodies.clone(), env)?);

    let blocks = bodies.flat_map(|body| body.blocks("locals"));
    let mut pending: Map<_, _> = blocks.flat_map(|block| block.arguments()).collect();
    let mut locals = Map::new();
    // Locals refer to each other in any order, so go round until no more can be settled.
    loop {
        context.declare_var("local", locals.clone());
        let before = pending.len();
        pending.retain(|name, expression| {
            expression.evaluate(&context).map(|value| locals.insert(name.clone(), value)).is_err()
        });
        if pending.len() == before {
            return Ok(context);
        }
    }
}

/// In rising precedence: defaults, `TF_VAR_*`, `terraform.tfvars`, `*.auto.tfvars`.
fn variables<'a>(dir: &Path, bodies: impl Iterator<Item = &'a Body>, env: &Env) -> Result<Map<String, Value>> {
    let mut values = Map::new();
    let constant =
        |(name, expression): (String, hcl::Expression)| Some((name, expression.evaluate(&Context::new()).ok()?));
    for (name, block) in bodies.flat_map(|body| body.labelled("variable")) {
        let default = block.arguments().into_iter().find(|(argument, _)| argument == "default");
        values.extend(default.and_then(|(_, expression)| constant((name, expression))));
    }
    values
        .extend(env.iter().filter_map(|(name, value)| Some((name.strip_prefix("TF_VAR_")?.to_owned(), value.into()))));

    let names = file_names(dir)?;
    let named = |test: fn(&str) -> bool| names.iter().filter(move |name| test(name.trim_end_matches(".json")));
    for name in named(|name| name == "terraform.tfvars").chain(named(|name| name.ends_with(".auto.tfvars"))) {
        let path = dir.join(name);
        let text = text::read(&path).map_err(|error| unreadable(&path, &error))?;
        values.extend(Body::parse(&path, &text)?.arguments().into_iter().filter_map(constant));
    }
    Ok(values)
}
