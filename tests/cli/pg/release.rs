//! The release itself, through the crate: the binary reads again first, so it rarely meets these cases.

use tflatch_core::{Actor, Backend, Clearance, Config, Driver, Holding, Lock, Released, Settings, Verdict};
use tflatch_lab::{Fixture, PgDatabase, wait_until};
use tflatch_pg::Pg;

use super::{ADVISORY, old_table, wait_until_unlocked};

const LOCK: &str = "SELECT pg_advisory_lock(1)";

fn open(database: &PgDatabase) -> Box<dyn Backend> {
    old_table(database, "app");
    Pg.open(&Config::new(Settings::from_iter([("schema_name", "app")]), database.env().into_iter().collect())).unwrap()
}

async fn only_lock(backend: &dyn Backend) -> Lock {
    let [lock] = backend.read().await.unwrap().locks.try_into().unwrap();
    lock
}

async fn release(backend: &dyn Backend, lock: &Lock) -> Released {
    let actor = Actor { who: "test@lab".into(), pid: 1 };
    backend.release(Clearance::grant(lock, Verdict::Finished, None, &actor).unwrap()).await.unwrap()
}

#[tokio::test]
async fn only_the_session_that_was_read_is_ended_and_only_while_it_has_the_key() {
    let database = PgDatabase::create();
    let backend = open(&database);
    let first = database.session(LOCK);
    let stale = only_lock(&*backend).await;
    drop(first);
    wait_until_unlocked(&database);

    let _second = database.session(LOCK);
    let lock = only_lock(&*backend).await;
    assert_ne!(lock.id, stale.id);
    let mut same_pid = stale.clone();
    let Holding::Session(session) = &mut same_pid.holding else { panic!("{stale:?}") };
    session.pid = lock.session().unwrap().pid;
    let other_key = Lock { handle: vec![("key", "2".into())], ..lock.clone() };
    for wrong in [stale, same_pid, other_key] {
        assert_eq!(release(&*backend, &wrong).await, Released::Changed);
        assert_eq!(only_lock(&*backend).await, lock);
    }

    assert_eq!(release(&*backend, &lock).await, Released::Sent { warnings: Vec::new() });
    assert_eq!(database.sql(&format!("SELECT count(*) {ADVISORY}")), "0");
}

#[tokio::test]
async fn one_connection_serves_until_it_is_lost() {
    let database = PgDatabase::create();
    let backend = open(&database);
    let _holder = database.session(LOCK);
    let ours = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = '' AND client_port > 0";
    let lose_connection = || {
        assert_eq!(database.sql(&format!("SELECT pg_terminate_backend(pid) {ours}")), "t");
        wait_until("our session has ended", || database.sql(&format!("SELECT count(*) {ours}")) == "0");
    };

    let lock = only_lock(&*backend).await;
    let pid = database.sql(&format!("SELECT pid {ours}"));
    only_lock(&*backend).await;
    assert_eq!(database.sql(&format!("SELECT pid {ours}")), pid);

    lose_connection();
    assert_eq!(only_lock(&*backend).await, lock);
    lose_connection();
    assert_eq!(release(&*backend, &lock).await, Released::Sent { warnings: Vec::new() });
    assert_eq!(backend.read().await.unwrap().locks, []);
}
