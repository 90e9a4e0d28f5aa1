//! Read a state's locks and judge their holders. Every command that gives a verdict starts here.

use std::time::{Duration, Instant};

use tflatch_core::{
    Backend, DEFAULT_WORKSPACE, Entry, Error, ErrorKind, Extent, Lock, Result, Selection, State, Verdict,
};

use crate::holder::Judge;
use crate::holder::finding::Finding;
use crate::holder::machine::Machine;
use crate::target::Target;
use crate::words::nearest;

/// A state, opened.
pub struct Inspector<'a> {
    pub target: &'a Target,
    pub state: State,
    pub backend: Box<dyn Backend>,
    pub judge: &'a Judge<'a>,
}

#[derive(Clone)]
pub struct Inspection {
    pub state: State,
    /// Usually one. The one to report comes first; none means free.
    pub locks: Vec<Judged>,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub struct Judged {
    pub lock: Lock,
    pub finding: Finding,
    /// The `unlock` command for this lock.
    pub command: String,
}

impl Judged {
    pub async fn new(lock: Lock, target: &Target, state: &State, judge: &Judge<'_>, machine: &Machine) -> Result<Self> {
        let finding = judge.judge(target, state, &lock, machine).await?;
        Ok(Self { command: judge.unlock_command(target, state, &lock), lock, finding })
    }
}

impl Inspection {
    pub fn verdict(&self) -> Option<Verdict> {
        self.locks.first().map(|judged| judged.finding.verdict())
    }

    /// Puts the lock with this ID first. False if the state is locked, but not by that lock.
    pub fn select(&mut self, id: &str) -> bool {
        self.locks.sort_by_key(|judged| !judged.lock.is_named(id));
        self.locks.first().is_none_or(|judged| judged.lock.is_named(id))
    }
}

impl<'a> Inspector<'a> {
    pub fn open(target: &'a Target, judge: &'a Judge<'a>) -> Result<Self> {
        Ok(Self { state: target.state()?, backend: target.driver.open(&target.config)?, target, judge })
    }

    pub async fn inspect(&self) -> Result<Inspection> {
        self.inspect_again(false).await
    }

    /// `was_locked`: a state that was being created can be gone again once its lock is, and is then simply free.
    pub async fn inspect_again(&self, was_locked: bool) -> Result<Inspection> {
        let reading = self.backend.read().await?;
        let awaits_first_apply = self.target.initialised && self.state.workspace == DEFAULT_WORKSPACE;
        if !reading.exists && reading.locks.is_empty() && !awaits_first_apply && !was_locked {
            return Err(self.no_such_state().await);
        }
        let mut locks = Vec::new();
        if !reading.locks.is_empty() {
            let machine = Judge::look(reading.locks.iter());
            for lock in reading.locks {
                locks.push(Judged::new(lock, self.target, &self.state, self.judge, &machine).await?);
            }
        } else if let Some(error) = reading.partial {
            return Err(error);
        }
        locks.sort_by_key(|judged| std::cmp::Reverse(judged.finding.verdict()));
        let warnings = [self.target.warnings.clone(), reading.warnings].concat();
        Ok(Inspection { state: self.state.clone(), locks, warnings })
    }

    /// Inspects until `done` or the time is up, and gives the last inspection.
    pub async fn watch(
        &self,
        wait: Option<Duration>,
        mut done: impl FnMut(&mut Inspection) -> bool,
    ) -> Result<Inspection> {
        let started = Instant::now();
        let mut pause = Duration::from_millis(250);
        let mut inspection = self.inspect().await?;
        loop {
            let left = wait.unwrap_or_default().saturating_sub(started.elapsed());
            if done(&mut inspection) || left.is_zero() {
                return Ok(inspection);
            }
            let holder =
                if inspection.verdict() == Some(Verdict::Running) { "is running" } else { "has left it locked" };
            let left_roughly = humantime::format_duration(Duration::from_secs(left.as_secs().saturating_add(1)));
            self.judge.ui.progress(&format!("The holder {holder}. Waiting up to {left_roughly} more"));
            tokio::time::sleep(pause.min(left)).await;
            pause = (pause * 2).min(Duration::from_secs(5));
            inspection = self.inspect_again(true).await?;
        }
    }

    /// Says so if `--lock-id` named something that is not the lock.
    pub fn remark_on_id(&self, id: Option<&str>, inspection: &mut Inspection) {
        let Some(id) = id.filter(|id| !inspection.locks.iter().any(|judged| judged.lock.is_named(id))) else { return };
        let different = || format!("Lock {id} is not held. The state is locked by a different one.");
        inspection
            .warnings
            .extend(self.target.driver.remark_on_id(id).or((!inspection.locks.is_empty()).then(different)));
    }

    /// Says which other workspaces are locked, since a free one is often just the wrong one.
    pub async fn mention_siblings(&self, inspection: &mut Inspection) {
        if !inspection.locks.is_empty() {
            return;
        }
        let entries = self.neighbours(Extent::Workspaces).await;
        let locked = entries.iter().filter(|entry| !entry.locks.is_empty() && entry.state.key != self.state.key);
        inspection.warnings.extend(locked.take(5).map(|Entry { state, .. }| {
            format!("Workspace {} is locked. See: {}", state.workspace, self.target.inspect_command(state))
        }));
    }

    /// Only ever for advice, so a store that is vast or may not be listed gives nothing.
    async fn neighbours(&self, extent: Extent) -> Vec<Entry> {
        let selection = [Selection { config: self.target.config.clone(), extent }];
        let listing = tokio::time::timeout(self.target.config.timeout, self.backend.list(&selection)).await;
        listing.ok().and_then(Result::ok).map(|listing| listing.entries).unwrap_or_default()
    }

    async fn no_such_state(&self) -> Error {
        let State { address, workspace, .. } = &self.state;
        let error =
            Error::new(ErrorKind::NoSuchState, format!("there is no state at {address}, workspace {workspace}"));
        let workspaces: Vec<_> =
            self.neighbours(Extent::Workspaces).await.into_iter().map(|e| e.state.workspace).collect();
        if !workspaces.is_empty() {
            return error.hint(format!("Nearest workspaces: {}. Choose one with -w.", nearest(workspaces, workspace)));
        }
        let addresses: Vec<_> = self.neighbours(Extent::Store).await.into_iter().map(|e| e.state.address).collect();
        let error = if addresses.is_empty() {
            error
        } else {
            error.hint(format!("Nearest states: {}", nearest(addresses, address)))
        };
        error.hint("Check the target, the workspace and any -c settings. A state that was never created has no lock.")
    }
}
