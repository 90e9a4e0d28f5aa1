use std::time::Duration;

use tflatch_core::{Env, Result};

use crate::args::{StateArgs, duration, not_blank};
use crate::holder::Judge;
use crate::inspect::Inspector;
use crate::report::Report;
use crate::target::Target;
use crate::ui::{self, Exit, Ui};

/// Check that Terraform could lock the state now, such as after a force-unlock
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tflatch verify
  tflatch verify --wait 10m && terraform apply")]
pub struct Args {
    #[command(flatten)]
    state: StateArgs,

    /// The lock that should be gone. Exit 6 if the state is locked by a different one
    #[arg(long, value_name = "ID", value_parser = not_blank)]
    lock_id: Option<String>,

    /// Keep looking until the state is free, such as for 90s or 10m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    wait: Option<Duration>,
}

pub async fn run(args: Args, env: &Env, ui: &Ui) -> Result<Exit> {
    let target = Target::resolve(&args.state.target, &args.state.settings, env)?;
    let judge = Judge::new(env, ui);
    let inspector = Inspector::open(&target, &judge)?;
    let mut inspection = inspector.watch(args.wait, |seen| seen.locks.is_empty()).await?;
    let is_different = args.lock_id.as_deref().is_some_and(|id| !inspection.select(id));
    inspector.remark_on_id(args.lock_id.as_deref(), &mut inspection);
    let report = Report::new(&inspection, target.config.likely_tool);
    ui.show(&report, || ui::report::whole(&report));
    Ok(if is_different { Exit::DifferentLock } else { Exit::for_verdict(report.verdict()) })
}
