//! Fetches the facts about a lock's holder. It remembers them for the next lock and the next look, and asks
//! again only for what can still change.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use tflatch_core::Error;

use super::history::History;
use super::log::Log;
use super::model::{Api, Failure, Home, Job, Run, file_name};
use super::scope::{Repo, Scope};
use super::search::{Facts, Search};
use super::sighting::{Fate, GRACE_IF_LOST, Logged, OwnJob, Sighting};
use super::trace::{Stamp, shift};

/// A run can be re-run for 30 days and then go on for 35, and keeps its place in the list.
const LONGEST_RUN: SignedDuration = SignedDuration::from_hours(65 * 24);
const LONGEST_HOSTED_JOB: SignedDuration = SignedDuration::from_hours(6);
const FASTEST_POLL: SignedDuration = SignedDuration::from_secs(10);
/// A log that is missing this soon after its job may yet arrive.
const LOG_DELAY: SignedDuration = SignedDuration::from_mins(2);

/// What stops a search.
enum Stop {
    Gap(Failure),
    Misspelt(Error),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Gap(failure)
    }
}

struct Dated<T> {
    value: T,
    read_at: Timestamp,
}

pub struct Gatherer<A> {
    pub api: A,
    histories: HashMap<Repo, History>,
    workflows: HashMap<Repo, Vec<String>>,
    /// By run.
    jobs: HashMap<u64, Dated<Vec<Job>>>,
    /// By job.
    logs: HashMap<u64, Dated<Option<Log>>>,
    stamped: HashMap<Stamp, Dated<Sighting>>,
    /// The runs that are being polled, which share the allowance.
    watched: HashSet<u64>,
}

impl<A: Api> Gatherer<A> {
    pub fn new(api: A) -> Self {
        let (histories, workflows, jobs, logs, stamped, watched) = Default::default();
        Self { api, histories, workflows, jobs, logs, stamped, watched }
    }

    /// The one job that a stamp names. `idle` is our own job, if no Terraform runs on this machine.
    pub async fn stamped(&mut self, stamp: Stamp, idle: Option<&OwnJob>) -> Result<Sighting, Failure> {
        let known = self.stamped.get(&stamp);
        let mut seen = match known {
            Some(known) if !(known.value.can_change(self.api.now()) && self.is_due(known.read_at)) => {
                known.value.clone()
            }
            _ => {
                let run = known.and_then(|known| known.value.run.clone());
                let job = self.api.stamped_job(stamp).await?;
                let run = match run {
                    Some(run) => Some(run),
                    // The run only adds to the description.
                    None => self.api.stamped_run(stamp, job.run_id).await.ok(),
                };
                let seen = Sighting { job, run, log: Logged::Unread, idle_here: false };
                self.stamped.insert(stamp, Dated { value: seen.clone(), read_at: self.api.now() });
                seen
            }
        };
        seen.idle_here = idle.is_some_and(|own| own.is(&seen.job));
        Ok(seen)
    }

    /// With no steps, only its log shows that a stamped job's runner saw it out, which makes it dead sooner.
    pub async fn add_stamped_log(&mut self, stamp: Stamp, seen: &mut Sighting) -> Result<(), Failure> {
        let is_dying = matches!(seen.fate(self.api.now(), true), Fate::Dying(_));
        if is_dying && seen.job.steps().is_empty() && !seen.ended_in_contact() {
            seen.log = self.log(Home::Numbered(stamp.repository), &seen.job).await?.map_or(Logged::Gone, Logged::Read);
        }
        Ok(())
    }

    /// Every job in scope that may have taken the lock. Only a misspelt scope is an error.
    pub async fn search(&mut self, search: &Search<'_>, progress: &dyn Fn(&str)) -> Result<Facts, Error> {
        let now = self.api.now();
        let mut facts =
            Facts { sightings: Vec::new(), gap: None, oldest_read: Timestamp::MAX, ended_early: false, now };
        let result = self.search_into(&mut facts, search, progress).await;
        facts.now = self.api.now();
        match result {
            Ok(()) => {}
            Err(Stop::Gap(failure)) => facts.gap = Some(failure),
            Err(Stop::Misspelt(error)) => return Err(error),
        }
        Ok(facts)
    }

