//! Everything that reaches the terminal or a pipe, and the exit code.

mod exit;
pub mod explain;
pub mod history;
pub mod list;
pub mod report;
pub mod screen;

use std::cell::{Cell, RefCell};
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::ProgressBar;
use schemars::JsonSchema;
use serde::Serialize;
use tflatch_core::{Error, ErrorKind, Result};

pub use self::exit::Exit;
use self::screen::{Screen, Tone, is_unsafe, plain};
use crate::report::FORMAT_VERSION;
use crate::secrets;

/// Owns the standard streams.
pub struct Ui {
    json: bool,
    spinner: RefCell<Option<ProgressBar>>,
    output_failed: Cell<bool>,
}

#[derive(Serialize, JsonSchema)]
pub struct Failure {
    format_version: u32,
    error: Error,
}

impl Ui {
    pub fn new(json: bool) -> Self {
        Self { json, spinner: RefCell::new(None), output_failed: Cell::new(false) }
    }

    /// A command's result: the document with `--json`, else the screen.
    pub fn show(&self, document: &impl Serialize, screen: impl FnOnce() -> Screen) {
        if self.json { self.json(document) } else { self.print(screen().as_str().as_bytes()) }
    }

    pub fn json(&self, document: &impl Serialize) {
        let json = serde_json::to_string_pretty(document).unwrap_or_default();
        // JSON lets DEL, the C1 controls and direction overrides through, and terminals act on them.
        let mut safe = String::with_capacity(json.len() + 1);
        for c in json.chars().chain(['\n']) {
            if c != '\n' && is_unsafe(c) { safe += &format!("\\u{:04x}", u32::from(c)) } else { safe.push(c) }
        }
        self.print(safe.as_bytes());
    }

    /// Text that we made ourselves, to standard output.
    pub fn print(&self, text: &[u8]) {
        self.end_progress();
        let mut out = anstream::stdout().lock();
        // A reader that has seen enough is no failure.
        if let Err(error) = out.write_all(text).and_then(|()| out.flush())
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            self.output_failed.set(true);
            self.tell(&error_screen(&Error::new(ErrorKind::Io, format!("cannot write the output: {error}"))));
        }
    }

    /// To standard error, which leaves `--json` output whole.
    pub fn tell(&self, screen: &Screen) {
        self.end_progress();
        let _ = anstream::stderr().write_all(screen.as_str().as_bytes());
    }

    /// One line that the next output replaces, shown only on a terminal.
    pub fn progress(&self, message: &str) {
        if io::stderr().is_terminal() {
            let mut spinner = self.spinner.borrow_mut();
            let spinner = spinner.get_or_insert_with(ProgressBar::new_spinner);
            spinner.enable_steady_tick(Duration::from_millis(120));
            spinner.set_message(plain(message).into_owned());
        }
    }

    fn end_progress(&self) {
        if let Some(spinner) = self.spinner.take() {
            spinner.finish_and_clear();
        }
    }

    pub fn is_interactive(&self) -> bool {
        io::stdin().is_terminal()
    }

    /// Asks as Terraform does, so that a reflex `y` is not enough.
    pub fn confirm(&self, question: &Screen) -> bool {
        self.tell(question);
        let _ = write!(io::stderr(), "  Only 'yes' will be accepted.\n\n  Enter a value: ");
        let mut answer = String::new();
        let confirmed = io::stdin().read_line(&mut answer).is_ok() && answer.trim() == "yes";
        let _ = writeln!(io::stderr());
        confirmed
    }

    pub fn finish(&self, result: Result<Exit>) -> Exit {
        self.end_progress();
        match result {
            Ok(Exit::Ok) if self.output_failed.get() => Exit::Failed,
            Ok(exit) => exit,
            Err(error) => {
                let exit = if error.kind == ErrorKind::Usage { Exit::Usage } else { Exit::Failed };
                if self.json {
                    self.json(&Failure { format_version: FORMAT_VERSION, error });
                } else {
                    self.tell(&error_screen(&error));
                }
                exit
            }
        }
    }
}

fn error_screen(error: &Error) -> Screen {
    let mut screen = Screen::default();
    screen.headline(Tone::Bad, &format!("Error: {}", error.message));
    screen.items(&error.hints);
    screen
}

/// Reports a command line that did not parse, or prints the help that it asked for.
pub fn usage(error: &clap::Error) -> Exit {
    if !error.use_stderr() {
        let _ = error.print();
        return Exit::Ok;
    }
    let arguments: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    // clap quotes the argument that it did not expect, or the part after its `=`.
    let pieces = arguments.iter().flat_map(|word| [Some(word.as_str()), word.split_once('=').map(|(_, value)| value)]);
    let text = pieces.flatten().fold(error.to_string(), |text, piece| text.replace(piece, &secrets::masked(piece)));
    let ui = Ui::new(arguments.iter().any(|word| word == "--json"));
    if !ui.json {
        let mut screen = Screen::default();
        text.lines().for_each(|line| screen.line(line));
        ui.tell(&screen);
        return Exit::Usage;
    }
    let mut paragraphs = text.split("\n\n").map(|paragraph| paragraph.split_whitespace().collect::<Vec<_>>().join(" "));
    let message = paragraphs.next().unwrap_or_default().trim_start_matches("error: ").to_owned();
    ui.finish(Err(Error { kind: ErrorKind::Usage, message, hints: paragraphs.collect() }))
}
