//! What a lock says of the job that took it.

use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use tflatch_core::{Holding, Lock, Who};

use crate::holder::hosts;

/// How far a holder's clock may be from GitHub's.
pub const HOSTED_LINUX_SLACK: SignedDuration = SignedDuration::from_secs(60);
pub const OTHER_SLACK: SignedDuration = SignedDuration::from_secs(300);

#[derive(Debug, Clone)]
pub struct Trace {
    pub clue: Clue,
    /// The holder's first attempt at the lock, or the start of its session.
    pub taken: Timestamp,
    pub last_write: Option<Timestamp>,
    /// The holder is a database session, dated by the server's clock.
    pub session: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Clue {
    Stamp(Stamp),
    Machine(Machine),
}

/// `gha-<repository id>-<job id>`, as a host name or an `application_name`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub repository: u64,
    pub job: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Machine {
    pub user: String,
    pub host: String,
    /// The system, if the names are those of a GitHub-hosted machine.
    pub hosted: Option<System>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum System {
    Linux,
    Windows,
}

impl Trace {
    /// `None` for a lock that GitHub cannot explain. `relayed`: the session's client is a relay, not the holder.
    pub fn of(lock: &Lock, relayed: bool) -> Option<Self> {
        let clue = match &lock.holding {
            Holding::Record(_) => Clue::of(lock.who()?)?,
            // A shared session bears the name of whoever used it last.
            Holding::Session(session) if !session.pooled && !relayed => {
                Clue::Stamp(Stamp::parse(session.application_name.as_deref()?)?)
            }
            _ => return None,
        };
        Some(Self { clue, taken: lock.since()?, last_write: lock.last_write, session: lock.session().is_some() })
    }
}

impl Clue {
    pub fn of(who: Who<'_>) -> Option<Self> {
        if let Some(stamp) = Stamp::parse(short(who.host)) {
            return Some(Self::Stamp(stamp));
        }
        // Windows writes `MACHINE\user`.
        let user = who.user.rsplit('\\').next().unwrap_or_default().to_ascii_lowercase();
        let hosted = match user.as_str() {
            _ if who.host.is_empty() => return None,
            _ if !hosts::is_hosted_ci(who.host) => None,
            "runner" => Some(System::Linux),
            "runneradmin" => Some(System::Windows),
            // Azure Pipelines has the same machines, and other users.
            _ => return None,
        };
        Some(Self::Machine(Machine { user, host: who.host.to_owned(), hosted }))
    }
}

impl Stamp {
    fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let (repository, job) = text.strip_prefix("gha-")?.split_once('-')?;
        Some(Self { repository: repository.parse().ok()?, job: job.parse().ok()? })
    }
}

impl Machine {
    pub fn slack(&self) -> SignedDuration {
        if self.hosted == Some(System::Linux) { HOSTED_LINUX_SLACK } else { OTHER_SLACK }
    }

    /// Whether the names alone are reason to search a repository that nobody declared.
    pub fn suggests_a_runner(&self) -> bool {
        self.user.contains("runner") || self.host.to_ascii_lowercase().contains("runner")
    }

    /// The whole name is of GitHub's making. Somebody's own `runnervm01` only begins like one.
    pub fn is_surely_hosted(&self) -> bool {
        static NAME: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(?i-u:runnervm[a-z0-9]{5}|pkrvm[a-z0-9]{10}|fv-az\d+-\d+)$").expect("a valid pattern")
        });
        self.hosted.is_some() && NAME.is_match(&self.host)
    }

    /// Whether a runner would log `name` here. It drops the domain, and on Windows keeps 15 characters.
    pub fn goes_by(&self, name: &str) -> bool {
        let (ours, theirs) = (short(&self.host).to_ascii_lowercase(), short(name).to_ascii_lowercase());
        ours == theirs || (theirs.len() == 15 && ours.starts_with(&theirs))
    }
}

fn short(host: &str) -> &str {
    host.split('.').next().unwrap_or_default()
}

/// A lock can claim any time at all, so arithmetic on one must not overflow.
pub fn shift(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.saturating_add(by).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(who: &str) -> Option<Machine> {
        match Clue::of(Who::parse(who))? {
            Clue::Machine(machine) => Some(machine),
            Clue::Stamp(_) => panic!("{who} is no stamp"),
        }
    }

    #[test]
    fn who_gives_the_kind_of_machine() {
        let hosted = |who| machine(who).map(|machine| machine.hosted);
        assert_eq!(hosted("runner@runnervmab12c"), Some(Some(System::Linux)));
        assert_eq!(hosted(r"fv-az12-345\runneradmin@fv-az12-345"), Some(Some(System::Windows)));
        assert_eq!(hosted("runner@gha-pool-7"), Some(None));
        assert_eq!(hosted("vsts@fv-az12-345"), None);
        assert_eq!(hosted("runner@"), None);
    }

    #[test]
    fn a_stamp_survives_a_domain_and_capitals() {
        let stamp = Some(Clue::Stamp(Stamp { repository: 12, job: 51_725_241_954 }));
        assert_eq!(Clue::of(Who::parse("root@GHA-12-51725241954.internal")), stamp);
    }

    #[test]
    fn a_logged_name_has_no_domain_and_may_be_cut_short() {
        let machine = machine("ci@build-server-0123456.example.com").unwrap();
        assert!(machine.goes_by("build-server-0123456") && machine.goes_by("BUILD-SERVER-01"));
        assert!(!machine.goes_by("build-server-0") && !machine.goes_by("build-server-0123457"));
    }
}