    async fn search_into(
        &mut self,
        facts: &mut Facts,
        search: &Search<'_>,
        progress: &dyn Fn(&str),
    ) -> Result<(), Stop> {
        for repo in &search.scope.repos {
            let mut history = self.histories.remove(repo).unwrap_or_default();
            if history.read_at.is_some_and(|read_at| search.outdates(read_at, self.api.now())) {
                history = History::default();
            }
            let result = self.search_repo(facts, search, repo, &mut history, progress).await;
            self.histories.insert(repo.clone(), history);
            result?;
        }
        self.check_workflows(search.scope).await
    }

    async fn search_repo(
        &mut self,
        facts: &mut Facts,
        search: &Search<'_>,
        repo: &Repo,
        history: &mut History,
        progress: &dyn Fn(&str),
    ) -> Result<(), Stop> {
        let mut examined = 0;
        loop {
            for run in history.runs.iter().skip(examined) {
                if search.scope.covers(run) && may_overlap(run, search, self.api.now()) {
                    progress(&format!("Reading the jobs of {repo} run {}", run.id));
                    self.examine(facts, search, repo, run).await?;
                }
            }
            examined = history.runs.len();
            facts.now = self.api.now();
            if history.reaches(shift(search.trace.taken, -LONGEST_RUN)) {
                facts.oldest_read = facts.oldest_read.min(history.read_at.unwrap_or(Timestamp::MIN));
                return Ok(());
            }
            if history.reaches(shift(search.trace.taken, -LONGEST_HOSTED_JOB)) && search.finds_it_running(facts) {
                facts.ended_early = true;
                return Ok(());
            }
            progress(&format!("Reading the runs of {repo} ({examined} so far)"));
            match history.extend(&mut self.api, repo).await {
                Err(failure) if failure.absent && history.read_at.is_none() => {
                    let mut error =
                        Error::config(format!("GitHub has no repository {repo}, or the token cannot see it"))
                            .hint(search.scope.correction("--github-repo"));
                    error.hints.extend(failure.remedy);
                    return Err(Stop::Misspelt(error));
                }
                result => result?,
            }
        }
    }

    async fn examine(&mut self, facts: &mut Facts, search: &Search<'_>, repo: &Repo, run: &Run) -> Result<(), Failure> {
        let now = self.api.now();
        let is_current = |known: &&Dated<Vec<Job>>| {
            let open = |seen: &Sighting| seen.can_change(now) && search.suspects(seen, now);
            let can_change = sightings(&known.value, run, search.idle).iter().any(open);
            !(search.outdates(known.read_at, now) || (can_change && self.is_due(known.read_at)))
        };
        let (jobs, read_at) = match self.jobs.get(&run.id).filter(is_current) {
            Some(known) => (known.value.clone(), known.read_at),
            None => (self.api.jobs(repo, run.id).await?, self.api.now()),
        };
        let mut seen = sightings(&jobs, run, search.idle);
        self.jobs.insert(run.id, Dated { value: jobs, read_at });
        facts.oldest_read = facts.oldest_read.min(read_at);

        seen.retain(|seen| search.suspects(seen, now));
        if seen.iter().any(|seen| seen.can_change(now)) {
            self.watched.insert(run.id);
        } else {
            self.watched.remove(&run.id);
        }
        for mut seen in seen {
            if seen.needs_log(search.scope.throwaway_runners) {
                seen.log = self.log(Home::Named(repo), &seen.job).await?.map_or(Logged::Gone, Logged::Read);
            }
            facts.sightings.push(seen);
        }
        Ok(())
    }

    async fn log(&mut self, home: Home<'_>, job: &Job) -> Result<Option<Log>, Failure> {
        if let Some(known) = self.logs.get(&job.id) {
            let may_arrive =
                known.value.is_none() && job.end().is_some_and(|end| known.read_at < shift(end, LOG_DELAY));
            if !(may_arrive && self.is_due(known.read_at)) {
                return Ok(known.value.clone());
            }
        }
        let log = self.api.log(home, job.id).await?;
        self.logs.insert(job.id, Dated { value: log.clone(), read_at: self.api.now() });
        Ok(log)
    }

