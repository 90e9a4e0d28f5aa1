//! The verdict by elimination: a pure function of the jobs that were found.

use jiff::Timestamp;

use super::describe::{self, Commands, about};
use super::model::{Failure, file_name};
use super::scope::Scope;
use super::sighting::{Fate, Logged, OwnJob, Sighting};
use super::trace::{Machine, Trace, shift};
use super::verdict::{self, unreadable};
use crate::holder::finding::{Finding, Stance};
use crate::words;

/// The question: which job in `scope` took this lock on `machine`?
pub struct Search<'a> {
    pub trace: &'a Trace,
    pub machine: &'a Machine,
    pub scope: &'a Scope,
    /// Our own job, if no Terraform runs on this machine.
    pub idle: Option<&'a OwnJob>,
    pub commands: Commands<'a>,
}

pub struct Facts {
    pub sightings: Vec<Sighting>,
    pub gap: Option<Failure>,
    /// When the oldest of the lists was read. No job that GitHub had listed by then is missing, unless `ended_early`.
    pub oldest_read: Timestamp,
    pub ended_early: bool,
    /// By GitHub's clock.
    pub now: Timestamp,
}

/// The jobs that can have taken the lock.
struct Lineup<'a> {
    all: Vec<&'a Sighting>,
    alive: Vec<&'a Sighting>,
    /// Those that explain a lock left behind, the last to end first.
    witnesses: Vec<&'a Sighting>,
}

