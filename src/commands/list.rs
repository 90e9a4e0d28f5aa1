use schemars::JsonSchema;
use serde::Serialize;
use tflatch_core::{Env, Error, Result, Verdict};

use crate::args::TargetArgs;
use crate::holder::Judge;
use crate::inspect::{Inspection, Judged};
use crate::report::{FORMAT_VERSION, Report};
use crate::survey::{Survey, survey};
use crate::ui::{self, Exit, Ui};

/// Show every lock in a directory tree, database, container or bucket, with verdicts
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tflatch list live/
  tflatch list postgres://terraform@db/states azurerm://acme/tfstate/prod/ --check")]
pub struct Args {
    /// A directory tree of root modules and Terragrunt units, or an address, which may stop at the database,
    /// container, bucket or a prefix
    #[arg(default_value = ".", value_name = "TARGET")]
    targets: Vec<String>,

    #[command(flatten)]
    settings: TargetArgs,

    /// Exit 3 if any holder is finished, else 5 if any is unknown, else 4 if any lock is held
    #[arg(long)]
    check: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "List")]
pub struct Listed {
    pub format_version: u32,
    /// Finished holders first, then unknown, then running; the oldest first among equals.
    pub locks: Vec<Report>,
    /// How many states were seen, locked or not.
    pub states: usize,
    pub failures: Vec<Unread>,
    pub warnings: Vec<String>,
    pub next_steps: Vec<String>,
}

/// A target that could not be read.
#[derive(Serialize, JsonSchema)]
pub struct Unread {
    pub target: String,
    pub error: Error,
}

pub async fn run(args: Args, env: &Env, ui: &Ui) -> Result<Exit> {
    ui.progress("Reading the targets");
    let Survey { targets, locked, states, failures, warnings } = survey(&args.targets, &args.settings, env).await;
    let mut failures: Vec<_> = failures.into_iter().map(|(target, error)| Unread { target, error }).collect();

    let judge = Judge::new(env, ui);
    let machine = Judge::look(locked.iter().flat_map(|entry| &entry.locks));
    let mut rows = Vec::new();
    for entry in locked {
        let (target, state) = (&targets[entry.selection], entry.state);
        for lock in entry.locks {
            // A scope that is wrong for one directory must not hide that lock, or any other.
            let finding = judge.judge(target, &state, &lock, &machine).await.unwrap_or_else(|error| {
                failures.push(Unread { target: state.address.clone(), error });
                judge.judge_locally(target, &state, &lock, &machine)
            });
            let judged = Judged { command: judge.unlock_command(target, &state, &lock), lock, finding };
            let order = (judged.finding.verdict(), judged.lock.since());
            let step =
                if order.0 == Verdict::Finished { judged.command.clone() } else { target.inspect_command(&state) };
            let inspection =
                Inspection { state: state.clone(), locks: vec![judged], warnings: target.warnings.clone() };
            rows.push((order, step, Report::new(&inspection, target.config.likely_tool)));
        }
    }
    rows.sort_by_key(|(order, ..)| *order);

    let worst = rows.first().map(|((verdict, _), ..)| *verdict);
    let steps = rows.iter().filter(|((verdict, _), ..)| *verdict != Verdict::Running).map(|(_, step, _)| step.clone());
    let next_steps = steps.take(10).collect();
    let locks = rows.into_iter().map(|(.., report)| report).collect();
    let listed = Listed { format_version: FORMAT_VERSION, locks, states, failures, warnings, next_steps };
    ui.show(&listed, || ui::list::screen(&listed));
    Ok(if listed.failures.is_empty() { Exit::for_verdict(worst.filter(|_| args.check)) } else { Exit::Failed })
}
