use std::io::{self, Write};

use clap::CommandFactory;
use clap_mangen::Man;
use tflatch_core::{Error, ErrorKind, Result};

use crate::args::Cli;
use crate::ui::{Exit, Ui};

/// Print the man page
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  tflatch man > ~/.local/share/man/man1/tflatch.1")]
pub struct Args {}

pub fn run(ui: &Ui) -> Result<Exit> {
    ui.print(&page().map_err(|error| Error::new(ErrorKind::Io, format!("cannot make the man page: {error}")))?);
    Ok(Exit::Ok)
}

/// One page, with a section for each command.
fn page() -> io::Result<Vec<u8>> {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let mut page = Vec::new();
    let top = Man::new(cli.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_options_section(&mut page)?;
    verbatim(&cli, &mut page)?;
    for command in cli.get_subcommands() {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        writeln!(page, ".SH \"TFLATCH {}\"\n{about}", command.get_name().to_uppercase())?;
        let mut sections = Vec::new();
        let man = Man::new(command.clone());
        man.render_synopsis_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        page.extend(String::from_utf8_lossy(&sections).replace("\n.SH ", "\n.SS ").bytes());
        verbatim(command, &mut page)?;
    }
    Ok(page)
}

/// The examples, which must not be refilled.
fn verbatim(command: &clap::Command, page: &mut Vec<u8>) -> io::Result<()> {
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    writeln!(page, ".PP\n.nf\n{}\n.fi", text.replace('-', "\\-").replace('\'', "\\(aq"))
}
