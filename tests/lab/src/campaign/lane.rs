//! One state, the two machines that work on it, and the evidence of the round in play.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::script::Script;
use super::trap::Trap;
use super::{Invariant, Tally, Violation};
use crate::site::{Answer, BARE_LEASE, Site, Store};
use crate::{Machine, Output, Project, Tool};

/// Each apply is aimed at an instance of its own, so the state is a list of them all.
const MAIN_TF: &str = r#"variable "run" {}

resource "terraform_data" "run" {
  for_each = toset([var.run])

  provisioner "local-exec" {
    command = ": >$LAB_HOLD; while [ -e $LAB_HOLD ]; do sleep 0.05; done"
  }
}
"#;

pub struct Lane<'a> {
    binary: &'a Path,
    pub store: Store,
    pub site: Box<dyn Site>,
    machines: [Machine; 2],
    /// Before a write of tflatch's reaches the server.
    pub unlock_trap: Arc<Trap>,
    /// After a write of Terraform's has, and before it hears so.
    pub apply_trap: Arc<Trap>,
    /// The applies that ended well.
    pub applied: Mutex<BTreeSet<String>>,
    tally: Mutex<Tally>,
    /// What happened in this round, to go with a violation.
    story: Mutex<Vec<String>>,
}

impl<'a> Lane<'a> {
    pub fn open(binary: &'a Path, store: Store, tool: Tool) -> Self {
        let machines = [Machine::new(), Machine::new()];
        let site = store.open(&machines[0], tool);
        site.project().write("main.tf", MAIN_TF);
        let lane = Self {
            binary,
            store,
            site,
            machines,
            unlock_trap: Arc::default(),
            apply_trap: Arc::default(),
            applied: Mutex::default(),
            tally: Mutex::default(),
            story: Mutex::default(),
        };
        lane.lay_traps();
        lane
    }

    fn lay_traps(&self) {
        let (unlock_trap, apply_trap) = (self.unlock_trap.clone(), self.apply_trap.clone());
        self.site.hook(Arc::new(move |exchange, forward| {
            if exchange.writes && exchange.by_terraform {
                forward();
                apply_trap.pass();
            } else if exchange.writes {
                unlock_trap.pass();
            }
            Answer::Reply
        }));
    }

    pub fn project_on(&self, machine: usize) -> Project {
        self.site.project().on(&self.machines[machine])
    }

    /// Runs `tflatch unlock --yes`, and checks any success against the server. `older` is a lock that was there before
    /// it started. `attested` must be the lock of a run that is known to be dead.
    pub fn unlock(&self, machine: usize, older: &str, attested: Option<&str>) -> Output {
        let direct = self.project_on(machine);
        // Only a release needs to be held back, and on pg that takes an attestation.
        let project = if attested.is_some() { direct.with_env(self.site.hooked()) } else { direct };
        let vouching = attested
            .into_iter()
            .flat_map(|id| ["--lock-id", id, "--attest", "the campaign killed it", "--break-lease"]);
        let unlock = project.command(self.binary).args(["unlock", "--yes", "--json", "--timeout", "5m"]);
        let output = unlock.args(vouching).run();
        let left = if output.code == 0 { self.site.locks() } else { Vec::new() };

        let report = output.json();
        let (outcome, verdict) = (report["outcome"].as_str().unwrap_or("error"), &report["holder"]["verdict"]);
        self.count("Unlocks");
        self.count(&match (outcome, verdict.as_str()) {
            ("refused", Some(verdict)) => format!("Unlocks: refused, {verdict}"),
            _ => format!("Unlocks: {outcome}"),
        });
        if matches!(outcome, "cleared" | "retaken") && attested.is_some_and(|id| id.starts_with(BARE_LEASE)) {
            self.count("Bare leases broken");
        }
        self.tell(format!("unlock on machine {machine}, attesting {attested:?}: {report}"));
        if let Some(id) = left.iter().find(|id| *id == older || report["lock"]["id"] == **id) {
            self.violated(Invariant::EverySuccessIsTrue, format!("an unlock said {outcome}, and {id} is still there"));
        }
        output
    }

    pub fn check_state(&self) {
        let state: Value = serde_json::from_slice(&self.site.state_bytes()).unwrap();
        let resources = state["resources"].as_array().unwrap().iter();
        let instances = resources.flat_map(|resource| resource["instances"].as_array().unwrap());
        let stored: BTreeSet<_> = instances.filter_map(|one| Some(one["index_key"].as_str()?.to_owned())).collect();
        let lost: Vec<_> = self.applied.lock().unwrap().difference(&stored).cloned().collect();
        if !lost.is_empty() {
            self.violated(Invariant::NoStateUpdateIsLost, format!("the state has nothing of {lost:?}"));
        }
    }

    pub fn count(&self, row: &str) {
        self.tally.lock().unwrap().count(row, self.store, 1);
    }

    pub fn tell(&self, event: String) {
        self.story.lock().unwrap().push(event);
    }

    pub fn violated(&self, invariant: Invariant, evidence: String) {
        self.tally.lock().unwrap().violations.push(Violation { invariant, evidence });
    }

    pub fn is_sound(&self) -> bool {
        self.tally.lock().unwrap().violations.is_empty()
    }

    pub fn end_round(&self, number: usize, script: &Script) -> Tally {
        self.count(Tally::ROUNDS);
        self.lay_traps();
        let mut tally = std::mem::take(&mut *self.tally.lock().unwrap());
        let story = std::mem::take(&mut *self.story.lock().unwrap()).join("\n  ");
        if let Some(last) = tally.violations.last_mut() {
            let (store, tool) = (self.store.name(), self.site.project().tool.name());
            last.evidence += &format!("\n\nRound {number}, {tool} on {store}: {script:?}\n  {story}");
        }
        tally
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::campaign::run::Run;

    /// A campaign stops at the eviction that comes first, so it never shows this by itself.
    #[test]
    fn an_update_that_is_lost_to_force_unlock_is_noticed() {
        let lane = Lane::open(Path::new("tflatch is not run"), Store::S3LockFile, Tool::Terraform);
        let evicted = Run::start(&lane, 0, false, false).arrive().unwrap();
        lane.project_on(1).tf(&["force-unlock", "-force", &evicted.lock]).run().exits(0);
        Run::start(&lane, 1, false, false).arrive().unwrap().finish();
        lane.check_state();
        assert!(lane.is_sound());

        evicted.finish();
        lane.check_state();
        let violations = lane.end_round(0, &Script::of(1, 0)).violations;
        assert_eq!(violations.last().unwrap().invariant, Invariant::NoStateUpdateIsLost, "{violations:?}");
    }
}
