//! What one source of evidence says of a holder, and how several sources add up.

use schemars::JsonSchema;
use serde::Serialize;
use tflatch_core::Verdict;

/// Ordered by precedence: of several sources, the greatest decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub enum Stance {
    /// The source cannot see the holder. This does not weaken another source's proof.
    #[default]
    CannotTell,
    Finished,
    /// Something alive may be the holder, or a fact contradicts its end. This does.
    Doubt,
    Running,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Process,
    GithubActions,
}

/// Every string is a whole sentence for the person on call, apart from `summary` and commands in `next_steps`.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Finding {
    pub stance: Stance,
    pub kind: Option<Kind>,
    pub pid: Option<u32>,
    pub url: Option<String>,
    /// Who the holder is, in a line or two: `Deploy #812, job "apply": cancelled 39m ago`.
    pub summary: Vec<String>,
    /// The holder's operation, where the backend keeps no record of it.
    pub operation: Option<String>,
    /// What supports the stance or, short of a proof, what is in the way.
    pub evidence: Vec<String>,
    pub assumptions: Vec<String>,
    /// Commands to paste, or what else would settle it.
    pub next_steps: Vec<String>,
}

impl Finding {
    pub fn new(stance: Stance, evidence: impl Into<String>) -> Self {
        Self { stance, evidence: vec![evidence.into()], ..Self::default() }
    }

    #[must_use]
    pub fn next(mut self, step: impl Into<String>) -> Self {
        self.next_steps.push(step.into());
        self
    }

    pub fn verdict(&self) -> Verdict {
        match self.stance {
            Stance::Finished => Verdict::Finished,
            Stance::Running => Verdict::Running,
            Stance::CannotTell | Stance::Doubt => Verdict::Unknown,
        }
    }

    /// A doubt about one process does not remove what else is in the way, or what would settle that.
    #[must_use]
    pub fn beside(mut self, obstacle: Self) -> Self {
        if (self.stance, obstacle.stance) == (Stance::Doubt, Stance::CannotTell) {
            self.evidence.extend(obstacle.evidence);
            self.add_steps(obstacle.next_steps);
        }
        self
    }

    pub fn add_steps(&mut self, steps: impl IntoIterator<Item = String>) {
        for step in steps {
            if !self.next_steps.contains(&step) {
                self.next_steps.push(step);
            }
        }
    }

    /// The weightier finding. Between equals the first leads, and both give their reasons.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        if other.stance > self.stance {
            return other;
        }
        if other.stance == self.stance {
            if self.kind.is_none() {
                (self.kind, self.pid, self.url, self.summary) = (other.kind, other.pid, other.url, other.summary);
            }
            self.evidence.extend(other.evidence);
            self.assumptions.extend(other.assumptions);
            self.add_steps(other.next_steps);
        }
        self
    }
}
