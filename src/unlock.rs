//! Judge, confirm, record, release, verify.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tflatch_core::{Attestation, Clearance, Error, Lock, Reading, Refusal, Released, Result};

use crate::audit::{Attempt, Ending, Log};
use crate::holder::Judge;
use crate::holder::finding::Stance;
use crate::holder::machine::actor;
use crate::inspect::{Inspection, Inspector, Judged};

pub struct Request {
    pub lock_id: Option<String>,
    pub attestation: Option<Attestation>,
    pub wait: Option<Duration>,
    pub dry_run: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// There was no lock, or it went away by itself. Nothing was changed.
    AlreadyFree,
    /// The lock was released, and a second read found it gone.
    Cleared,
    /// The lock was released, and another run has since taken a new one.
    Retaken,
    /// The holder is not shown to be finished.
    Refused,
    /// Nobody confirmed.
    Declined,
    /// The state is locked, but not by the lock that was named or inspected. Nothing was changed.
    Changed,
    /// The release was sent, and the same lock is still there.
    NotCleared,
    /// The lock would have been released.
    DryRun,
}

pub struct Unlocked {
    pub outcome: Outcome,
    /// What was judged, before any release.
    pub inspection: Inspection,
    /// Whether the state was locked at the last read. `None` if that found no lock, but could not look everywhere.
    pub still_locked: Option<bool>,
}

pub async fn unlock(
    inspector: &Inspector<'_>,
    request: &Request,
    log: &Log,
    confirm: impl FnOnce(&Inspection) -> bool,
) -> Result<Unlocked> {
    let mut inspection =
        inspector.watch(request.wait, |seen| request.objection(seen) != Some(Outcome::Refused)).await?;
    let stop = match request.objection(&mut inspection) {
        None if request.dry_run => Some(Outcome::DryRun),
        None if !confirm(&inspection) => Some(Outcome::Declined),
        objection => objection,
    };
    if let Some(outcome) = stop {
        return Ok(Unlocked { outcome, still_locked: Some(!inspection.locks.is_empty()), inspection });
    }

    let known: Vec<_> = inspection.locks.iter().map(|judged| judged.lock.first_id().to_owned()).collect();
    let mut run = Run { inspector, request, log, known, warnings: Vec::new(), still_locked: Some(true) };
    let mut outcome = Outcome::AlreadyFree;
    let chosen = request.chosen(&inspection);
    let mut released = Vec::new();
    for judged in inspection.locks.iter_mut().take(chosen) {
        match run.release(judged).await.map_err(|error| released.iter().fold(error, Error::hint))? {
            Outcome::AlreadyFree => {}
            // A newer lock does not excuse leaving the state's other dead one.
            gone @ (Outcome::Cleared | Outcome::Retaken) => {
                outcome = gone;
                released.push(format!("The state's other lock, {}, was released first.", judged.lock.id));
            }
            stopped => {
                outcome = stopped;
                run.warnings.extend(released);
                break;
            }
        }
    }
    inspection.locks.sort_by_key(|judged| outcome == Outcome::Refused && request.clearance(judged).is_ok());
    inspection.warnings.extend(run.warnings);
    Ok(Unlocked { outcome, inspection, still_locked: run.still_locked })
}

impl Request {
    /// Why there is nothing to release. Puts the lock that was named first.
    fn objection(&self, inspection: &mut Inspection) -> Option<Outcome> {
        if inspection.locks.is_empty() {
            return Some(Outcome::AlreadyFree);
        }
        if self.lock_id.as_deref().is_some_and(|id| !inspection.select(id)) {
            return Some(Outcome::Changed);
        }
        let mut chosen = inspection.locks.iter().take(self.chosen(inspection));
        chosen.any(|judged| self.clearance(judged).is_err()).then_some(Outcome::Refused)
    }

    /// How many of the locks to release: the one that was named, or else all or none.
    fn chosen(&self, inspection: &Inspection) -> usize {
        if self.lock_id.is_some() { 1 } else { inspection.locks.len() }
    }

