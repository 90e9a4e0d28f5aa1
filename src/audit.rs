//! The audit log: append-only JSON lines. An attempt is written once before the release and again with its outcome.
//!
//! This is a stored format, with the report's types that it holds. Fields may be added; none may change or go.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tflatch_core::{Actor, Attestation, Env, Error, ErrorKind, Result, State, Verdict};

use crate::inspect::Judged;
use crate::platform::{hand_over, open_private};
use crate::report::LockReport;
use crate::text;
use crate::unlock::Outcome;

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub format_version: u32,
    /// The same on both lines of one attempt.
    pub attempt: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    /// `user@hostname` of whoever ran tflatch.
    pub who: String,
    /// The person behind `sudo` or a workflow run.
    pub on_behalf_of: Option<String>,
    pub tflatch_version: String,
    pub target: Place,
    pub lock: LockReport,
    pub verdict: Verdict,
    /// The page of the job that held the lock.
    pub holder_url: Option<String>,
    pub evidence: Vec<String>,
    pub assumptions: Vec<String>,
    /// The reason given with `--attest`.
    pub attestation: Option<String>,
    pub break_lease: bool,
    /// Null on the first line. In `history`, null means that tflatch was stopped before it could tell.
    pub outcome: Option<Ending>,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    pub backend: String,
    pub address: String,
    pub workspace: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Ending {
    Outcome(Outcome),
    Fault(Fault),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The release failed, and the lock was still there.
    Failed,
    /// The lock could not be read after the release.
    Unverified,
}

impl Ending {
    pub const FAILED: Self = Self::Fault(Fault::Failed);
    pub const UNVERIFIED: Self = Self::Fault(Fault::Unverified);
}

impl Attempt {
    pub fn new(state: &State, judged: &Judged, attestation: Option<&Attestation>, actor: &Actor) -> Self {
        let time = Timestamp::now();
        Self {
            format_version: FORMAT_VERSION,
            attempt: format!("{:x}-{}", time.as_nanosecond(), actor.pid),
            time,
            who: actor.who.clone(),
            on_behalf_of: ["SUDO_USER", "GITHUB_ACTOR"]
                .iter()
                .find_map(|name| std::env::var(name).ok().filter(|v| !v.is_empty())),
            tflatch_version: env!("CARGO_PKG_VERSION").to_owned(),
            target: Place {
                backend: state.backend.to_owned(),
                address: state.address.clone(),
                workspace: state.workspace.clone(),
            },
            lock: LockReport::new(judged),
            verdict: judged.finding.verdict(),
            holder_url: judged.finding.url.clone(),
            evidence: judged.finding.evidence.clone(),
            assumptions: judged.finding.assumptions.clone(),
            attestation: attestation.map(|attestation| attestation.reason.clone()),
            break_lease: attestation.is_some_and(|attestation| attestation.break_lease),
            outcome: None,
            error: None,
        }
    }

    pub fn ended(self, ending: Ending, error: Option<&Error>) -> Self {
        Self { time: Timestamp::now(), outcome: Some(ending), error: error.map(|error| error.message.clone()), ..self }
    }
}

pub struct Log {
    pub path: PathBuf,
    /// The user and group that ran `sudo`.
    invoker: Option<(u32, u32)>,
}

#[derive(Default)]
pub struct History {
    /// Oldest first, each as it was last written.
    pub attempts: Vec<Attempt>,
    pub warnings: Vec<String>,
}

impl Log {
    pub fn locate(flag: Option<&Path>, env: &Env) -> Result<Self> {
        let default = || {
            let base = match env.get("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute()) {
                Some(dir) => dir,
                None => {
                    etcetera::choose_base_strategy().ok().map(|dirs| dirs.state_dir().unwrap_or(dirs.data_dir()))?
                }
            };
            Some(base.join("tflatch").join("audit.jsonl"))
        };
        let path = flag.or(env.get("TFLATCH_AUDIT_LOG").map(Path::new)).map(Path::to_owned).or_else(default);
        let id = |name| env.get(name)?.parse().ok();
        path.map(|path| Self { path, invoker: id("SUDO_UID").zip(id("SUDO_GID")) }).ok_or_else(|| {
            Error::config("there is no home directory to keep the audit log in").hint("Name a file with --audit-log.")
        })
    }

    /// Returns once the line is on disk.
    pub fn append(&self, attempt: &Attempt) -> Result<()> {
        self.write(attempt).map_err(|error| self.error("write", &error))
    }

    fn write(&self, attempt: &Attempt) -> io::Result<()> {
        let dir = self.path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let is_new = |path: &&Path| !path.as_os_str().is_empty() && path.symlink_metadata().is_err();
        let new: Vec<_> = self.path.ancestors().take_while(is_new).collect();
        let mut file = open_private(dir, &self.path)?;
        if let Some(invoker) = self.invoker {
            hand_over(&new, invoker);
        }
        // Appends of one line do not interleave on a local disk anyway, so a file system without locks will do.
        let _ = file.lock();
        let line = continuing(&mut file, &serde_json::to_string(attempt)?)?;
        file.write_all(&line)?;
        file.sync_all()?;
        // Makes a new file's name as durable as its contents, where directories can be opened.
        let _ = File::open(dir).and_then(|dir| dir.sync_all());
        Ok(())
    }

    pub fn read(&self) -> Result<History> {
        let text = match text::read(&self.path) {
            Ok(text) => text,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(History::default()),
            Err(error) => return Err(self.error("read", &error)),
        };
        let mut history = History::default();
        let mut places = HashMap::new();
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
            let attempt = match serde_json::from_str::<Attempt>(line) {
                Ok(attempt) if attempt.format_version == FORMAT_VERSION => attempt,
                _ => {
                    let why = "is cut short, damaged or from a later version of tflatch";
                    history.warnings.push(format!("Line {number} of {} {why}, and is left out.", self.path.display()));
                    continue;
                }
            };
            let place = *places.entry(attempt.attempt.clone()).or_insert(history.attempts.len());
            match history.attempts.get_mut(place) {
                Some(earlier) => *earlier = attempt,
                None => history.attempts.push(attempt),
            }
        }
        Ok(history)
    }

    fn error(&self, verb: &str, error: &io::Error) -> Error {
        Error::new(ErrorKind::Io, format!("cannot {verb} the audit log {}: {error}", self.path.display()))
            .hint("Correct that, or name another file with --audit-log.")
    }
}

/// The bytes that add `json` as a line of its own, after a torn last line too, in the file's encoding.
fn continuing(file: &mut File, json: &str) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    Read::by_ref(file).take(2).read_to_end(&mut start)?;
    let mut last = [b'\n'];
    if !start.is_empty() {
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last)?;
    }
    let line = format!("{}{json}\n", if last == [b'\n'] { "" } else { "\n" });
    Ok(match start[..] {
        [0xFF, 0xFE] => line.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [0xFE, 0xFF] => line.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => line.into_bytes(),
    })
}
