use schemars::JsonSchema;
use serde::Serialize;
use tflatch_core::{Env, Result};

use crate::args::AuditArgs;
use crate::audit::{Attempt, Log};
use crate::report::FORMAT_VERSION;
use crate::ui::{self, Exit, Ui};

/// Show the record of past unlocks
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tflatch history
  tflatch history --audit-log /var/log/tflatch.jsonl --json")]
pub struct Args {
    #[command(flatten)]
    audit: AuditArgs,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "History")]
pub struct Past {
    pub format_version: u32,
    pub audit_log: String,
    /// One for each attempt to release a lock, oldest first.
    pub entries: Vec<Attempt>,
    pub warnings: Vec<String>,
}

pub fn run(args: &Args, env: &Env, ui: &Ui) -> Result<Exit> {
    let log = Log::locate(args.audit.audit_log.as_deref(), env)?;
    let history = log.read()?;
    let past = Past {
        format_version: FORMAT_VERSION,
        audit_log: log.path.display().to_string(),
        entries: history.attempts,
        warnings: history.warnings,
    };
    ui.show(&past, || ui::history::screen(&past));
    Ok(Exit::Ok)
}
