//! One apply, from its start to its end.

use std::fs;
use std::path::PathBuf;

use super::Invariant::NoLiveHolderLosesItsLock;
use super::lane::Lane;
use crate::site::Keep;
use crate::{Process, Signal, unique};

pub struct Run<'a> {
    lane: &'a Lane<'a>,
    name: String,
    pub machine: usize,
    /// The lock that it was first seen at work with.
    pub lock: String,
    process: Process,
    /// Exists while it is at work. Removing it lets the apply go on.
    flag: PathBuf,
    keep: Option<Keep>,
}

impl<'a> Run<'a> {
    pub fn start(lane: &'a Lane<'a>, machine: usize, strands: bool, waits: bool) -> Self {
        let (project, name) = (lane.project_on(machine), unique("run"));
        let flag = project.machine.home().join(&name);
        let (env, keep) = strands.then(|| lane.site.stranding()).unzip();
        let apply = project
            .with_env(env.unwrap_or_default())
            .tf(&["apply", "-auto-approve", "-no-color", if waits { "-lock-timeout=2s" } else { "-lock-timeout=0s" }])
            .args([format!("-var=run={name}"), format!("-target=terraform_data.run[\"{name}\"]")])
            // The process is too short-lived to need its garbage collected.
            .env("GOGC", "off");
        lane.count("Applies");
        lane.tell(format!("{name} starts on machine {machine}"));
        Self { lane, name, machine, lock: String::new(), process: apply.env("LAB_HOLD", &flag).spawn(), flag, keep }
    }

    /// The run, once it is at work. `None` if it was refused the lock, or was caught in the trap and killed.
    pub fn arrive(mut self) -> Option<Self> {
        let lane = self.lane;
        self.process.reaches(|_| self.flag.exists() || lane.apply_trap.is_sprung());
        if lane.apply_trap.is_sprung() {
            self.end_by_force("Applies: killed locking");
            return None;
        }
        if !self.flag.exists() {
            let output = self.process.wait();
            lane.count("Applies: refused the lock");
            if !output.text().contains("Error acquiring the state lock") {
                lane.violated(NoLiveHolderLosesItsLock, format!("{} never got to work: {output}", self.name));
            }
            return None;
        }
        self.lock = lane.site.locks().pop().unwrap_or_default();
        lane.tell(format!("{} is at work with {}", self.name, self.lock));
        Some(self)
    }

    /// Only while it is at work.
    pub fn check_lock(&self) {
        let (Self { name, lock, lane, .. }, now) = (self, self.lane.site.locks());
        if now != vec![lock.clone(); lane.store.halves()] {
            lane.violated(NoLiveHolderLosesItsLock, format!("{name} is at work with {lock:?}; the server has {now:?}"));
        }
    }

    pub fn finish(self) {
        self.leave(None);
    }

    /// Lets it go on, and kills it at its write number `fatal`, if it makes that many. Gives what [`Self::kill`] does.
    pub fn leave(mut self, fatal: Option<usize>) -> Option<Keep> {
        let lane = self.lane;
        self.check_lock();
        fatal.inspect(|write| lane.apply_trap.set(*write));
        fs::remove_file(&self.flag).unwrap();
        if self.process.reaches(|_| lane.apply_trap.is_sprung()) {
            let keep = self.end_by_force("Applies: killed unlocking");
            lane.site.mend();
            return Some(keep);
        }
        lane.apply_trap.open();
        let output = self.process.wait();
        if output.code == 0 {
            lane.applied.lock().unwrap().insert(self.name.clone());
        }
        // A run that cannot unlock says so, yet may exit 0.
        if output.code != 0 || output.text().contains("Error releasing the state lock") {
            lane.violated(NoLiveHolderLosesItsLock, format!("{} ended badly: {output}", self.name));
        }
        lane.count("Applies: finished");
        lane.tell(format!("{} has finished", self.name));
        None
    }

    /// Its lock lasts as long as the result, if it outlives the run at all.
    pub fn kill(self) -> Keep {
        self.check_lock();
        self.end_by_force("Applies: killed at work")
    }

    fn end_by_force(self, row: &str) -> Keep {
        self.process.signal(Signal::KILL);
        self.process.wait();
        let _ = fs::remove_file(&self.flag);
        self.lane.apply_trap.open();
        self.lane.count(row);
        self.lane.tell(format!("{} has been killed", self.name));
        Box::new(self.keep)
    }
}
