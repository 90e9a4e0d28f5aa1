//! tflatch: find who holds a Terraform or OpenTofu state lock, and release it only once that holder is finished.

mod args;
mod audit;
mod commands;
mod explain;
mod holder;
mod inspect;
mod platform;
mod report;
mod secrets;
mod survey;
mod target;
mod text;
mod ui;
mod unlock;
mod words;

use std::process::ExitCode;

use clap::Parser;
use tflatch_core::{Env, Error, ErrorKind};

use crate::args::Cli;
use crate::ui::Ui;

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return ui::usage(&error).into(),
    };
    let ui = Ui::new(cli.json);
    let env: Env = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect();
    let result = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let result = runtime.block_on(commands::run(cli.command, &env, &ui));
            // Nothing in it is worth waiting for, least of all a name lookup that timed out.
            std::mem::forget(runtime);
            result
        }
        Err(error) => Err(Error::new(ErrorKind::Io, format!("cannot start: {error}"))),
    };
    ui.finish(result).into()
}
