use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Lock, Release};

/// Ordered from the least to the greatest reason to leave a lock alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Everything that could have taken the lock is shown to be over.
    Finished,
    /// Neither of the others can be shown.
    Unknown,
    /// Something alive is tied to the lock, or is its only explanation.
    Running,
}

/// A person's word that an unknown holder is finished.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attestation {
    /// The lock that the person spoke of.
    pub lock_id: String,
    pub reason: String,
    pub break_lease: bool,
}

/// The tflatch process that releases a lock.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Actor {
    /// `user@hostname`, as in a lock record.
    pub who: String,
    pub pid: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    Running,
    Unknown,
    NeedsBreak,
}

/// Permission to release one lock, exactly as it was read. [`Self::grant`] is the only way to get one.
#[derive(Debug)]
pub struct Clearance {
    lock: Lock,
    actor: Actor,
}

impl Clearance {
    pub fn grant(
        lock: &Lock,
        verdict: Verdict,
        attestation: Option<&Attestation>,
        actor: &Actor,
    ) -> Result<Self, Refusal> {
        // Not `is_named`: a word on the first holder says nothing of a tflatch that has since taken the lock over.
        let attestation = attestation.filter(|attestation| lock.id.eq_ignore_ascii_case(&attestation.lock_id));
        match (verdict, attestation) {
            (Verdict::Running, _) => Err(Refusal::Running),
            (Verdict::Unknown, None) => Err(Refusal::Unknown),
            _ if lock.release == Release::Break && !attestation.is_some_and(|a| a.break_lease) => {
                Err(Refusal::NeedsBreak)
            }
            _ => Ok(Self { lock: lock.clone(), actor: actor.clone() }),
        }
    }

    pub fn lock(&self) -> &Lock {
        &self.lock
    }

    pub fn actor(&self) -> &Actor {
        &self.actor
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Holding, Suspects};

    fn grant(release: Release, verdict: Verdict, attested: Option<(&str, bool)>) -> Result<(), Refusal> {
        let lock = Lock {
            id: "this".into(),
            holding: Holding::Anonymous,
            suspects: Suspects::States(Vec::new()),
            last_write: None,
            release,
            handle: Vec::new(),
            notes: Vec::new(),
        };
        let attestation =
            attested.map(|(id, break_lease)| Attestation { lock_id: id.into(), reason: "seen".into(), break_lease });
        Clearance::grant(&lock, verdict, attestation.as_ref(), &Actor { who: "a@b".into(), pid: 1 }).map(drop)
    }

    #[test]
    fn nothing_clears_a_running_holder() {
        for release in [Release::Exact, Release::Break] {
            for attested in [None, Some(("this", false)), Some(("this", true))] {
                assert_eq!(grant(release, Verdict::Running, attested), Err(Refusal::Running));
            }
        }
    }

    #[test]
    fn an_unknown_holder_needs_an_attestation_for_that_lock() {
        assert_eq!(grant(Release::Exact, Verdict::Unknown, None), Err(Refusal::Unknown));
        assert_eq!(grant(Release::Exact, Verdict::Unknown, Some(("other", true))), Err(Refusal::Unknown));
        assert_eq!(grant(Release::Exact, Verdict::Unknown, Some(("this", false))), Ok(()));
    }

    #[test]
    fn a_break_needs_its_own_consent() {
        assert_eq!(grant(Release::Exact, Verdict::Finished, None), Ok(()));
        assert_eq!(grant(Release::Break, Verdict::Finished, None), Err(Refusal::NeedsBreak));
        assert_eq!(grant(Release::Break, Verdict::Unknown, Some(("this", false))), Err(Refusal::NeedsBreak));
        assert_eq!(grant(Release::Break, Verdict::Unknown, Some(("this", true))), Ok(()));
    }
}
