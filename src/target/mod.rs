//! From a directory or address, flags and the environment to one backend and one state.

pub mod backends;
mod directory;
mod hcl_file;
mod module;
mod overrides;
pub mod placement;
mod saved;
mod terragrunt;
mod tree;
mod variables;

use std::path::{Path, PathBuf};

use tflatch_core::{Config, DEFAULT_WORKSPACE, Driver, Env, Error, Extent, Result, Settings, State};

use crate::args::TargetArgs;
use crate::holder::github;
use crate::secrets;
use crate::words::quote;

pub struct Target {
    pub driver: &'static dyn Driver,
    pub config: Config,
    /// `terraform init` was run for exactly this state, so it is no typing mistake if nothing is stored yet.
    pub initialised: bool,
    /// The directory or address as it was given.
    given: String,
    args: TargetArgs,
    pub warnings: Vec<String>,
}

impl Target {
    pub fn resolve(given: &str, args: &TargetArgs, env: &Env) -> Result<Self> {
        match Self::from_address(given, args, env, saved::from_variable(env)) {
            Some(target) => target,
            None => Self::from_directory(Path::new(given), args, env),
        }
    }

    /// The target at an address, or every root module and Terragrunt unit in a directory tree, each with its name.
    pub fn discover(given: &str, args: &TargetArgs, env: &Env) -> Vec<(String, Result<Self>)> {
        // A TF_WORKSPACE left in the shell must not hide the locks of other workspaces.
        if let Some(target) = Self::from_address(given, args, env, None) {
            return vec![(secrets::masked(given), target)];
        }
        let resolve = |(dir, found): (PathBuf, Result<()>)| {
            (secrets::masked(&dir.to_string_lossy()), found.and_then(|()| Self::from_directory(&dir, args, env)))
        };
        tree::root_modules(Path::new(given), env).into_iter().map(resolve).collect()
    }

    fn from_address(given: &str, args: &TargetArgs, env: &Env, selected: Option<String>) -> Option<Result<Self>> {
        let known = backends::DRIVERS.iter().find_map(|driver| Some((*driver, driver.address(given.trim())?)));
        let Some((driver, address)) = known else {
            let (scheme, _) = given.split_once("://")?;
            return Some(Err(Error::new(
                tflatch_core::ErrorKind::Unsupported,
                format!("this `{}://` address is not one of a supported backend", secrets::masked(scheme)),
            )
            .hint("Give a directory, or an address: see `tflatch inspect --help`.")));
        };
        Some(address.and_then(|address| {
            let mut settings = address.settings;
            let overrides = overrides::read(&args.backend_config, &[Path::new(overrides::HERE)])?;
            let warnings = overrides::check(&overrides, driver)?;
            settings.merge(overrides);
            let workspace = args.workspace.clone().or(address.workspace).or(selected);
            Ok(Self {
                driver,
                config: Config { from_address: true, ..config(settings, workspace, args, env) },
                initialised: false,
                given: given.trim().to_owned(),
                args: args.clone(),
                warnings,
            })
        }))
    }

    fn from_directory(dir: &Path, args: &TargetArgs, env: &Env) -> Result<Self> {
        let found = directory::read(dir, &args.backend_config, env)?;
        let driver = found.driver;
        let workspace = args.workspace.clone().or(found.workspace);
        let config = Config { dir: found.dir, likely_tool: found.tool, ..config(found.settings, workspace, args, env) };
        let key = |settings| driver.locate(&Config { settings, ..config.clone() }).ok().map(|state| state.key);
        Ok(Self {
            driver,
            initialised: found.initialised_with.is_some_and(|saved| key(saved) == key(config.settings.clone())),
            config,
            given: dir.to_string_lossy().into_owned(),
            args: args.clone(),
            warnings: found.warnings,
        })
    }

    pub fn state(&self) -> Result<State> {
        self.driver.locate(&self.config)
    }

    /// Where `.tflatch.toml` and the git remote are looked for.
    pub fn dir(&self) -> &Path {
        Path::new(if self.config.from_address { "." } else { &self.given })
    }

    pub fn github_flags(&self) -> &github::Flags {
        &self.args.github
    }

    /// What `list` shows of this target.
    pub fn extent(&self) -> Extent {
        if self.config.from_address { Extent::Address } else { Extent::Workspaces }
    }

    pub fn inspect_command(&self, state: &State) -> String {
        format!("tflatch inspect {}", self.arguments(state).join(" ")).trim_end().to_owned()
    }

    /// The arguments that name `state`, which is this target's or one listed under it, from where we were run.
    pub fn arguments(&self, state: &State) -> Vec<String> {
        let is_own = self.state().is_ok_and(|own| own == *state);
        let mut words = Vec::new();
        let mut named = Vec::new();
        if self.config.from_address && (!is_own || secrets::masked(&self.given) != self.given) {
            words = locator(state);
            named.extend(state.locator.settings.iter().map(|(name, _)| *name));
        } else if self.given != "." {
            words.push(quote(&self.given).into_owned());
        }
        for setting in &self.args.backend_config {
            if !secrets::setting(setting).is_some_and(|(name, _)| named.contains(&name)) {
                words.push(format!("-c {}", quote(&secrets::masked(setting))));
            }
        }
        // Spelt out even when it is selected, because the selection can change before the command is pasted.
        let is_chosen = self.args.workspace.is_some() || saved::from_variable(&self.config.env).is_some();
        if state.workspace != DEFAULT_WORKSPACE || is_chosen || !is_own {
            words.push(format!("-w {}", quote(&state.workspace)));
        }
        words.extend(self.args.github.words());
        words
    }
}

/// The arguments that name `state` from any directory of any machine.
pub fn portable_arguments(state: &State) -> Vec<String> {
    let mut words = locator(state);
    if state.workspace != DEFAULT_WORKSPACE {
        words.push(format!("-w {}", quote(&state.workspace)));
    }
    words
}

fn locator(state: &State) -> Vec<String> {
    let settings =
        state.locator.settings.iter().map(|(name, value)| format!("-c {}", quote(&format!("{name}={value}"))));
    [quote(&state.locator.target).into_owned()].into_iter().chain(settings).collect()
}

fn config(settings: Settings, workspace: Option<String>, args: &TargetArgs, env: &Env) -> Config {
    Config {
        workspace: workspace.unwrap_or_else(|| DEFAULT_WORKSPACE.to_owned()),
        timeout: args.timeout.unwrap_or(Config::DEFAULT_TIMEOUT),
        ..Config::new(settings, env.clone())
    }
}

fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::new(tflatch_core::ErrorKind::Io, format!("cannot read {}: {error}", path.display()))
        .hint("Check the path and its permissions.")
}