impl Search<'_> {
    pub fn suspects(&self, seen: &Sighting, now: Timestamp) -> bool {
        seen.could_lock_at(self.trace.taken, self.machine.slack(), now) && seen.could_be_on(self.machine)
    }

    /// From this time on GitHub's lists have the holder, whatever its clock said.
    fn listed_at(&self) -> Timestamp {
        shift(self.trace.taken, self.machine.slack())
    }

    /// Whether a list that was read at `read_at` may lack a holder that one read now would have.
    pub fn outdates(&self, read_at: Timestamp, now: Timestamp) -> bool {
        [self.trace.taken, self.listed_at()].iter().any(|time| read_at < *time && *time <= now)
    }

    pub fn finds_it_running(&self, facts: &Facts) -> bool {
        self.running(&self.lineup(facts)).is_some()
    }

    fn lineup<'a>(&self, facts: &'a Facts) -> Lineup<'a> {
        let all: Vec<_> = facts.sightings.iter().filter(|seen| self.suspects(seen, facts.now)).collect();
        let alive = all.iter().copied().filter(|seen| self.fate(seen, facts) == Fate::Alive).collect();
        let is_witness = |seen: &&Sighting| {
            seen.ran_at(self.trace.taken, self.machine.slack())
                && seen.is_tied_to(self.machine)
                && seen.strands_a_lock(self.trace.taken, !self.scope.workflows.is_empty())
        };
        let mut witnesses: Vec<_> = all.iter().copied().filter(is_witness).collect();
        witnesses.sort_by_key(|seen| std::cmp::Reverse(seen.job.end().unwrap_or(facts.now)));
        Lineup { all, alive, witnesses }
    }

    fn fate(&self, seen: &Sighting, facts: &Facts) -> Fate {
        seen.fate(facts.now, self.scope.throwaway_runners)
    }

    fn running<'a>(&self, lineup: &Lineup<'a>) -> Option<Vec<&'a Sighting>> {
        let tied: Vec<_> = lineup.alive.iter().copied().filter(|seen| seen.is_tied_to(self.machine)).collect();
        (lineup.witnesses.is_empty() && !tied.is_empty()).then_some(tied)
    }

    pub fn judge(&self, facts: &Facts) -> Finding {
        let (lineup, now) = (self.lineup(facts), facts.now);
        if let Some(gap) = &facts.gap {
            let mut finding = unreadable(gap);
            finding.evidence.extend(describe::each(&lineup.alive, describe::still_running));
            return finding;
        }
        if let Some(tied) = self.running(&lineup) {
            return self.held(&tied, now);
        }
        let obstacles: Vec<_> =
            lineup.all.iter().copied().filter(|seen| self.fate(seen, facts) != Fate::Dead).collect();
        if !obstacles.is_empty() {
            return self.obstructed(&lineup, &obstacles, facts);
        }
        if facts.ended_early || facts.oldest_read < self.listed_at() {
            return self.too_new(now);
        }
        let Some(last) = lineup.witnesses.first() else { return self.unexplained(&lineup, now) };
        verdict::contradiction(self.trace, last, now).unwrap_or_else(|| self.finished(&lineup, now))
    }

    /// What a search of a repository that nobody declared comes to: a lead, and how to make it count.
    pub fn judge_undeclared(&self, facts: &Facts) -> Finding {
        let mut finding = self.judge(facts);
        finding.assumptions.clear();
        finding.stance = if finding.kind.is_some() { Stance::Doubt } else { Stance::CannotTell };
        let repos: Vec<_> = self.scope.repos.iter().map(ToString::to_string).collect();
        let repo = repos.join(", ");
        finding.evidence.insert(
            0,
            format!("Nobody has declared that {repo} is what writes this state, so its jobs are only a lead."),
        );
        finding.next_steps.splice(0..0, self.commands.declaring(&repo));
        finding
    }

    fn held(&self, tied: &[&Sighting], now: Timestamp) -> Finding {
        let mut finding = about(Stance::Running, tied, now);
        finding.evidence = describe::each(tied, describe::still_running);
        finding.evidence.push(format!("No job of {} was cut short with Terraform at work then.", self.scope));
        finding.next_steps = describe::cancelling(tied);
        finding
    }

    fn obstructed(&self, lineup: &Lineup<'_>, obstacles: &[&Sighting], facts: &Facts) -> Finding {
        let tied: Vec<_> = obstacles.iter().copied().filter(|seen| seen.is_tied_to(self.machine)).collect();
        let likely = if lineup.witnesses.is_empty() { &tied } else { &lineup.witnesses };
        let stance = if likely.is_empty() { Stance::CannotTell } else { Stance::Doubt };
        let mut finding = about(stance, likely, facts.now);
        finding.evidence = describe::each(&lineup.witnesses, describe::stranding);
        let obstacle =
            |seen: &Sighting| verdict::obstacle(seen, self.fate(seen, facts), Some(&self.machine.host), self.commands);
        finding.evidence.extend(describe::each(obstacles, |seen| obstacle(seen).why));
        finding.add_steps(obstacles.iter().take(describe::MOST_SHOWN).flat_map(|seen| obstacle(seen).steps));
        finding.next_steps.extend(self.narrowing(&lineup.witnesses, obstacles));
        finding
    }

    /// How to put the obstacles out of scope, if they are all in other workflows than the likely holder.
    fn narrowing(&self, witnesses: &[&Sighting], obstacles: &[&Sighting]) -> Option<String> {
        let file = file_name(&witnesses.first()?.run.as_ref()?.path);
        let elsewhere = obstacles.iter().filter_map(|seen| seen.run.as_ref()).all(|run| run.files().all(|f| f != file));
        (elsewhere && self.scope.workflows.is_empty()).then(|| {
            let (file, command) = (words::quote(file), self.commands.here);
            format!("If no other workflow writes this state: {command} --github-workflow {file}")
        })
    }

    fn too_new(&self, now: Timestamp) -> Finding {
        let evidence = if self.trace.taken > shift(now, self.machine.slack()) {
            format!(
                "The lock is dated after GitHub's present time, {}, so its holder's clock is wrong.",
                words::instant(now)
            )
        } else {
            format!("The lock is so new that GitHub may not list its job until {}.", words::instant(self.listed_at()))
        };
        Finding::new(Stance::CannotTell, evidence).next(self.commands.waiting())
    }

    fn unexplained(&self, lineup: &Lineup<'_>, now: Timestamp) -> Finding {
        let (scope, host) = (self.scope, &self.machine.host);
        let place = if self.machine.hosted.is_some() { "a GitHub-hosted machine" } else { host };
        let mut finding = Finding::new(
            Stance::CannotTell,
            match lineup.all.len() {
                0 => format!("No job of {scope} was running on {place} when the lock was taken."),
                _ => format!(
                    "The jobs of {scope} that were running when the lock was taken have ended, but none is known \
                     to have been cut short on {place} with Terraform at work. The holder may be something else."
                ),
            },
        );
        finding.evidence.extend(describe::each(&lineup.all, |seen| describe::no_witness(seen, now)));
        let needs_a_name = |seen: &&Sighting| seen.log == Logged::Gone && seen.mishap().is_some();
        if scope.workflows.is_empty() && lineup.all.iter().any(needs_a_name) {
            finding = finding.next("A job with no log counts only in a workflow that is named with --github-workflow.");
        }
        if self.machine.hosted.is_some() {
            return finding.next("If another repository or workflow writes this state, declare that one too.");
        }
        finding.evidence.push("A job in a container or on hosted macOS can be recognised only by a stamp.".to_owned());
        finding
    }

    fn finished(&self, lineup: &Lineup<'_>, now: Timestamp) -> Finding {
        let scope = self.scope;
        let mut finding = about(Stance::Finished, &lineup.witnesses, now);
        finding.evidence.push(match lineup.all.len() {
            1 => format!("It is the only job of {scope} that can have taken the lock."),
            count => format!("All {count} jobs of {scope} that can have taken the lock are over."),
        });
        finding.evidence.extend(describe::each(&lineup.witnesses, describe::stranding));
        finding.assumptions.push(format!("Assumes that only {scope} writes this state."));
        verdict::add_deaths(&mut finding, &lineup.all);
        finding
    }
}
