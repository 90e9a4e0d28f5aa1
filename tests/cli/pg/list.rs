//! `list` of a database.

use serde_json::Value;
use tflatch_lab::{Fixture, Machine, PgDatabase, Tool, env};

use super::{fails, inspect, lock_id, old_table};
use crate::support::Tflatch;

/// `schema[/table] workspace verdict` for each lock.
fn locks(report: &Value, database: &PgDatabase) -> Vec<String> {
    let line = |lock: &Value| {
        let [address, workspace, verdict] =
            [&lock["target"]["address"], &lock["target"]["workspace"], &lock["holder"]["verdict"]].map(Value::as_str);
        let (_, place) = address.unwrap().split_once(&format!("/{}/", database.name)).unwrap();
        format!("{place} {} {}", workspace.unwrap(), verdict.unwrap())
    };
    let mut lines: Vec<_> = report["locks"].as_array().unwrap().iter().map(line).collect();
    lines.sort();
    lines
}

#[test]
fn a_database_lists_every_state_table_and_a_creation_lock_once() {
    let (machine, database) = (Machine::new(), PgDatabase::create());
    let app = database.project(&machine, Tool::Terraform, "app");
    app.workspace("staging");
    let renamed = database.uninitialised(&machine, Tool::Tofu, "net").with_env(env([("PG_TABLE_NAME", "mine")]));
    renamed.init().apply();
    let first = database.uninitialised(&machine, Tool::Terraform, "newcomer");
    database.sql(&format!(
        "SET ROLE {}; CREATE TABLE public.uploads (id serial PRIMARY KEY, name text, data text, size int);
         INSERT INTO public.uploads (name) VALUES ('not a state')",
        database.name
    ));
    let list = |target: &str| machine.tflatch(&["list", "--json", target]).envs(database.env());
    let report = list(&database.url()).run().exits(0).json();
    assert_eq!((&report["states"], locks(&report, &database)), (&3.into(), vec![]));

    let holders = [app.hold(), renamed.hold(), first.init().hold()];
    let report = list(&database.url()).run().exits(0).says("every state in the database").json();
    let expected = ["app staging running", "net/mine default running", "newcomer default running"];
    assert_eq!(locks(&report, &database), expected);
    let alone = inspect(&renamed, 4);
    assert!(report["locks"].as_array().unwrap().iter().any(|lock| lock_id(lock) == lock_id(&alone)));

    // Listing one schema does not hide what blocks it from another.
    let schema = |name| database.url().replace('?', &format!("/{name}?"));
    let report = list(&schema("app")).run().exits(0).json();
    assert_eq!(locks(&report, &database), ["app default running", "app staging running"]);
    fails(machine.tflatch(&["inspect", &schema("ap")]).envs(database.env()), "no_such_state").says("app.states");
    list(&schema("ap")).run().exits(1).says("app.states");
    for holder in holders {
        holder.finish();
    }
}

#[test]
fn keeping_one_workspace_does_not_hide_a_creation_lock() {
    let (machine, database) = (Machine::new(), PgDatabase::create());
    ["app", "net"].into_iter().for_each(|schema| old_table(&database, schema));
    database.sql("INSERT INTO net.states (id, name) VALUES (7, 'eu')");
    let _holder = database.session("SELECT pg_advisory_lock(-1)");
    for (workspace, expected) in [("eu", "net eu unknown"), ("new", "app new unknown")] {
        let list = machine.tflatch(&["list", "--json", "--check", "-w", workspace, &database.url()]);
        assert_eq!(locks(&list.envs(database.env()).run().exits(5).json(), &database), [expected]);
    }
}

#[test]
fn a_table_that_may_not_be_read_hides_no_other() {
    let (machine, database) = (Machine::new(), PgDatabase::create());
    ["open", "closed"].into_iter().for_each(|schema| old_table(&database, schema));
    database.sql("ALTER TABLE closed.states OWNER TO postgres");
    let _holder = database.session("SELECT pg_advisory_lock(1)");

    let output = machine.tflatch(&["list", "--json", &database.url()]).envs(database.env()).run().exits(1);
    let report = output.says("may not read the table closed.states").says("may also be the id of a state in").json();
    assert_eq!(locks(&report, &database), ["open default unknown"]);

    let targets = ["open", "closed", "absent"].map(|schema| database.url().replace('?', &format!("/{schema}?")));
    let report = machine.tflatch(&["list", "--json"]).args(targets).envs(database.env()).run().exits(1).json();
    assert_eq!(locks(&report, &database), ["open default unknown"]);
    assert_eq!(report["failures"].as_array().unwrap().len(), 2, "{report}");

    // One that only has the shape may well be another application's.
    database.sql("DROP TABLE closed.states; CREATE TABLE closed.templates (id serial, name text UNIQUE, data jsonb)");
    machine.tflatch(&["list", &database.url()]).envs(database.env()).run().exits(0).says("closed.templates");
}

#[test]
fn ten_thousand_states_in_hundreds_of_schemas_give_their_hundred_locks() {
    let (machine, database) = (Machine::new(), PgDatabase::create());
    let schema = |n| {
        format!(
            "CREATE SCHEMA s{n}; CREATE TABLE s{n}.states (id bigint, name text, data text);
             INSERT INTO s{n}.states SELECT {n} * 40 + w, 'w' || w FROM generate_series(1, 40) w;"
        )
    };
    database.sql(&format!("SET ROLE {}; {}", database.name, (0..250).map(schema).collect::<String>()));
    let _holder = database.session("SELECT count(pg_advisory_lock(n * 100)) FROM generate_series(1, 100) n");

    let report = machine.tflatch(&["list", "--json", &database.url()]).envs(database.env()).run().exits(0).json();
    let mut expected: Vec<_> =
        (1..=100).map(|n| n * 100 - 1).map(|row| format!("s{} w{} unknown", row / 40, row % 40 + 1)).collect();
    expected.sort();
    assert_eq!((&report["states"], locks(&report, &database)), (&10_000.into(), expected));
}
