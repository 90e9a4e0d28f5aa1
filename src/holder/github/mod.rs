//! Whether a GitHub Actions job holds a lock, and whether that job is over.
//!
//! [`gather`] fetches facts through [`client`]. The rules in [`sighting`], [`search`] and [`verdict`] are pure.

mod client;
mod describe;
mod gather;
mod history;
mod log;
mod model;
mod scope;
mod search;
mod sighting;
#[cfg(test)]
mod simulation;
mod site;
mod trace;
mod verdict;

use std::collections::HashMap;
use std::path::PathBuf;

use tflatch_core::{Env, Result};

use self::client::Client;
use self::describe::Commands;
use self::gather::Gatherer;
use self::model::{Api, Failure};
pub use self::scope::Flags;
use self::scope::{Repo, Scope};
use self::search::Search;
use self::sighting::OwnJob;
use self::site::Site;
use self::trace::{Clue, Trace};
use super::Case;
use super::finding::{Finding, Stance};
use crate::target::Target;

/// Lives for a whole command, so that all its locks and all its looks share what was fetched.
pub struct GitHub {
    env: Env,
    /// Made on first need, which may run `gh`.
    gatherer: Option<Gatherer<Client>>,
    likely_repos: HashMap<PathBuf, Option<Repo>>,
}

pub struct Question<'a> {
    pub case: &'a Case<'a>,
    pub target: &'a Target,
    /// Some Terraform runs on this machine, or one could be running unseen.
    pub terraform_here: bool,
    /// The client of the lock's session is a relay.
    pub relayed: bool,
    pub progress: &'a dyn Fn(&str),
}

impl GitHub {
    pub fn new(env: Env) -> Self {
        Self { env, gatherer: None, likely_repos: HashMap::new() }
    }

    /// What GitHub shows of a lock's holder. Only a mistake in the settings is an error.
    pub async fn ask(&mut self, question: Question<'_>) -> Result<Finding> {
        let Case { lock, command, command_anywhere, .. } = question.case;
        let commands = Commands { here: command, anywhere: command_anywhere };
        let Some(trace) = Trace::of(lock, question.relayed) else { return Ok(Finding::default()) };
        let mut scope = Scope::load(question.target.github_flags(), question.target.dir())?;
        let declared = !scope.repos.is_empty();
        if let (Clue::Machine(machine), false) = (&trace.clue, declared) {
            if !machine.suggests_a_runner() {
                return Ok(Finding::default());
            }
            let Some(repo) = self.likely_repo(question.target).await? else { return Ok(nowhere_to_look(commands)) };
            scope.repos.push(repo);
        }
        // A record by tflatch itself has a holder that is no Terraform.
        let by_terraform = lock.record().is_none_or(|record| record.releaser().is_none());
        let idle = OwnJob::of(&self.env).filter(|_| by_terraform && !question.terraform_here);

        let gatherer = match &mut self.gatherer {
            Some(gatherer) => gatherer,
            none => {
                let (site, config) = (Site::new(&self.env)?, &question.target.config);
                let token = site.token(&self.env, config.timeout).await;
                match Client::new(site, token, config) {
                    Ok(client) => none.insert(Gatherer::new(client)),
                    Err(failure) => return Ok(verdict::unreadable(&failure)),
                }
            }
        };
        judge(gatherer, &trace, &scope, declared, idle.as_ref(), commands, question.progress).await
    }

    async fn likely_repo(&mut self, target: &Target) -> Result<Option<Repo>> {
        let (dir, timeout) = (target.dir(), target.config.timeout);
        if !self.likely_repos.contains_key(dir) {
            let repo = Site::new(&self.env)?.likely_repo(&self.env, dir, timeout).await;
            self.likely_repos.insert(dir.to_owned(), repo);
        }
        Ok(self.likely_repos.get(dir).cloned().flatten())
    }
}

async fn judge(
    gatherer: &mut Gatherer<impl Api>,
    trace: &Trace,
    scope: &Scope,
    declared: bool,
    idle: Option<&OwnJob>,
    commands: Commands<'_>,
    progress: &dyn Fn(&str),
) -> Result<Finding> {
    let machine = match &trace.clue {
        Clue::Machine(machine) => machine,
        Clue::Stamp(stamp) => {
            progress("Reading the job that stamped the lock");
            let mut seen = match gatherer.stamped(*stamp, idle).await {
                Ok(seen) => seen,
                Err(failure) => return Ok(verdict::unreadable(&failure)),
            };
            let gap = gatherer.add_stamped_log(*stamp, &mut seen).await.err();
            let finding = verdict::by_stamp(trace, &seen, scope.throwaway_runners, commands, gatherer.api.now());
            return Ok(gap.iter().map(verdict::unreadable).fold(finding, Finding::beside));
        }
    };
    let search = Search { trace, machine, scope, idle, commands };
    match gatherer.search(&search, progress).await {
        Ok(facts) if declared => Ok(search.judge(&facts)),
        Ok(facts) => Ok(search.judge_undeclared(&facts)),
        // A repository that we guessed at is nobody's mistake.
        Err(error) if !declared && scope.workflows.is_empty() => {
            Ok(nowhere_to_look(commands).and(verdict::unreadable(&Failure::new(error.message))))
        }
        Err(error) => Err(error),
    }
}

fn nowhere_to_look(commands: Commands<'_>) -> Finding {
    let why = "The lock looks like a GitHub Actions job's, but no repository is declared.";
    Finding { next_steps: commands.declaring("OWNER/NAME").into(), ..Finding::new(Stance::CannotTell, why) }
}
