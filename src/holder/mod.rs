//! Who holds a lock, and are they finished? `machine` gathers facts; `process` and `session` judge them.
//! What they leave open goes to `github`.

pub mod finding;
pub mod github;
pub mod hosts;
pub mod machine;
mod process;
mod session;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use tflatch_core::{Client, Env, Holding, Lock, Result, State};
use tokio::sync::Mutex;

use self::finding::{Finding, Stance};
use self::github::{GitHub, Question};
use self::machine::{Connections, Machine, Role};
use crate::target::{self, Target};
use crate::ui::Ui;
use crate::words::quote;

/// A lock to judge.
pub struct Case<'a> {
    pub lock: &'a Lock,
    pub state: &'a State,
    /// The `unlock` command for this lock, for use here and on another machine.
    pub command: String,
    pub command_anywhere: String,
    pub now: Timestamp,
}

/// Lives for a whole command, so that what it learns of one lock serves for the next.
pub struct Judge<'a> {
    pub ui: &'a Ui,
    github: Mutex<GitHub>,
}

impl<'a> Judge<'a> {
    pub fn new(env: &Env, ui: &'a Ui) -> Self {
        Self { ui, github: Mutex::new(GitHub::new(env.clone())) }
    }

    /// The locks must have been read already: a holder is sure to be seen only if it is older than the look.
    pub fn look<'l>(locks: impl Iterator<Item = &'l Lock>) -> Machine {
        let mut connections = Connections::default();
        for session in locks.filter_map(Lock::session) {
            if let Client::Tcp(client) = session.client {
                connections.clients.push(client);
                connections.servers.extend(session.server.filter(|server| !connections.servers.contains(server)));
            }
        }
        // One session can hold many locks.
        connections.clients.sort_unstable();
        connections.clients.dedup();
        Machine::look(&connections)
    }

    pub async fn judge(&self, target: &Target, state: &State, lock: &Lock, machine: &Machine) -> Result<Finding> {
        let case = self.case(target, state, lock);
        let local = local_rules(&case, machine);
        if matches!(local.stance, Stance::Finished | Stance::Running) {
            return Ok(local);
        }
        let question = Question {
            case: &case,
            target,
            terraform_here: machine
                .processes
                .iter()
                .any(|process| matches!(process.role, Role::Terraform(_) | Role::Provider))
                || process::blind_spot(lock.since(), machine).is_some(),
            relayed: lock.session().is_some_and(|session| session::is_relayed(session, machine)),
            progress: &|message| self.ui.progress(message),
        };
        let finding = local.clone().and(self.github.lock().await.ask(question).await?);
        // On the holder's own machine, what keeps us from seeing it is also the way to settle it.
        let is_here = lock.who().is_some_and(|who| machine.is_named(who.host) && !hosts::is_hosted_ci(who.host));
        Ok(if is_here { finding.beside(local) } else { finding })
    }

    pub fn judge_locally(&self, target: &Target, state: &State, lock: &Lock, machine: &Machine) -> Finding {
        local_rules(&self.case(target, state, lock), machine)
    }

    fn case<'c>(&self, target: &Target, state: &'c State, lock: &'c Lock) -> Case<'c> {
        Case {
            lock,
            state,
            command: self.unlock_command(target, state, lock),
            command_anywhere: unlock_line(target::portable_arguments(state), lock),
            now: Timestamp::now(),
        }
    }

    /// The command that would reach the same verdict on this lock, ready to paste.
    pub fn unlock_command(&self, target: &Target, state: &State, lock: &Lock) -> String {
        unlock_line(target.arguments(state), lock)
    }
}

fn local_rules(case: &Case<'_>, machine: &Machine) -> Finding {
    match &case.lock.holding {
        Holding::Record(_) | Holding::Anonymous => process::judge(case, machine),
        Holding::Session(session) => session::judge(case, session, machine),
        Holding::Kernel { pid, .. } => process::judge_kernel(case, *pid, machine),
    }
}

fn unlock_line(mut arguments: Vec<String>, lock: &Lock) -> String {
    arguments.push(format!("--lock-id {}", quote(&lock.id)));
    format!("tflatch unlock {}", arguments.join(" "))
}
