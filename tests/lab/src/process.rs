//! A command that is running, and what it left when it ended.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Child;
use std::{fmt, fs};

use rustix::process::{Pid, kill_process_group};

use crate::scratch::Watched;
use crate::{Machine, Signal, poll};

const PROMPT: &str = "Enter a value:";

/// Dropping it ends the command if that still runs, with its children.
pub struct Process {
    child: Child,
    line: String,
    files: PathBuf,
    on_terminal: bool,
    stop: Signal,
    _watched: Watched,
    machine: Machine,
}

impl Process {
    pub(crate) fn new(child: Child, line: String, files: PathBuf, stop: Signal, machine: Machine) -> Self {
        Self {
            _watched: Watched::new(child.id(), stop),
            on_terminal: child.stdin.is_some(),
            child,
            line,
            files,
            stop,
            machine,
        }
    }

    /// The pid as its own machine sees it.
    pub fn pid(&self) -> u32 {
        let mut pid = None;
        let started = poll(|| {
            pid = self.read("pid").strip_suffix('\n').and_then(|digits| digits.parse().ok());
            pid.is_some()
        });
        assert!(started, "never started: {}", self.output(None));
        pid.unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Both streams so far.
    pub fn text(&self) -> String {
        self.read("stdout") + &self.read("stderr")
    }

    /// Waits until `ready`, or else until the command ends. Returns whether it was ready.
    #[track_caller]
    pub fn reaches(&mut self, mut ready: impl FnMut(&Self) -> bool) -> bool {
        assert!(poll(|| ready(self) || !self.is_running()), "gave up waiting for {}", self.output(None));
        ready(self)
    }

    /// Waits until either stream shows `text`.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> &mut Self {
        assert!(self.reaches(|process| process.text().contains(text)), "no {text:?} from {}", self.output(None));
        self
    }

    #[track_caller]
    pub fn wait_for_prompt(&mut self) -> &mut Self {
        self.wait_for(PROMPT)
    }

    /// Types on the command's terminal. `"\x04"` is Ctrl-D.
    pub fn type_text(&mut self, text: &str) {
        self.child.stdin.as_mut().expect("the command is on a terminal").write_all(text.as_bytes()).unwrap();
    }

    /// Waits for the prompt, types a line, and waits for the command to end.
    #[track_caller]
    pub fn answer(mut self, line: &str) -> Output {
        self.wait_for_prompt().type_text(&format!("{line}\n"));
        self.wait()
    }

    /// Signals the command alone, not its children.
    pub fn signal(&self, signal: Signal) {
        let kill = format!("kill -{} {}", signal.as_raw(), self.pid());
        self.machine.command("sh").args(["-c", &kill]).run().exits(0);
        if signal != Signal::STOP {
            // nsenter stops when its child does, and would not see it go on or end.
            let _ = rustix::process::kill_process(Pid::from_child(&self.child), Signal::CONT);
        }
    }

    #[track_caller]
    pub fn wait(mut self) -> Output {
        self.reaches(|_| false);
        let status = self.child.wait().unwrap();
        self.output(status.code().or(status.signal().map(|signal| 128 + signal)))
    }

    fn output(&self, code: Option<i32>) -> Output {
        Output {
            code: code.unwrap_or(-1),
            stdout: self.read("stdout"),
            stderr: self.read("stderr"),
            line: self.line.clone(),
        }
    }

    fn read(&self, name: &str) -> String {
        let text = String::from_utf8_lossy(&fs::read(self.files.join(name)).unwrap_or_default()).into_owned();
        if self.on_terminal { text.replace("\r\n", "\n") } else { text }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_running() {
            let _ = kill_process_group(Pid::from_child(&self.child), self.stop);
            let _ = self.child.wait();
        }
        let _ = fs::remove_dir_all(&self.files);
    }
}

#[derive(Debug, Clone)]
pub struct Output {
    /// As a shell gives it: 128 more than the signal, if one ended the command.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    line: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit code {code} from {self}");
        self
    }

    /// Asserts that one of the streams has `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "expected {text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.text().contains(text), "did not expect {text:?} from {self}");
        self
    }

    /// Both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    /// Standard output, which must be one JSON document.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(json) => json,
            Err(error) => panic!("expected JSON ({error}) from {self}"),
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}`, exit code {}\n--- stdout\n{}--- stderr\n{}", self.line, self.code, self.stdout, self.stderr)
    }
}
