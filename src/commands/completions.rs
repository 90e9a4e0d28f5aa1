use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::Cli;
use crate::ui::{Exit, Ui};

/// Print shell completions
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  tflatch completions bash > ~/.local/share/bash-completion/completions/tflatch")]
pub struct Args {
    /// The shell to complete in
    shell: Shell,
}

pub fn run(args: &Args, ui: &Ui) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "tflatch", &mut script);
    ui.print(&script);
    Exit::Ok
}
