use std::fs::File;

use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::{Hook, Keep, NAME, Site};
use crate::{Fixture, LocalFiles, Machine, Project, Tool};

pub struct LocalSite(Project);

impl LocalSite {
    pub fn open(machine: &Machine, tool: Tool) -> Self {
        Self(LocalFiles.project(machine, tool, NAME))
    }
}

impl Site for LocalSite {
    fn project(&self) -> &Project {
        &self.0
    }

    fn state_bytes(&self) -> Vec<u8> {
        LocalFiles.state_bytes(&self.0, "default")
    }

    /// These have no ID that matters, since none is ever released.
    fn locks(&self) -> Vec<String> {
        let file = File::open(self.0.dir.join("terraform.tfstate")).unwrap();
        let held = fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).unwrap();
        held.iter().map(|lock| format!("pid-{}", lock.pid.map_or(0, |pid| pid.as_raw_pid()))).collect()
    }

    /// There are no requests.
    fn hook(&self, _hook: Hook) {}

    fn picture(&self) -> Box<dyn Fn() -> Keep + '_> {
        panic!("a local lock cannot be stranded")
    }
}
