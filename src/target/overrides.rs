//! `-c KEY=VALUE` and `-c FILE`, read as `terraform init` reads `-backend-config`.

use std::path::Path;

use hcl::eval::Context;
use serde_json::Value;
use tflatch_core::{Driver, Env, Error, Result, Settings};

use super::hcl_file::{Body, evaluate};
use super::unreadable;
use crate::{secrets, text};

/// The current directory, adding nothing to a path that is shown.
pub const HERE: &str = "";

/// A file is looked for from each of `dirs` in turn. Later arguments win.
pub fn read(arguments: &[String], dirs: &[&Path]) -> Result<Settings> {
    let mut settings = Settings::default();
    for argument in arguments {
        if let Some((name, value)) = secrets::setting(argument) {
            settings.set(name, typed(value));
        } else if let Some(path) = dirs.iter().map(|dir| dir.join(argument)).find(|path| path.exists()) {
            settings.merge(from_file(&path)?);
        } else {
            // With an `=` in it, it is more likely a pasted secret than a file name.
            let shown = if argument.contains('=') { "***".to_owned() } else { secrets::masked(argument) };
            return Err(Error::config(format!("-c {shown} is neither KEY=VALUE nor a file that exists"))
                .hint("Write it as for `terraform init -backend-config`: -c key=prod.tfstate, or -c prod.tfbackend."));
        }
    }
    Ok(settings)
}

/// A misspelt name would quietly select another state, so it is an error. One that resembles none may just be
/// newer than this build, and gives a warning.
pub fn check(overrides: &Settings, driver: &dyn Driver) -> Result<Vec<String>> {
    let known = || driver.arguments().split(' ');
    let judge = |name: &str| {
        let problem = format!("the {} backend has no setting `{name}`", driver.name());
        let likeness = |other: &&str| strsim::jaro_winkler(&name.to_lowercase(), other);
        match known().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|nearest| likeness(nearest) > 0.87) {
            Some(nearest) => Err(Error::config(problem).hint(format!("Did you mean `{nearest}`?"))),
            None => Ok(format!("Ignoring a -c setting: {problem}.")),
        }
    };
    overrides.iter().map(|(name, _)| name).filter(|name| !known().any(|other| other == *name)).map(judge).collect()
}

/// The `-backend-config` arguments that the environment would add to `terraform init`.
pub fn from_variables(env: &Env) -> Vec<String> {
    let mut words = env.get("TF_CLI_ARGS_init").and_then(shlex::split).unwrap_or_default().into_iter();
    let mut arguments = Vec::new();
    while let Some(word) = words.next() {
        match word.trim_start_matches('-').strip_prefix("backend-config") {
            Some("") => arguments.extend(words.next()),
            Some(rest) => arguments.extend(rest.strip_prefix('=').map(str::to_owned)),
            None => {}
        }
    }
    arguments
}

/// An object or list is written in HCL. Anything else is the text itself.
fn typed(text: &str) -> Value {
    let expression = text.parse::<hcl::Expression>().ok().filter(|_| text.starts_with(['{', '[']));
    expression.and_then(|expression| evaluate(&expression, &Context::new())).unwrap_or_else(|| text.into())
}

fn from_file(path: &Path) -> Result<Settings> {
    let text = text::read(path).map_err(|error| unreadable(path, &error))?;
    let constant = |(name, expression): (String, hcl::Expression)| match evaluate(&expression, &Context::new()) {
        Some(value) => Ok((name, value)),
        None => Err(Error::config(format!("`{name}` in {} is not a constant", path.display()))
            .hint("Write its value out, with text in double quotes.")),
    };
    Body::parse(path, &text)?.arguments().into_iter().map(constant).collect()
}
