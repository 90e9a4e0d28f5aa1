//! A root module, and the real Terraform or OpenTofu that runs in it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::{Cmd, Env, Machine, Output, Process, Signal, scratch_dir, tools};

/// Needs no provider. Given a directory in `LAB_HOLD`, an apply says so there and waits, holding the lock.
const MAIN_TF: &str = r#"resource "terraform_data" "work" {
  triggers_replace = uuid()

  provisioner "local-exec" {
    command = <<-EOT
      [ -n "$LAB_HOLD" ] || exit 0
      : >"$LAB_HOLD/held"
      while [ -e "$LAB_HOLD/held" ]; do sleep 0.1; done
    EOT
  }
}
"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Terraform,
    Tofu,
}

impl Tool {
    pub const ALL: [Self; 2] = [Self::Terraform, Self::Tofu];

    pub fn name(self) -> &'static str {
        match self {
            Self::Terraform => "terraform",
            Self::Tofu => "tofu",
        }
    }

    pub fn path(self) -> PathBuf {
        tools::program(self.name())
    }
}

/// A clone is the same directory, and can be given another machine, tool or environment.
#[derive(Clone)]
pub struct Project {
    /// The directory's name, which a fixture also gives to the state.
    pub name: String,
    pub dir: PathBuf,
    pub machine: Machine,
    pub tool: Tool,
    pub env: Env,
}

impl Project {
    /// Writes `main.tf`, and `backend.tf` with the block `backend`, in the machine's home. Nothing is run.
    pub fn new(machine: &Machine, tool: Tool, name: &str, backend: &str, env: Env) -> Self {
        let dir = machine.home().join("infra").join(name);
        assert!(!dir.exists(), "this machine already has a project named {name}");
        let project = Self { name: name.to_owned(), dir, machine: machine.clone(), tool, env };
        project.write("main.tf", MAIN_TF);
        project.write("backend.tf", format!("terraform {{\n{backend}\n}}\n"));
        project
    }

    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let file = self.dir.join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, contents).unwrap();
    }

    /// The same directory, as another machine's checkout.
    #[must_use]
    pub fn on(&self, machine: &Machine) -> Self {
        Self { machine: machine.clone(), ..self.clone() }
    }

    #[must_use]
    pub fn with_env(&self, more: Env) -> Self {
        Self { env: [self.env.clone(), more].concat(), ..self.clone() }
    }

    /// Any program, in this directory and with the backend's environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Cmd {
        self.machine.command(program).current_dir(&self.dir).envs(self.env.clone())
    }

    /// The project's tool, which never asks for input.
    pub fn tf(&self, args: &[&str]) -> Cmd {
        self.command(self.tool.path()).env("TF_INPUT", "0").args(args)
    }

    #[track_caller]
    pub fn init(&self) -> &Self {
        self.tf(&["init", "-no-color"]).run().exits(0);
        self
    }

    #[track_caller]
    pub fn apply(&self) -> &Self {
        self.tf(&["apply", "-auto-approve", "-no-color"]).run().exits(0);
        self
    }

    /// Exits 0 if the tool could lock the state.
    pub fn plan(&self) -> Output {
        self.tf(&["plan", "-no-color"]).run()
    }

    /// Asserts that a plan is refused the lock.
    #[track_caller]
    pub fn plan_is_blocked(&self) -> Output {
        self.plan().exits(1).says("Error acquiring the state lock")
    }

    /// Selects a workspace, creating it if need be.
    #[track_caller]
    pub fn workspace(&self, name: &str) -> &Self {
        self.tf(&["workspace", "select", "-or-create", "-no-color", name]).run().exits(0);
        self
    }

    /// Starts an apply, and returns once it is at work with the lock.
    #[track_caller]
    pub fn hold(&self) -> Holder {
        Holder::start(self.tf(&["apply", "-auto-approve", "-no-color"]))
    }
}

/// An apply that keeps the lock until it is told to finish. Dropping it kills it.
pub struct Holder {
    pub process: Process,
    flag: PathBuf,
}

impl Holder {
    /// As [`Project::hold`], for any command that applies a project: a renamed tool, a saved plan, Terragrunt.
    #[track_caller]
    pub fn start(apply: Cmd) -> Self {
        let dir = scratch_dir("hold");
        let (mut process, flag) = (apply.env("LAB_HOLD", &dir).spawn(), dir.join("held"));
        if !process.reaches(|_| flag.exists()) {
            panic!("the apply ended before it got to work: {}", process.wait());
        }
        Self { process, flag }
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// `kill -9`. It has gone when this returns, and its provisioner is about to.
    pub fn kill(self) -> Output {
        self.process.signal(Signal::KILL);
        let output = self.process.wait();
        fs::remove_file(self.flag).unwrap();
        output
    }

    /// Lets the apply go on, and asserts that it ends well.
    #[track_caller]
    pub fn finish(self) -> Output {
        self.resume().exits(0).says("Apply complete!")
    }

    /// Lets the apply go on to its end, whatever that is.
    pub fn resume(self) -> Output {
        fs::remove_file(self.flag).unwrap();
        self.process.wait()
    }
}