    fn clearance(&self, judged: &Judged) -> Result<Clearance, Refusal> {
        Clearance::grant(&judged.lock, judged.finding.verdict(), self.attestation.as_ref(), &actor())
    }
}

struct Run<'a> {
    inspector: &'a Inspector<'a>,
    request: &'a Request,
    log: &'a Log,
    /// The IDs of the locks that were inspected. Any other is a newer one.
    known: Vec<String>,
    warnings: Vec<String>,
    still_locked: Option<bool>,
}

impl Run<'_> {
    async fn release(&mut self, judged: &mut Judged) -> Result<Outcome> {
        let Inspector { target, state, backend, judge } = self.inspector;

        // The prompt may have been open for hours, and a pooled session can gain a new client under the same ID.
        let locks = self.read().await?;
        let Some(current) = locks.iter().find(|lock| lock.is_unchanged(&judged.lock)) else {
            return Ok(self.untouched(&judged.lock, &locks));
        };
        let now = judge.judge_locally(target, state, current, &Judge::look([current].into_iter()));
        if now.stance >= Stance::Doubt {
            judged.finding = now;
        }
        let Ok(clearance) = self.request.clearance(judged) else { return Ok(Outcome::Refused) };

        let attempt = Attempt::new(state, judged, self.request.attestation.as_ref(), clearance.actor());
        self.log.append(&attempt).map_err(|error| error.hint("This lock was not released."))?;

        let released = backend.release(clearance).await;

        let (ending, result) = match self.read().await {
            Ok(locks) => match self.verify(&judged.lock, released, &locks) {
                Ok(outcome) => (Ending::Outcome(outcome), Ok(outcome)),
                Err(error) => (Ending::FAILED, Err(error)),
            },
            Err(error) => (Ending::UNVERIFIED, Err(unverified(error))),
        };
        if let Err(error) = self.log.append(&attempt.ended(ending, result.as_ref().err())) {
            self.warnings.push(format!("The outcome was not recorded: {error}."));
        }
        result
    }

    async fn read(&mut self) -> Result<Vec<Lock>> {
        let Reading { locks, partial, .. } = self.inspector.backend.read().await?;
        self.still_locked = Some(!locks.is_empty()).filter(|locked| *locked || partial.is_none());
        Ok(locks)
    }

    /// The second read decides, not the answer to the release.
    fn verify(&mut self, lock: &Lock, released: Result<Released>, locks: &[Lock]) -> Result<Outcome> {
        let remains = locks.iter().any(|other| other.first_id() == lock.first_id());
        match released {
            Ok(Released::Changed) => return Ok(self.untouched(lock, locks)),
            Ok(Released::Sent { warnings }) => self.warnings.extend(warnings),
            Err(error) if remains => return Err(error.hint("The lock is still there. It is safe to run this again.")),
            Err(error) => self.warnings.push(format!("The release reported a failure, but the lock is gone: {error}.")),
        }
        Ok(match (remains, self.has_newer(locks)) {
            (true, _) => Outcome::NotCleared,
            (false, true) => Outcome::Retaken,
            (false, false) => Outcome::Cleared,
        })
    }

    /// The outcome when `lock` turned out not to be as it was read.
    fn untouched(&mut self, lock: &Lock, locks: &[Lock]) -> Outcome {
        if locks.iter().any(|other| other.first_id() == lock.first_id()) {
            self.warnings.push(
                "The lock or its state was written to after it was judged, so something is at work on it.".into(),
            );
            return Outcome::Changed;
        }
        if self.has_newer(locks) { Outcome::Changed } else { Outcome::AlreadyFree }
    }

    fn has_newer(&self, locks: &[Lock]) -> bool {
        locks.iter().any(|lock| self.known.iter().all(|id| id != lock.first_id()))
    }
}

fn unverified(error: Error) -> Error {
    Error {
        message: format!("the release was tried, but the lock could not be read again: {}", error.message),
        ..error
    }
    .hint("It may or may not be gone. It is safe to run this again, or `tflatch verify`.")
}
