//! The exit codes. Scripts rely on them.

use std::process::ExitCode;

use tflatch_core::Verdict;

use crate::unlock::Outcome;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Ok = 0,
    Failed = 1,
    Usage = 2,
    Finished = 3,
    Running = 4,
    Unknown = 5,
    DifferentLock = 6,
    NotCleared = 7,
}

impl Exit {
    /// `None` is a free state.
    pub fn for_verdict(verdict: Option<Verdict>) -> Self {
        match verdict {
            None => Self::Ok,
            Some(Verdict::Finished) => Self::Finished,
            Some(Verdict::Running) => Self::Running,
            Some(Verdict::Unknown) => Self::Unknown,
        }
    }

    pub fn for_outcome(outcome: Outcome, verdict: Option<Verdict>) -> Self {
        match outcome {
            Outcome::AlreadyFree | Outcome::Cleared | Outcome::Retaken => Self::Ok,
            Outcome::Refused | Outcome::Declined | Outcome::DryRun => Self::for_verdict(verdict),
            Outcome::Changed => Self::DifferentLock,
            Outcome::NotCleared => Self::NotCleared,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
