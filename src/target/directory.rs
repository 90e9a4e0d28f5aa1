//! The backend that Terraform itself would use in a directory.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tflatch_core::{Driver, Env, Error, ErrorKind, Result, Settings, Tool};

use super::module::{Block, Module};
use super::saved::{DataDir, Saved};
use super::{backends, overrides, terragrunt};
use crate::{secrets, text};

pub struct Found {
    /// Where Terraform runs: for a Terragrunt unit, inside its cache.
    pub dir: PathBuf,
    pub driver: &'static dyn Driver,
    pub settings: Settings,
    /// The settings that are in force there without any `-c`, if it needs no `init`.
    pub initialised_with: Option<Settings>,
    pub workspace: Option<String>,
    pub tool: Tool,
    pub warnings: Vec<String>,
}

pub fn read(given: &Path, arguments: &[String], env: &Env) -> Result<Found> {
    require_directory(given)?;
    let mut warnings = Vec::new();
    let dir = working_dir(given, env, &mut warnings);
    let data = DataDir::of(&dir, env);
    let module = Module::open(&dir)?;
    if module.is_empty() && dir.canonicalize().is_ok_and(|dir| DataDir::is_one(&dir, env)) {
        return Err(Error::config(format!("{} is a data directory, not a root module", given.display()))
            .hint("Give the directory where Terraform runs, which is usually the one above it."));
    }
    let overrides = overrides::read(arguments, &[Path::new(overrides::HERE), given])?;

    let (backend, mut settings, initialised) = match data.backend()? {
        Some(saved) => {
            // Once there is a saved backend the files are only compared with it, so a fault in them is no obstacle.
            if let (Ok(block), false) = (module.backend(env), module.is_empty()) {
                warnings.extend(disagreement(&saved, block.as_ref(), &data));
            }
            (saved.backend, saved.settings, true)
        }
        None => match module.backend(env)? {
            Some(block) => (block.backend.clone(), complete(block, &overrides, given, env, &mut warnings)?, false),
            None => (implied(given, &module, &data, &mut warnings)?.to_owned(), Settings::default(), true),
        },
    };
    let driver = backends::named(&backend)?;
    warnings.extend(overrides::check(&overrides, driver)?);
    let initialised_with = initialised.then(|| settings.clone());
    settings.merge(overrides);
    Ok(Found {
        workspace: data.workspace(env)?,
        tool: tool(&dir, &module),
        dir,
        driver,
        settings,
        initialised_with,
        warnings,
    })
}

pub fn require_directory(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let problem = if path.exists() { "is a file, not a directory" } else { "is not a directory or an address" };
    Err(Error::config(format!("{} {problem}", secrets::masked(&path.to_string_lossy())))
        .hint("Give the directory where Terraform runs, or an address: see `tflatch inspect --help`."))
}

pub fn has_local_state(dir: &Path) -> bool {
    ["terraform.tfstate", "terraform.tfstate.d"].iter().any(|name| dir.join(name).exists())
}

fn working_dir(given: &Path, env: &Env, warnings: &mut Vec<String>) -> PathBuf {
    let mut cached = terragrunt::working_dirs(given, env).into_iter();
    let Some(newest) = cached.next() else { return given.to_owned() };
    let saved =
        |dir: &Path| DataDir::of(dir, env).backend().ok().flatten().map(|saved| (saved.backend, saved.settings));
    if let Some(other) =
        cached.chain([given.to_owned()]).find(|dir| saved(dir).is_some_and(|s| Some(s) != saved(&newest)))
    {
        warnings.push(format!(
            "Using Terragrunt's newest cache, {}. {} was initialised with other backend settings.",
            newest.display(),
            other.display()
        ));
    }
    newest
}

/// A block's settings as `terraform init` would complete them, short of our own `-c`.
fn complete(block: Block, overrides: &Settings, dir: &Path, env: &Env, warnings: &mut Vec<String>) -> Result<Settings> {
    backends::named(&block.backend)?;
    let from_environment = overrides::read(&overrides::from_variables(env), &[dir])?;
    let open = |names: &[String]| -> Vec<String> {
        let is_open = |name: &&String| overrides.get(name).is_none() && from_environment.get(name).is_none();
        names.iter().filter(is_open).cloned().collect()
    };
    let unknown = open(&block.unknown);
    if let Some(first) = unknown.first() {
        let (names, file) = (unknown.join("`, `"), block.file.display());
        return Err(Error::config(format!("cannot evaluate `{names}` in the backend block of {file}")).hint(format!(
            "Pass the value with -c {first}=VALUE, or set the variables that it uses with TF_VAR_name."
        )));
    }
    let from_variables = open(&block.from_variables);
    if !from_variables.is_empty() {
        warnings.push(format!(
            "`{}` came from variables or locals. A run that was given -var or -var-file may use another state.",
            from_variables.join("`, `")
        ));
    }
    let mut settings = block.settings;
    settings.merge(from_environment);
    Ok(settings)
}

fn implied(dir: &Path, module: &Module, data: &DataDir, warnings: &mut Vec<String>) -> Result<&'static str> {
    // A state file that a unit left behind when it moved to a remote backend would read as free.
    if has_local_state(dir) && !terragrunt::may_set_a_backend(dir) {
        return Ok(backends::IMPLIED);
    }
    if terragrunt::is_unit(dir) {
        return Err(Error::config(format!("the Terragrunt unit {} has no initialised backend", dir.display()))
            .hint("Run `terragrunt init` there, which works while the state is locked, or give the state's address."));
    }
    if module.is_empty() {
        return Err(Error::config(format!("there is no Terraform or OpenTofu configuration in {}", dir.display()))
            .hint("Go to the root module, or give its directory or the state's address as the target.")
            .hint("`tflatch list` searches the directories below."));
    }
    let advice = "If this is a child module, or a tool writes its backend block, give the directory where Terraform \
                  runs or the state's address.";
    if !data.path().exists() {
        let problem = format!("{} has no backend block and no local state", dir.display());
        return Err(Error::new(ErrorKind::NoSuchState, problem).hint(advice));
    }
    warnings.push(format!("There is no backend block, and no local state yet. {advice}"));
    Ok(backends::IMPLIED)
}

fn disagreement(saved: &Saved, block: Option<&Block>, data: &DataDir) -> Option<String> {
    let difference = match block {
        None if saved.backend == backends::IMPLIED => return None,
        None => "the configuration has no backend block".to_owned(),
        Some(block) if block.backend != saved.backend => format!("{} names `{}`", block.file.display(), block.backend),
        Some(block) => {
            // Objects are saved with their unset fields filled in, so only plain values can be compared.
            let differs = |(name, value): &(&str, &Value)| {
                !value.is_object() && !value.is_array() && block.settings.text(name) != saved.settings.text(name)
            };
            let names: Vec<_> = block.settings.iter().filter(differs).map(|(name, _)| name).collect();
            (!names.is_empty()).then(|| format!("{} has another `{}`", block.file.display(), names.join("`, `")))?
        }
    };
    Some(format!(
        "Using the `{}` backend saved in {}, although {difference}.",
        saved.backend,
        data.backend_file().display()
    ))
}

fn tool(dir: &Path, module: &Module) -> Tool {
    let by_tofu = text::read(&dir.join(".terraform.lock.hcl")).is_ok_and(|text| text.contains("\"tofu init\""));
    if by_tofu || module.has_tofu_files() { Tool::OpenTofu } else { Tool::Terraform }
}
