use tflatch_core::{Env, Result};

use crate::args::StateArgs;
use crate::holder::Judge;
use crate::inspect::{Inspection, Inspector};
use crate::report::Report;
use crate::target::Target;
use crate::ui::{self, Exit, Ui};

/// Show who holds the lock, and whether they are finished. Changes nothing
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tflatch inspect
  tflatch inspect envs/prod -w eu -c prod.tfbackend
  tflatch inspect azurerm://acme/tfstate/prod.tfstate")]
pub struct Args {
    #[command(flatten)]
    state: StateArgs,
}

pub async fn run(args: Args, env: &Env, ui: &Ui) -> Result<Exit> {
    let target = Target::resolve(&args.state.target, &args.state.settings, env)?;
    let (_, report) = inspect(&target, env, ui).await?;
    ui.show(&report, || ui::report::whole(&report));
    Ok(Exit::for_verdict(report.verdict()))
}

pub async fn inspect(target: &Target, env: &Env, ui: &Ui) -> Result<(Inspection, Report)> {
    let judge = Judge::new(env, ui);
    let inspector = Inspector::open(target, &judge)?;
    let mut inspection = inspector.inspect().await?;
    inspector.mention_siblings(&mut inspection).await;
    let report = Report::new(&inspection, target.config.likely_tool);
    Ok((inspection, report))
}
