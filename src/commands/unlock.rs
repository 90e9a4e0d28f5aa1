use std::time::Duration;

use tflatch_core::{Attestation, Env, Result};

use crate::args::{AuditArgs, StateArgs, duration, not_blank};
use crate::audit::Log;
use crate::holder::Judge;
use crate::inspect::Inspector;
use crate::report::Report;
use crate::target::Target;
use crate::ui::{self, Exit, Ui};
use crate::unlock::{Request, unlock};

/// Release the lock if its holder is finished, and verify that it is gone
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tflatch unlock
  tflatch unlock --yes --wait 10m
  tflatch unlock --lock-id ID --attest 'build-7 was terminated at 02:10'")]
pub struct Args {
    #[command(flatten)]
    state: StateArgs,

    /// Act only on this lock
    #[arg(long, value_name = "ID", value_parser = not_blank)]
    lock_id: Option<String>,

    /// Skip the prompt. Never skips the verdict
    #[arg(short, long)]
    yes: bool,

    /// Do everything up to the release, and exit as `inspect` does
    #[arg(long)]
    dry_run: bool,

    /// Vouch that an unknown holder is finished. Needs --lock-id; the reason is recorded
    #[arg(long, value_name = "REASON", requires = "lock_id", value_parser = not_blank)]
    attest: Option<String>,

    /// With --attest: allow breaking an Azure lease whose ID cannot be known
    #[arg(long, requires = "attest")]
    break_lease: bool,

    /// Keep looking until the state is free or the holder is finished, such as for 90s or 10m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    wait: Option<Duration>,

    #[command(flatten)]
    audit: AuditArgs,
}

pub async fn run(args: Args, env: &Env, ui: &Ui) -> Result<Exit> {
    let target = Target::resolve(&args.state.target, &args.state.settings, env)?;
    let log = Log::locate(args.audit.audit_log.as_deref(), env)?;
    let judge = Judge::new(env, ui);
    let inspector = Inspector::open(&target, &judge)?;
    let attestation = args.attest.zip(args.lock_id.clone());
    let request = Request {
        attestation: attestation.map(|(reason, lock_id)| Attestation {
            lock_id,
            reason,
            break_lease: args.break_lease,
        }),
        lock_id: args.lock_id,
        wait: args.wait,
        dry_run: args.dry_run,
    };

    let mut warnings_shown = None;
    let mut unlocked = unlock(&inspector, &request, &log, |inspection| {
        if args.yes || !ui.is_interactive() {
            return args.yes;
        }
        warnings_shown = Some(inspection.warnings.len());
        ui.confirm(&ui::report::question(
            &Report::new(inspection, target.config.likely_tool),
            request.attestation.is_some(),
        ))
    })
    .await?;

    inspector.remark_on_id(request.lock_id.as_deref(), &mut unlocked.inspection);
    inspector.mention_siblings(&mut unlocked.inspection).await;
    let report = Report::after_unlock(&unlocked, target.config.likely_tool, &target.inspect_command(&inspector.state));
    ui.show(&report, || {
        warnings_shown.map_or_else(|| ui::report::whole(&report), |seen| ui::report::answer(&report, seen))
    });
    Ok(Exit::for_outcome(unlocked.outcome, report.verdict()))
}
