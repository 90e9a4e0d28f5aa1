//! A role of its own for the person on call, given only what each refusal asks for.

use tflatch_lab::{Fixture, Machine, Output, PgDatabase, Remote, Tool, env, unique};

use super::{attest, fails, inspect, lock_id};
use crate::support::Tflatch;

/// Runs the statements that a failure's hint ends with.
#[track_caller]
fn grant_as_hinted(database: &PgDatabase, failure: &Output) {
    let report = failure.json();
    assert_eq!(report["error"]["kind"], "denied", "{failure}");
    let mut hints = report["error"]["hints"].as_array().unwrap().iter().filter_map(|hint| hint.as_str());
    database.sql(hints.find_map(|hint| hint.get(hint.find("GRANT")?..)).unwrap());
}

#[test]
fn each_refusal_names_the_grant_that_gets_past_it() {
    for tool in Tool::ALL {
        let (machine, database, role) = (Machine::new(), PgDatabase::create(), unique("oncall"));
        let owner = database.project(&machine, tool, "app");
        let (name, password) = (&database.name, &database.password);
        database
            .sql(&format!("CREATE ROLE {role} LOGIN PASSWORD '{password}'; REVOKE ALL ON DATABASE {name} FROM PUBLIC"));
        let on_call = owner.with_env(env([("PG_CONN_STR", database.url().replacen(name, &role, 1))]));

        for grant in ["GRANT CONNECT", "GRANT SELECT (id, name)"] {
            grant_as_hinted(&database, &fails(on_call.tflatch(&["inspect"]), "denied").says(grant));
        }
        // All that follows works without the right to read `data`.
        inspect(&on_call, 0);
        on_call.tflatch(&["list"]).run().exits(0);

        let holder = owner.hold();
        attest(&on_call, lock_id(&inspect(&on_call, 4))).exits(4);
        holder.finish();

        let _stranded = database.strand(&owner);
        let hidden = on_call.tflatch(&["inspect", "--json"]).run().exits(5).says("pg_read_all_stats").json();
        assert_eq!(lock_id(&inspect(&on_call, 5)), lock_id(&hidden));
        database.sql(&format!("GRANT pg_signal_backend TO {role}"));
        attest(&on_call, lock_id(&hidden)).exits(1).says("GRANT pg_read_all_stats");

        database.sql(&format!("REVOKE pg_signal_backend FROM {role}; GRANT pg_read_all_stats TO {role}"));
        let seen = inspect(&on_call, 5);
        let refused = attest(&on_call, lock_id(&seen)).exits(1).says("GRANT pg_signal_backend");
        owner.plan_is_blocked();
        grant_as_hinted(&database, &refused);
        attest(&on_call, lock_id(&seen)).exits(0);
        owner.plan().exits(0);
    }
}
