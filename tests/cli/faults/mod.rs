//! An unlock that goes wrong at each of its requests. A real apply strands one lock, and every case starts from a
//! copy of that.

mod injection;
mod matrix;
mod outcomes;
mod takeover;

use std::fs;
use std::time::Duration;

use serde_json::Value;
use tflatch_lab::site::{Exchange, Keep, Site, Store};
use tflatch_lab::{Cmd, Machine, Tool, wait_until};

use self::injection::Injection;
use crate::support::Tflatch;

/// For a request that is not meant to time out.
const AMPLE: Duration = Duration::from_secs(300);

macro_rules! stores {
    ($($name:ident: $store:ident, $tool:ident;)*) => {$(
        #[test]
        fn $name() {
            survives_every_fault(Store::$store, Tool::$tool);
        }
    )*};
}

stores! {
    pg: Pg, Terraform;
    azurerm: Azure, Tofu;
    s3_file: S3LockFile, Terraform;
    s3_table: S3DynamoDb, Tofu;
    s3_both: S3Both, Terraform;
    minio: Minio, Tofu;
}

fn survives_every_fault(store: Store, tool: Tool) {
    let site = store.open(&Machine::new(), tool);
    let (env, _tunnel) = site.stranding();
    site.project().with_env(env).hold().kill();
    let scene = Scene { store, site: &*site, state: site.state_bytes(), strand: site.picture() };

    let clean = Injection::watch(&*site);
    Stranded { scene: &scene, id: site.locks().remove(0), _keep: Box::new(()) }.clear();
    let requests = clean.seen();
    assert!(requests.iter().any(|request| request.writes), "{requests:?}");

    let cases = matrix::run(&scene, &requests);
    println!("{}: {} requests, {cases} cases", store.name(), requests.len());
    outcomes::a_release_that_did_nothing_exits_7(&scene);
    site.project().plan().exits(0);
    outcomes::a_lock_taken_straight_afterwards_is_left_alone(&scene, &requests);
}

struct Scene<'a> {
    store: Store,
    site: &'a dyn Site,
    state: Vec<u8>,
    strand: Box<dyn Fn() -> Keep + 'a>,
}

struct Stranded<'a> {
    scene: &'a Scene<'a>,
    id: String,
    _keep: Keep,
}

impl Scene<'_> {
    /// With an empty audit log.
    fn strand(&self) -> Stranded<'_> {
        let _ = fs::remove_file(self.site.project().machine.audit_log());
        let _keep = (self.strand)();
        let mut locks = self.site.locks();
        assert_eq!(locks.len(), self.store.halves());
        Stranded { scene: self, id: locks.remove(0), _keep }
    }

    fn audit(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.site.project().machine.audit_log()).unwrap_or_default();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Stranded<'_> {
    fn unlock(&self, timeout: Duration) -> Cmd {
        let Scene { store, site, .. } = self.scene;
        let timeout = format!("{}ms", timeout.as_millis());
        let unlock =
            site.project().tflatch(&["unlock", "--yes", "--json", "--timeout", &timeout, "--lock-id", &self.id]);
        // The machine cannot see past the tunnel that keeps a pg session open.
        let vouching = ["--attest", "it was killed"].into_iter().filter(|_| *store == Store::Pg);
        unlock.args(vouching).envs(site.hooked())
    }

    /// Asserts that the same command, undisturbed, frees the state, and that nothing has written to the state.
    #[track_caller]
    fn clear(self) {
        self.unlock(AMPLE).run().exits(0);
        assert_eq!(self.scene.site.locks(), [""; 0]);
        assert!(self.scene.site.state_bytes() == self.scene.state, "the state has changed");
    }
}

/// The request at `index`, as its name and how many of that name come first. Requests that are made at the same time
/// arrive in either order, so the index alone would not do.
fn place(requests: &[Exchange], index: usize) -> (String, usize) {
    let name = &requests[index].name;
    (name.clone(), requests[..index].iter().filter(|earlier| earlier.name == *name).count())
}

fn wait_until_free(site: &dyn Site) {
    wait_until("the lock has gone", || site.locks().is_empty());
}
