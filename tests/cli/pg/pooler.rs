//! Behind a transaction pooler the lock belongs to a session that outlives the run, and that we may be handed too.

use tflatch_lab::{Fixture, Machine, PgBouncer, PgDatabase, Postgres, Project, Relay, Tool, env};

use super::{ADVISORY, attest, fails, inspect, lock_id};
use crate::support::Tflatch;

const WARNING: &str = "goes through a pooler";

fn through(project: &Project, database: &PgDatabase, port: u16) -> Project {
    project.with_env(env([("PG_CONN_STR", database.url_at(port))]))
}

#[test]
fn a_live_holder_behind_a_pooler_is_spared_and_a_dead_one_can_be_cleared() {
    for tool in Tool::ALL {
        let (machine, database) = (Machine::new(), PgDatabase::create());
        let pooler = PgBouncer::start(&machine, &database);
        let direct = database.project(&machine, tool, "app");
        let pooled = through(&direct, &database, pooler.port());
        let session = || database.sql(&format!("SELECT pid, backend_start, application_name, objid {ADVISORY}"));

        let holder = pooled.hold();
        let before = session();
        for project in [&direct, &pooled] {
            let report = inspect(project, 4);
            assert_eq!(report["holder"]["pid"], holder.pid());
            attest(project, lock_id(&report)).exits(4);
        }
        inspect(&pooled.on(&Machine::new()).with_env(env([("PGAPPNAME", "ours")])), 5);
        assert_eq!(session(), before);
        holder.finish();
        direct.plan().exits(0);

        // The pooled release ends the very session that it runs in.
        for project in [&direct, &pooled] {
            pooled.hold().kill();
            direct.plan_is_blocked();
            direct.tflatch(&["unlock", "--yes"]).run().exits(5).says("pgbouncer");
            pooled.tflatch(&["unlock", "--yes"]).run().exits(5).says(WARNING);
            assert_eq!(attest(project, lock_id(&inspect(&direct, 5))).exits(0).json()["outcome"], "cleared");
            direct.plan().exits(0);
        }
    }
}

#[test]
fn a_stranded_lock_stays_while_a_live_run_has_its_own_in_the_same_session() {
    let (machine, database) = (Machine::new(), PgDatabase::create());
    let pooler = PgBouncer::start(&machine, &database);
    let [dead, live] = ["dead", "live"].map(|name| database.project(&machine, Tool::Terraform, name));
    let pooled = through(&dead, &database, pooler.port());
    pooled.hold().kill();
    let holder = through(&live, &database, pooler.port()).hold();

    for project in [&dead, &pooled] {
        let refused = attest(project, lock_id(&inspect(project, 4))).exits(4).says("also frees the lock on");
        assert_eq!(refused.json()["holder"]["pid"], holder.pid());
    }
    holder.finish();
    attest(&dead, lock_id(&inspect(&dead, 5))).exits(0);
    dead.plan().exits(0);
}

#[test]
fn a_pooler_is_told_from_a_tunnel_even_when_the_state_is_free() {
    let (machine, database) = (Machine::new(), PgDatabase::create());
    let (pooler, tunnel) = (PgBouncer::start(&machine, &database), Relay::to(Postgres::shared().port()));
    let direct = database.project(&machine, Tool::Terraform, "app");
    let pooled = through(&direct, &database, pooler.port());
    for command in ["inspect", "verify", "list"] {
        pooled.tflatch(&[command, "--json"]).run().exits(0).says(WARNING);
        direct.tflatch(&[command, "--json"]).run().exits(0).never_says(WARNING);
    }
    through(&direct, &database, tunnel.port()).tflatch(&["inspect", "--json"]).run().exits(0).never_says(WARNING);

    fails(pooled.tflatch(&["inspect"]).env("PGPASSWORD", "wrong"), "credentials");
    fails(pooled.tflatch(&["inspect", "-c", "schema_name=ap"]), "no_such_state").says("app.states");
}