    fn is_due(&self, read_at: Timestamp) -> bool {
        let sharing = i32::try_from(self.watched.len().max(1)).unwrap_or(i32::MAX);
        self.api.now() >= shift(read_at, self.api.spacing().saturating_mul(sharing).max(FASTEST_POLL))
    }

    /// A workflow that no repository has, or a repository with none of the workflows, would hide a live holder.
    async fn check_workflows(&mut self, scope: &Scope) -> Result<(), Stop> {
        let ran = self.files(scope);
        if mismatch(scope, &ran).is_none() {
            return Ok(());
        }
        for repo in &scope.repos {
            if !self.workflows.contains_key(repo) {
                self.workflows.insert(repo.clone(), self.api.workflows(repo).await?);
            }
        }
        mismatch(scope, &self.files(scope)).map_or(Ok(()), |error| Err(Stop::Misspelt(error)))
    }

    /// The workflow files that each repository is known to have.
    fn files<'a>(&'a self, scope: &'a Scope) -> Vec<(&'a Repo, HashSet<&'a str>)> {
        let files = |repo| {
            let ran = self.histories.get(repo).into_iter().flat_map(|history| &history.runs).flat_map(Run::files);
            ran.chain(self.workflows.get(repo).into_iter().flatten().map(|path| file_name(path))).collect()
        };
        scope.repos.iter().map(|repo| (repo, files(repo))).collect()
    }
}

fn mismatch(scope: &Scope, repos: &[(&Repo, HashSet<&str>)]) -> Option<Error> {
    let known = || repos.iter().flat_map(|(_, files)| files);
    if let Some(named) = scope.workflows.iter().find(|named| !known().any(|file| named.is(file))) {
        let places = repos.iter().map(|(repo, _)| repo.to_string()).collect::<Vec<_>>().join(" or ");
        let mut error = Error::config(format!("there is no workflow {named} in {places}"));
        let nearest = known().min_by_key(|file| (strsim::damerau_levenshtein(file, &named.to_string()), **file));
        error.hints.extend(nearest.map(|file| format!("The nearest name is {file}.")));
        return Some(error.hint(scope.correction("--github-workflow")));
    }
    let has_one = |files: &HashSet<&str>| files.iter().any(|file| scope.workflows.iter().any(|named| named.is(file)));
    let (repo, _) = repos.iter().find(|(_, files)| !scope.workflows.is_empty() && !has_one(files))?;
    Some(
        Error::config(format!("{repo} has none of the declared workflows")).hint(scope.correction("--github-workflow")),
    )
}

/// Whether a run's jobs are worth a call.
fn may_overlap(run: &Run, search: &Search<'_>, now: Timestamp) -> bool {
    let (taken, slack) = (search.trace.taken, search.machine.slack());
    let all_went_well = run.conclusion.as_deref() == Some("success") && run.run_attempt == Some(1);
    let may_linger = !all_went_well && run.updated_at >= shift(now, -GRACE_IF_LOST);
    let late_enough =
        run.status.as_deref() != Some("completed") || run.updated_at >= shift(taken, -slack) || may_linger;
    run.created_at <= shift(taken, slack) && late_enough
}

fn sightings(jobs: &[Job], run: &Run, idle: Option<&OwnJob>) -> Vec<Sighting> {
    // If two jobs answer to our description, we do not know which is ours.
    let idle = idle.filter(|own| jobs.iter().filter(|job| own.is(job)).count() == 1);
    let mut jobs: Vec<_> = jobs.iter().collect();
    jobs.sort_by_key(|job| (job.run_attempt, job.id));
    // A partial re-run copies the jobs that it does not repeat, with their times but not always their runners.
    let mut attempts = HashMap::new();
    jobs.retain(|job| {
        let first = attempts.entry((&job.name, job.started_at, job.end())).or_insert(job.run_attempt);
        job.end().is_none() || *first == job.run_attempt
    });
    let sighting = |job: &Job| Sighting {
        job: job.clone(),
        run: Some(run.clone()),
        log: Logged::Unread,
        idle_here: idle.is_some_and(|own| own.is(job)),
    };
    jobs.into_iter().map(sighting).collect()
}
