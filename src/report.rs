//! The report on one state. It is the JSON document, and the text is drawn from it.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tflatch_core::{Client, Release, State, Tool, Verdict};

use crate::holder::finding::Kind;
use crate::inspect::{Inspection, Judged};
use crate::unlock::{Outcome, Unlocked};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, JsonSchema)]
pub struct Report {
    pub format_version: u32,
    pub target: State,
    /// For `unlock`, as it was when the lock was judged.
    pub status: Status,
    pub lock: Option<LockReport>,
    pub holder: Option<HolderReport>,
    /// Further locks on the same state, each judged by itself.
    pub other_locks: Vec<OtherLock>,
    /// Only from `unlock`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// Only from `unlock`: the status at its last read. Absent if that could not show the state to be free.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status_after: Option<Status>,
    pub warnings: Vec<String>,
    pub next_steps: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Free,
    Locked,
}

/// Part of the audit log's format too.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Lock")]
pub struct LockReport {
    /// What `--lock-id` accepts.
    pub id: String,
    pub who: Option<String>,
    pub operation: Option<String>,
    /// When the holder first tried to lock. PostgreSQL does not keep it: see `session.started`.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub created: Option<Timestamp>,
    pub version: Option<String>,
    pub path: Option<String>,
    pub info: Option<String>,
    pub session: Option<SessionReport>,
    /// What is peculiar about this lock.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Session")]
pub struct SessionReport {
    /// The session's process on the server.
    pub pid: i32,
    pub role: Option<String>,
    /// `address:port`, or `unix` for a Unix socket.
    pub client: Option<String>,
    pub application_name: Option<String>,
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub started: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Holder")]
pub struct HolderReport {
    pub verdict: Verdict,
    pub kind: Option<Kind>,
    pub pid: Option<u32>,
    pub url: Option<String>,
    /// Who the holder is, in a line or two.
    pub summary: Vec<String>,
    pub evidence: Vec<String>,
    pub assumptions: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct OtherLock {
    pub lock: LockReport,
    pub holder: HolderReport,
}

impl Status {
    fn of(locked: bool) -> Self {
        if locked { Self::Locked } else { Self::Free }
    }
}

impl Report {
    pub fn new(inspection: &Inspection, tool: Tool) -> Self {
        let first = inspection.locks.first();
        let other = |judged| OtherLock { lock: LockReport::new(judged), holder: HolderReport::new(judged) };
        let mut next_steps: Vec<_> = inspection.locks.iter().flat_map(|judged| steps(judged, tool)).collect();
        next_steps.dedup();
        Self {
            format_version: FORMAT_VERSION,
            target: inspection.state.clone(),
            status: Status::of(first.is_some()),
            lock: first.map(LockReport::new),
            holder: first.map(HolderReport::new),
            other_locks: inspection.locks.iter().skip(1).map(other).collect(),
            outcome: None,
            status_after: None,
            warnings: inspection.warnings.clone(),
            next_steps,
        }
    }

    /// `inspect` is the command that shows the state as it is now.
    pub fn after_unlock(unlocked: &Unlocked, tool: Tool, inspect: &str) -> Self {
        let Unlocked { outcome, inspection, still_locked } = unlocked;
        let mut report = Self::new(inspection, tool);
        (report.outcome, report.status_after) = (Some(*outcome), still_locked.map(Status::of));
        let Some(judged) = inspection.locks.first() else { return report };
        let look_again = (*still_locked == Some(true)).then(|| format!("See what holds the state now: {inspect}"));
        match outcome {
            Outcome::Cleared | Outcome::Retaken => {
                report.next_steps = look_again.into_iter().chain(aftermath(judged, tool)).collect();
            }
            Outcome::AlreadyFree | Outcome::Changed | Outcome::NotCleared => {
                report.next_steps = look_again.into_iter().collect();
            }
            Outcome::Declined => {
                report.next_steps = vec!["Answer `yes`, or add --yes where there is no terminal.".to_owned()];
            }
            Outcome::DryRun => report.next_steps = vec!["Run it again without --dry-run.".to_owned()],
            Outcome::Refused => {}
        }
        report
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.holder.as_ref().map(|holder| holder.verdict)
    }
}

impl LockReport {
    pub fn new(Judged { lock, finding, .. }: &Judged) -> Self {
        let record = lock.record().cloned().unwrap_or_default();
        Self {
            id: lock.id.clone(),
            operation: record.operation_name().or_else(|| finding.operation.clone()),
            who: record.who,
            created: record.created,
            version: record.version,
            path: record.path,
            info: record.info,
            session: lock.session().map(|session| SessionReport {
                pid: session.pid,
                role: session.role.clone(),
                client: match session.client {
                    Client::Tcp(address) => Some(address.to_string()),
                    Client::Unix => Some("unix".to_owned()),
                    Client::Hidden => None,
                },
                application_name: session.application_name.clone(),
                started: session.started,
            }),
            notes: lock.notes.clone(),
        }
    }

    pub fn since(&self) -> Option<Timestamp> {
        self.created.or_else(|| self.session.as_ref()?.started)
    }
}

impl HolderReport {
    fn new(Judged { finding, .. }: &Judged) -> Self {
        Self {
            verdict: finding.verdict(),
            kind: finding.kind,
            pid: finding.pid,
            url: finding.url.clone(),
            summary: finding.summary.clone(),
            evidence: finding.evidence.clone(),
            assumptions: finding.assumptions.clone(),
        }
    }
}

fn steps(judged: &Judged, tool: Tool) -> Vec<String> {
    let Judged { lock, finding, command } = judged;
    let mut steps = finding.next_steps.clone();
    let breaking = if lock.release == Release::Break { " --break-lease" } else { "" };
    match finding.verdict() {
        Verdict::Running => {}
        Verdict::Finished if lock.release == Release::Exact => {
            steps.push(command.clone());
            steps.extend(aftermath(judged, tool));
        }
        Verdict::Finished | Verdict::Unknown => {
            steps.push(format!(
                "If you have seen for yourself that the holder is over: {command}{breaking} --attest 'HOW YOU KNOW'"
            ));
        }
    }
    steps
}

/// What to check once the lock of a run that may have changed things is gone.
fn aftermath(judged: &Judged, tool: Tool) -> Vec<String> {
    let tool = tool.command();
    let opening = match judged.lock.record().and_then(|record| record.operation_name()).as_deref() {
        Some("plan" | "refresh" | "invalid") => return Vec::new(),
        Some("apply") => "An apply was cut short",
        _ => "The run may have been changing things",
    };
    vec![
        format!("{opening}: run `{tool} plan` and look for resources it made but never recorded."),
        format!("If it left an errored.tfstate, that holds changes it could not save: see `{tool} state push`."),
    ]
}
