//! An unlock that goes wrong at each of its requests. A real apply strands one lock, and every case starts from a
//! copy of that.

mod injection;
mod matrix;
mod outcomes;
mod takeover;

use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;
use tflatch_lab::site::{BARE_LEASE, Exchange, Keep, Site, Store};
use tflatch_lab::{Cmd, Env, Machine, Signal, Tool, wait_until};

use self::injection::{Fault, Injection};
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
    let (scene, requests) = Scene::rehearse(store, &*site);

    let cases = matrix::run(&scene, &requests, &Fault::ALL);
    println!("{}: {} requests, {cases} cases", store.name(), requests.len());
    outcomes::a_release_that_did_nothing_exits_7(&scene);
    site.project().plan().exits(0);
    outcomes::a_lock_taken_straight_afterwards_is_left_alone(&scene, &requests);
}

/// tflatch watches such a lease for seconds before it breaks it, so each fault has a state of its own.
#[test]
fn a_broken_lease() {
    let play = |fault| {
        let site = Store::Azure.open(&Machine::new(), Tool::Terraform);
        let leased = Injection::at(&*site, ("PUT acquire".into(), 0), Fault::KILL_AFTER);
        let mut plan = site.project().tf(&["plan"]).spawn();
        assert!(plan.reaches(|_| leased.has_struck()));
        plan.signal(Signal::KILL);
        plan.wait();
        let (scene, requests) = Scene::rehearse(Store::Azure, &*site);
        assert!(requests.iter().any(|request| request.name == "PUT break"), "{requests:?}");
        let cases = matrix::run(&scene, &requests, &[fault]);
        site.project().plan().exits(0);
        cases
    };
    let cases =
        thread::scope(|scope| Fault::ALL.map(|fault| scope.spawn(move || play(fault))).map(|t| t.join().unwrap()));
    println!("azurerm, --break-lease: {} requests, {} cases", cases[0], cases.iter().sum::<usize>());
}

struct Scene<'a> {
    store: Store,
    site: &'a dyn Site,
    state: Vec<u8>,
    login: Env,
    strand: Box<dyn Fn() -> Keep + 'a>,
}

struct Stranded<'a> {
    scene: &'a Scene<'a>,
    id: String,
    _keep: Keep,
}

impl<'a> Scene<'a> {
    /// Clears the lock that is stranded now, and gives the requests that it took.
    fn rehearse(store: Store, site: &'a dyn Site) -> (Self, Vec<Exchange>) {
        let scene = Self { store, site, state: site.state_bytes(), login: site.signing_in(), strand: site.picture() };
        let clean = Injection::watch(site);
        Stranded { scene: &scene, id: site.locks().remove(0), _keep: Box::new(()) }.clear();
        let requests = clean.seen();
        assert!(requests.iter().any(|request| request.writes), "{requests:?}");
        (scene, requests)
    }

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
        let Scene { store, site, login, .. } = self.scene;
        let timeout = format!("{}ms", timeout.as_millis());
        let unlock =
            site.project().tflatch(&["unlock", "--yes", "--json", "--timeout", &timeout, "--lock-id", &self.id]);
        let vouching: &[&str] = match store {
            // The machine cannot see past the tunnel that keeps a pg session open.
            Store::Pg => &["--attest", "it was killed"],
            _ if self.id.starts_with(BARE_LEASE) => &["--attest", "it was killed", "--break-lease"],
            _ => &[],
        };
        unlock.args(vouching).envs(site.hooked()).envs(login.clone())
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
