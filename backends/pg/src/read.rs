//! The locks on one state.

use tflatch_core::{Error, Reading, Result, Tool};
use tokio_postgres::error::SqlState;

use crate::address::{DEFAULT_TABLE, Place, Table};
use crate::client::Database;
use crate::error::{self, Failure};
use crate::holds::{Hold, Snapshot, TERRAFORM_CREATION_KEY};
use crate::lock::{self, Survey};
use crate::tables;

pub async fn read(database: &Database, place: &Place) -> Result<Reading> {
    let Place { table, tool, .. } = place;
    let creation_keys = creation_keys(table);
    let matters = |snapshot: &Snapshot, key| snapshot.row == Some(key) || creation_keys.contains(&key);
    let snapshot = match Snapshot::settled(database, Some(place), matters).await {
        Ok(snapshot) => snapshot,
        Err(failure) => return Err(explain(database, table, failure).await),
    };
    let mut reading = Reading { exists: snapshot.row.is_some(), warnings: snapshot.warnings(), ..Reading::default() };

    let on_row: Vec<_> = snapshot.row.into_iter().flat_map(|id| snapshot.holding(id)).collect();
    // A session caught in mid-attempt has both keys. It is one holder, and one release frees both.
    let on_creation = creation_keys.iter().flat_map(|key| snapshot.holding(*key));
    let on_creation = on_creation.filter(|hold| on_row.iter().all(|other| other.pid() != hold.pid()));
    let (on_creation, other_tool): (Vec<&Hold>, Vec<_>) = on_creation.partition(|hold| blocks(hold.key, *tool));
    reading.warnings.extend(other_tool.iter().map(|hold| not_blocking(hold.key, table)));
    if on_row.is_empty() && on_creation.is_empty() {
        return Ok(reading);
    }

    let tables = tables::find(database, std::slice::from_ref(table)).await?;
    let readable: Vec<_> = tables.iter().filter(|found| found.readable).map(|found| &found.table).collect();
    let keys: Vec<_> = snapshot.holds.iter().map(|hold| hold.key).collect();
    let held_rows = tables::rows(database, &readable, Some(&keys)).await?;
    let survey =
        Survey { connection: &database.connection, snapshot: &snapshot, tables: &tables, held_rows: &held_rows };
    let state = place.state(&database.connection);
    reading.locks.extend(on_row.iter().map(|hold| survey.row_lock(hold, table, &state)));
    reading.locks.extend(on_creation.iter().map(|hold| survey.creation_lock(hold, table, &state)));
    Ok(reading)
}

/// The creation keys that a run on `table` might take. Only OpenTofu 1.10 and later can rename the table.
pub fn creation_keys(table: &Table) -> Vec<i64> {
    let terraform = (table.name == DEFAULT_TABLE).then_some(TERRAFORM_CREATION_KEY);
    terraform.into_iter().chain([table.creation_key()]).collect()
}

/// Whether one of a table's creation keys stops `tool`.
pub fn blocks(key: i64, tool: Option<Tool>) -> bool {
    tool.is_none_or(|tool| (key == TERRAFORM_CREATION_KEY) == (tool == Tool::Terraform))
}

pub fn not_blocking(key: i64, table: &Table) -> String {
    format!("A lock that only the other tool heeds is held: {}", lock::creation(key, table))
}

async fn explain(database: &Database, table: &Table, failure: Failure) -> Error {
    let absent = [SqlState::UNDEFINED_TABLE, SqlState::INVALID_SCHEMA_NAME, SqlState::UNDEFINED_COLUMN];
    match failure {
        Failure::Refused(code, _) if absent.contains(&code) => match tables::find(database, &[]).await {
            Ok(tables) => tables::missing(database, &table.to_string(), &tables),
            Err(error) => error,
        },
        Failure::Refused(SqlState::INSUFFICIENT_PRIVILEGE, refusal)
            if ["pg_lock", "pg_stat_"].iter().any(|view| refusal.message.contains(view)) =>
        {
            refusal.hint("The role needs SELECT on pg_locks and pg_stat_activity, which every role has by default.")
        }
        Failure::Refused(SqlState::INSUFFICIENT_PRIVILEGE, _) => error::unreadable(&database.connection, table),
        other => other.into(),
    }
}
