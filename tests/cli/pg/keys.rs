//! Which advisory keys block a state, checked against what the real tools are refused.

use tflatch_lab::{Fixture, Machine, PgDatabase, Project, Tool, env};

use super::{attest, inspect, lock_id, old_table, wait_until_unlocked};
use crate::support::Tflatch;

#[test]
fn force_unlock_claims_success_and_verify_catches_it() {
    let (machine, database) = (Machine::new(), PgDatabase::create());
    for tool in Tool::ALL {
        let project = database.project(&machine, tool, tool.name());
        let holder = project.hold();
        let refusal = project.plan_is_blocked().text();
        let uuid = refusal.split_once("ID:").and_then(|(_, rest)| rest.split_whitespace().next()).unwrap();

        project.tf(&["force-unlock", "-force", uuid]).run().exits(0).says("successfully unlocked");
        assert_eq!(project.tflatch(&["verify", "--json"]).run().exits(4).json()["holder"]["pid"], holder.pid());
        for command in ["unlock", "verify"] {
            let output = project.tflatch(&[command, "--lock-id", uuid]).run().says("belongs to no lock");
            assert_ne!(output.code, 0, "{output}");
        }
        holder.finish();
        project.tflatch(&["verify"]).run().exits(0);
    }
}

#[test]
fn terraforms_first_apply_in_another_schema_is_named_as_the_blocker() {
    let (machine, database) = (Machine::new(), PgDatabase::create());
    let blocked = database.project(&machine, Tool::Terraform, "app");
    let tofu = database.project(&machine, Tool::Tofu, "other");
    let first = database.uninitialised(&machine, Tool::Terraform, "newcomer");
    let holder = first.init().hold();

    blocked.plan_is_blocked().says("workspace creation");
    let report = inspect(&blocked, 4);
    assert_eq!(report["holder"]["pid"], holder.pid());
    assert_eq!(lock_id(&inspect(&first, 4)), lock_id(&report));
    attest(&blocked, lock_id(&report)).exits(4);
    // With no process to look at, the session still tells which state it is.
    let afar = blocked.on(&Machine::new()).tflatch(&["inspect", "--json"]).run().exits(5);
    afar.says("Terraform's creation lock").says("newcomer.states");

    tofu.plan().exits(0);
    tofu.tflatch(&["verify"]).run().exits(0).says("only the other tool heeds");
    tofu.command(Tool::Terraform.path()).args(["plan", "-no-color"]).run().exits(1).never_says("state lock");
    holder.finish();
    inspect(&blocked, 0);
}

#[test]
fn opentofus_first_apply_blocks_only_its_own_table() {
    let (machine, database) = (Machine::new(), PgDatabase::create());
    let neighbour = database.project(&machine, Tool::Tofu, "app");
    for (name, table) in [("plain", "states"), ("renamed", "My Table")] {
        let backend = format!("backend \"pg\" {{\nschema_name = \"{name} é\"\ntable_name = \"{table}\"\n}}");
        let first = Project::new(&machine, Tool::Tofu, name, &backend, database.env());
        first.init().workspace("staging").workspace("default");
        let staging = first.with_env(env([("TF_WORKSPACE", "staging")]));
        let holder = first.hold();

        staging.plan_is_blocked();
        for project in [&first, &staging] {
            let output = project.tflatch(&["inspect", "--json"]).run().exits(4).says("OpenTofu's creation lock");
            assert_eq!(output.json()["holder"]["pid"], holder.pid());
        }
        neighbour.plan().exits(0);
        inspect(&neighbour, 0);
        holder.finish();
        inspect(&staging, 0);
    }
}

#[test]
fn a_renamed_table_is_not_blocked_by_terraforms_creation_key() {
    let (machine, database) = (Machine::new(), PgDatabase::create());
    let project = database.uninitialised(&machine, Tool::Tofu, "app").with_env(env([("PG_TABLE_NAME", "mine")]));
    project.init().apply();
    let _creating = database.session("SELECT pg_advisory_lock(-1)");
    project.plan().exits(0);
    inspect(&project, 0);
}

#[test]
fn a_key_that_several_states_share_names_them_all() {
    for tool in Tool::ALL {
        let (machine, database) = (Machine::new(), PgDatabase::create());
        ["a", "b", "c"].into_iter().for_each(|schema| old_table(&database, schema));
        let [a, b] = ["a", "b"].map(|schema| database.project(&machine, tool, schema));
        let holder = a.hold();

        b.plan_is_blocked();
        let output = b.tflatch(&["inspect", "--json"]).run().exits(4).says("in a.states").says("in c.states");
        assert_eq!(output.json()["holder"]["pid"], holder.pid());
        attest(&b, lock_id(&output.json())).exits(4);
        holder.finish();
    }
}

#[test]
fn another_applications_keys_count_only_where_they_block() {
    let (machine, database, other_database) = (Machine::new(), PgDatabase::create(), PgDatabase::create());
    let project = database.project(&machine, Tool::Terraform, "app");
    // Both halves of this key are in use, and the lower has its top bit set.
    let id = (5_i64 << 32) + (1 << 31) + 7;
    database.sql(&format!("UPDATE app.states SET id = {id}"));

    let _elsewhere = other_database.session(&format!("SELECT pg_advisory_lock({id}), pg_advisory_lock(-1)"));
    let two_keys = database.session(&format!("SELECT pg_advisory_lock(5, {}), pg_advisory_lock(7)", id as i32));
    project.plan().exits(0);
    inspect(&project, 0);
    drop(two_keys);
    wait_until_unlocked(&database);

    let _application = database.session(&format!("SELECT pg_advisory_lock_shared({id}), pg_advisory_lock(42)"));
    project.plan_is_blocked();
    let output = project.tflatch(&["inspect", "--json"]).run().exits(5);
    let report = output.says("by another application").says("also frees advisory key 42").json();
    attest(&project, lock_id(&report)).exits(0);
    project.plan().exits(0);
}
