use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use tflatch_core::{Env, Error, ErrorKind, Result};

use super::inspect::inspect;
use crate::args::TargetArgs;
use crate::explain::{self, Advice, Comparison, Found, Kind, LockError};
use crate::inspect::Inspection;
use crate::report::{FORMAT_VERSION, Report};
use crate::secrets;
use crate::target::Target;
use crate::ui::{self, Exit, Ui};

/// Read a pasted error or a whole log, and say what each lock error means and what to do
#[derive(clap::Args)]
#[command(
    mut_arg("workspace", |arg| arg.requires("target")),
    mut_arg("backend_config", |arg| arg.requires("target")),
    after_help = "\
Examples:
  tflatch explain
  gh run view --log-failed | tflatch explain
  tflatch explain run.log --target envs/prod"
)]
pub struct Args {
    /// The log [default: standard input]
    file: Option<PathBuf>,

    /// Also read this directory's or address's lock, say whether it is the one in the log, and exit as inspect does
    #[arg(long)]
    target: Option<String>,

    #[command(flatten)]
    settings: TargetArgs,
}

#[derive(Serialize, JsonSchema)]
pub struct Explanation {
    format_version: u32,
    /// In order of first appearance. A repeated error counts once.
    pub errors: Vec<Explained>,
    /// The log has too many different errors to list them all.
    pub truncated: bool,
    /// Only with `--target`: what `inspect` reports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live: Option<Report>,
}

#[derive(Serialize, JsonSchema)]
pub struct Explained {
    #[serde(flatten)]
    pub error: LockError,
    #[serde(flatten)]
    pub advice: Advice,
    /// With `--target`, what has become of this error's lock.
    pub comparison: Option<Comparison>,
}

pub async fn run(args: Args, env: &Env, ui: &Ui) -> Result<Exit> {
    // Before the log is read, so that a mistake in the target does not waste a paste.
    let target = args.target.map(|target| Target::resolve(&target, &args.settings, env)).transpose()?;
    let Found { errors, truncated } = read(args.file.as_deref(), ui)?;
    let live = match &target {
        Some(target) => Some(inspect(target, env, ui).await?),
        None => None,
    };
    let errors = errors.into_iter().map(|error| explained(error, live.as_ref())).collect();
    let live = live.map(|(_, report)| report);
    let exit = Exit::for_verdict(live.as_ref().and_then(Report::verdict));
    let explanation = Explanation { format_version: FORMAT_VERSION, errors, truncated, live };
    ui.show(&explanation, || ui::explain::whole(&explanation));
    Ok(exit)
}

fn read(file: Option<&Path>, ui: &Ui) -> Result<Found> {
    let Some(path) = file.filter(|path| *path != Path::new("-")) else {
        if ui.is_interactive() {
            ui.tell(&ui::explain::waiting());
        }
        return explain::scan(io::stdin().lock());
    };
    let unreadable = |cause: String| {
        Error::new(ErrorKind::Io, format!("cannot read {}: {cause}", secrets::masked(&path.to_string_lossy())))
            .hint("Name a file that holds the log, or none to paste it. A directory or an address goes after --target.")
    };
    if path.is_dir() {
        return Err(unreadable("it is a directory".to_owned()));
    }
    explain::scan(File::open(path).map_err(|error| unreadable(error.to_string()))?)
}

fn explained(error: LockError, live: Option<&(Inspection, Report)>) -> Explained {
    let mut advice = explain::advise(&error);
    let comparison = live.and_then(|(inspection, report)| {
        let locks: Vec<_> = inspection.locks.iter().map(|judged| &judged.lock).collect();
        let comparison = explain::compare(&error, &inspection.state, &locks)?;
        // What the live lock calls for beats what the log suggested.
        match comparison {
            Comparison::OtherState => {}
            Comparison::Gone if error.kind == Kind::ReleaseFailed => {
                advice.steps = vec!["There is nothing left to release.".to_owned()];
            }
            Comparison::Gone => advice.steps = vec!["Run the command again.".to_owned()],
            _ => advice.steps.clone_from(&report.next_steps),
        }
        Some(comparison)
    });
    Explained { error, advice, comparison }
}
