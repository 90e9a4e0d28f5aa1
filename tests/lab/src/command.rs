//! A command to run on a [`Machine`].

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Machine, Output, Process, Signal, scratch_dir, tools};

/// Notes the pid as the machine sees it. The directory is entered here because entering a machine resets it.
const LAUNCH: &str = r#"echo $$ >"$1" && cd "$2" && shift 2 && unset OLDPWD && exec "$@""#;

#[derive(Clone)]
#[must_use = "a command does nothing until it is run"]
pub struct Cmd {
    machine: Machine,
    words: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    dir: PathBuf,
    stdin: Option<Vec<u8>>,
    stop: Signal,
}

impl Cmd {
    pub(crate) fn new(machine: Machine, program: &OsStr) -> Self {
        let dir = machine.home().to_owned();
        Self { machine, words: vec![program.into()], env: BTreeMap::new(), dir, stdin: None, stop: Signal::KILL }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Has another program run it: `through(["nice"])`.
    pub fn through(mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.splice(..0, words.into_iter().map(|word| word.as_ref().to_owned()));
        self
    }

    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.envs([(name, value)])
    }

    pub fn envs(mut self, pairs: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        self.env.extend(pairs.into_iter().map(|(name, value)| (name.as_ref().to_owned(), value.as_ref().to_owned())));
        self
    }

    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Self {
        self.env.remove(name.as_ref());
        self
    }

    pub fn current_dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.dir = self.dir.join(dir);
        self
    }

    /// Without this, standard input is `/dev/null`.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = Some(bytes.into());
        self
    }

    /// The signal that ends the process when it is dropped, for one that must tidy up. `KILL` otherwise.
    pub fn stop_with(mut self, signal: Signal) -> Self {
        self.stop = signal;
        self
    }

    /// Runs it to its end, whatever the exit code: follow with [`Output::exits`].
    pub fn run(self) -> Output {
        self.spawn().wait()
    }

    pub fn spawn(self) -> Process {
        let files = scratch_dir("run");
        let stdin = self.stdin.as_ref().map_or_else(Stdio::null, |bytes| {
            fs::write(files.join("stdin"), bytes).unwrap();
            File::open(files.join("stdin")).unwrap().into()
        });
        let words = self.launch(&files);
        self.start(&words, stdin, "stdout", files)
    }

    /// Starts it with all three streams on a pseudo-terminal. What that shows is the output's `stdout`.
    pub fn on_terminal(self) -> Process {
        self.terminal(false)
    }

    /// As `command | jq` at a terminal. What the terminal shows is the output's `stderr`.
    pub fn on_terminal_piped(self) -> Process {
        self.terminal(true)
    }

    /// For a test that needs pipes or exact timing. The caller must end the process.
    pub fn into_std(self) -> Command {
        self.entering(&self.launch(&scratch_dir("run")))
    }

    fn terminal(self, piped: bool) -> Process {
        let files = scratch_dir("run");
        let mut line = format!("stty rows 50 cols 120; exec {}", shell_line(&self.launch(&files)));
        if piped {
            File::create(files.join("stdout")).unwrap();
            line += &format!(" >{}", shell_line(&[files.join("stdout").into()]));
        }
        let mut words = vec![tools::program("script").into_os_string()];
        words.extend(["--quiet", "--return", "--flush", "--command", &line, "/dev/null"].map(Into::into));
        self.start(&words, Stdio::piped(), if piped { "stderr" } else { "stdout" }, files)
    }

    fn launch(&self, files: &Path) -> Vec<OsString> {
        let sh = [
            "/bin/sh".into(),
            "-c".into(),
            LAUNCH.into(),
            "sh".into(),
            files.join("pid").into(),
            self.dir.clone().into(),
        ];
        [&sh, self.words.as_slice()].concat()
    }

    fn entering(&self, words: &[OsString]) -> Command {
        let words = [&self.machine.entry(), words].concat();
        // Looked up here, since a test may have changed the command's own PATH.
        let mut command = Command::new(words[0].to_str().and_then(tools::on_path).unwrap_or(words[0].clone().into()));
        command.args(&words[1..]).env_clear().envs(&self.env);
        command
    }

    fn start(self, words: &[OsString], stdin: Stdio, stdout: &str, files: PathBuf) -> Process {
        // Files, because a pipe would stay open for as long as any orphan of the command lives.
        let file = |name| File::options().create(true).append(true).open(files.join(name)).unwrap();
        let mut command = self.entering(words);
        command.stdin(stdin).stdout(file(stdout)).stderr(file("stderr")).process_group(0);
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Process::new(child, shell_line(&self.words), files, self.stop, self.machine)
    }
}

fn shell_line(words: &[OsString]) -> String {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    shlex::try_join(words.iter().map(AsRef::as_ref)).unwrap()
}
