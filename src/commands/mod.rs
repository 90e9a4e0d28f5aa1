//! One file a command: its flags, and the few lines that join the parts.

pub mod completions;
pub mod explain;
pub mod history;
pub mod inspect;
pub mod list;
pub mod man;
pub mod schema;
pub mod unlock;
pub mod verify;

use tflatch_core::{Env, Result};

use crate::args::Command;
use crate::ui::{Exit, Ui};

pub async fn run(command: Command, env: &Env, ui: &Ui) -> Result<Exit> {
    match command {
        Command::Inspect(args) => inspect::run(args, env, ui).await,
        Command::Unlock(args) => unlock::run(args, env, ui).await,
        Command::Verify(args) => verify::run(args, env, ui).await,
        Command::List(args) => list::run(args, env, ui).await,
        Command::Explain(args) => explain::run(args, env, ui).await,
        Command::History(args) => history::run(&args, env, ui),
        Command::Completions(args) => Ok(completions::run(&args, ui)),
        Command::Man(_) => man::run(ui),
        Command::Schema(_) => Ok(schema::run(ui)),
    }
}
