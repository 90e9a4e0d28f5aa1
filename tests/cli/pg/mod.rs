//! What is particular to PostgreSQL. The contract suite covers the rest.

mod connect;
mod keys;
mod list;
mod pooler;
mod privileges;
mod release;
mod tls;
mod vanished;

use std::fs;

use serde_json::Value;
use tflatch_lab::{Cmd, Machine, Output, PgDatabase, Postgres, Project, Tool, env, scratch_dir, wait_until};

use crate::support::Tflatch;

/// The superuser's own database, with no password or TLS mode.
fn url(server: &Postgres, host: &str) -> String {
    format!("postgres://postgres@{host}:{}/postgres", server.port())
}

/// A project on a server of the test's own, applied once. `conn_str` is its `PG_CONN_STR`.
fn project_on(server: &Postgres, machine: &Machine, tool: Tool, conn_str: &str) -> Project {
    let backend = format!("backend \"pg\" {{\n  schema_name = \"{}\"\n}}", tool.name());
    let login = env([("PG_CONN_STR", conn_str), ("PGPASSWORD", &server.password)]);
    let project = Project::new(machine, tool, tool.name(), &backend, login);
    project.init().apply();
    project
}

/// The setting that gives a server these `pg_hba.conf` lines.
fn hba(lines: &[&str]) -> String {
    let file = scratch_dir("hba").join("pg_hba.conf");
    fs::write(&file, lines.join("\n")).unwrap();
    format!("hba_file={}", file.display())
}

/// Makes a state table as Terraform did before 0.15, with a sequence of its own, and gives it a default workspace.
fn old_table(database: &PgDatabase, schema: &str) {
    let state = r#"{"version": 4, "terraform_version": "0.14.11", "serial": 1, "lineage": "old"}"#;
    database.sql(&format!(
        "SET ROLE {}; CREATE SCHEMA {schema};
         CREATE TABLE {schema}.states (id serial PRIMARY KEY, name text, data text);
         CREATE UNIQUE INDEX states_by_name ON {schema}.states (name);
         INSERT INTO {schema}.states (name, data) VALUES ('default', '{state}')",
        database.name
    ));
}

const ADVISORY: &str = "FROM pg_locks JOIN pg_stat_activity USING (pid) \
                        WHERE locktype = 'advisory' AND datname = current_database()";

/// The server notices a closed connection a moment after its client has gone.
fn wait_until_unlocked(database: &PgDatabase) {
    wait_until("no advisory lock is held", || database.sql(&format!("SELECT count(*) {ADVISORY}")) == "0");
}

#[track_caller]
fn inspect(project: &Project, code: i32) -> Value {
    project.tflatch(&["inspect", "--json"]).run().exits(code).json()
}

#[track_caller]
fn lock_id(report: &Value) -> &str {
    report["lock"]["id"].as_str().unwrap()
}

fn attest(project: &Project, lock_id: &str) -> Output {
    project.tflatch(&["unlock", "--yes", "--json", "--attest", "seen to be dead", "--lock-id", lock_id]).run()
}

/// Asserts the kind of error that a command with `--json` gives.
#[track_caller]
fn fails(command: Cmd, kind: &str) -> Output {
    let output = command.arg("--json").run().exits(1);
    assert_eq!(output.json()["error"]["kind"], kind, "{output}");
    output
}

/// Asserts whether the project's tool reaches its backend with the project's environment.
#[track_caller]
fn tool_connects(project: &Project, expected: bool, case: &str) {
    let output = project.tf(&["workspace", "list", "-no-color"]).run();
    assert_eq!(output.code == 0, expected, "{case}: {output}");
}
