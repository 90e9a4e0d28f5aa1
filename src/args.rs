//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use crate::commands::{completions, explain, history, inspect, list, man, schema, unlock, verify};
use crate::holder::github;

const TARGETS: &str = "A directory where Terraform or OpenTofu runs, or an address: postgres://USER@HOST/DATABASE, \
azurerm://ACCOUNT/CONTAINER/KEY, a blob's https:// URL, s3://BUCKET/KEY";

const EXIT_CODES: &str = "\
Examples:
  tflatch inspect            Who holds the lock here, and are they finished?
  tflatch unlock             Release it if they are
  tflatch explain run.log    What does this error mean?

Exit codes:
  0  Free, or the lock was cleared      4  Locked; the holder is running
  1  Could not find out, or act         5  Locked; the holder is unknown
  2  Wrong usage                        6  Locked by a different lock
  3  Locked; the holder is finished     7  Released, but the lock is still there";

/// Find who holds a Terraform or OpenTofu state lock, and release it only once that holder is finished.
#[derive(Parser)]
#[command(name = "tflatch", bin_name = "tflatch", version, after_help = EXIT_CODES, max_term_width = 110)]
pub struct Cli {
    /// Print one JSON document on standard output, failures included
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    Inspect(inspect::Args),
    Unlock(unlock::Args),
    Verify(verify::Args),
    List(list::Args),
    Explain(explain::Args),
    History(history::Args),
    Completions(completions::Args),
    Man(man::Args),
    Schema(schema::Args),
}

/// One state, and how to judge its holder.
#[derive(Args)]
pub struct StateArgs {
    #[arg(default_value = ".", help = TARGETS)]
    pub target: String,

    #[command(flatten)]
    pub settings: TargetArgs,
}

#[derive(Args, Clone, Default)]
pub struct TargetArgs {
    /// The workspace. Beats TF_WORKSPACE, which beats the directory's selected workspace
    #[arg(short, long, value_name = "NAME", value_parser = not_blank)]
    pub workspace: Option<String>,

    /// A backend setting, or a file of them, as in `terraform init`. Repeatable
    #[arg(short = 'c', long, value_name = "KEY=VALUE|FILE")]
    pub backend_config: Vec<String>,

    /// How long to wait for the answer to one request [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    pub timeout: Option<Duration>,

    #[command(flatten)]
    pub github: github::Flags,
}

#[derive(Args)]
pub struct AuditArgs {
    /// The audit log [default: TFLATCH_AUDIT_LOG, else tflatch/audit.jsonl in the user's state directory]
    #[arg(long, value_name = "FILE")]
    pub audit_log: Option<PathBuf>,
}

pub fn not_blank(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or("it is empty")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "write a number and a unit, such as 90s or 10m")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(86_400);
    Some(duration(text)?).filter(|timeout| allowed.contains(timeout)).ok_or("it must be between 1ms and 24h")
}
