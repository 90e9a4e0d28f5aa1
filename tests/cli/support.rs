//! Shorthand that every topic uses.

use tflatch_lab::{Cmd, Machine, Project};

pub const BINARY: &str = env!("CARGO_BIN_EXE_tflatch");

pub trait Tflatch {
    fn tflatch(&self, args: &[&str]) -> Cmd;
}

/// In the project's directory, with the backend's environment.
impl Tflatch for Project {
    fn tflatch(&self, args: &[&str]) -> Cmd {
        self.command(BINARY).args(args)
    }
}

/// In the machine's home, with no credentials.
impl Tflatch for Machine {
    fn tflatch(&self, args: &[&str]) -> Cmd {
        self.command(BINARY).args(args)
    }
}
