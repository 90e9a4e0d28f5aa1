//! Describes a held key as a lock.

use tflatch_core::{Client, Holding, Lock, State, StateKey, Suspects};

use crate::address::{DEFAULT_TABLE, Namer, Table, quote};
use crate::error::some_of;
use crate::holds::{Hold, Snapshot, TERRAFORM_CREATION_KEY};
use crate::settings::Connection;
use crate::tables::{StateRow, StateTable};

/// The name of the advisory key in a lock's handle.
pub const KEY: &str = "key";

/// Beyond this many, the other locks of a session are only counted.
const MOST_NAMED: usize = 20;

/// What is known of the database around its locks.
pub struct Survey<'a> {
    pub connection: &'a Connection,
    pub snapshot: &'a Snapshot,
    pub tables: &'a [StateTable],
    /// Every row that we can read whose id is a held key.
    pub held_rows: &'a [StateRow<'a>],
}

impl Survey<'_> {
    /// A hold on the id of `state`, which is in `table`.
    pub fn row_lock(&self, hold: &Hold, table: &Table, state: &State) -> Lock {
        let mut lock = self.lock(hold, state);
        let is_other = |row: &&StateRow| row.id == hold.key && (row.table != table || row.workspace != state.workspace);
        let others: Vec<_> = self.held_rows.iter().filter(is_other).collect();
        if !others.is_empty() {
            let keys = others.iter().map(|row| self.state_key(row));
            lock.suspects = Suspects::States([state.key.clone()].into_iter().chain(keys).collect());
            lock.notes.push(format!(
                "Key {} is also the id of {}. A run on any of these states takes the same lock.",
                hold.key,
                others.iter().map(|row| name(row)).collect::<Vec<_>>().join(", ")
            ));
            lock.notes
                .extend(self.worked_on(hold).map(|table| format!("The session's last statement was on {table}.")));
        }

        let global_ids = self.tables.iter().any(|found| found.table == *table && found.global_ids);
        let may_share = |found: &&StateTable| !(found.readable || global_ids && found.global_ids);
        let unread: Vec<_> = self.tables.iter().filter(may_share).map(|found| found.table.to_string()).collect();
        if !unread.is_empty() {
            lock.suspects = Suspects::Server(state.key.clone());
            lock.notes.push(format!(
                "Key {} may also be the id of a state in {}, which this role may not read.",
                hold.key,
                some_of(&unread, 5)
            ));
        }
        self.with_session(lock, hold, state)
    }

    /// A hold on a creation key that blocks `state`, which is in `table`.
    pub fn creation_lock(&self, hold: &Hold, table: &Table, state: &State) -> Lock {
        let mut lock = self.lock(hold, state);
        lock.suspects = Suspects::Server(state.key.clone());
        lock.notes.push(format!("This is {}", creation(hold.key, table)));
        if hold.key == TERRAFORM_CREATION_KEY {
            let note = |table| format!("The session's last statement was on {table}, so that is the likely first run.");
            lock.notes.extend(self.worked_on(hold).map(note));
        }
        self.with_session(lock, hold, state)
    }

    /// The state table in the session's last statement.
    pub fn worked_on(&self, hold: &Hold) -> Option<&Table> {
        let statement = hold.statement.as_deref()?;
        self.tables.iter().map(|found| &found.table).find(|table| {
            // Terraform leaves the table's name unquoted.
            statement.starts_with(&format!("{} ", table.quoted()))
                || table.name == DEFAULT_TABLE && statement.starts_with(&format!("{}.states ", quote(&table.schema)))
        })
    }

    fn lock(&self, hold: &Hold, state: &State) -> Lock {
        let holding = hold.session.clone().map_or(Holding::Anonymous, Holding::Session);
        Lock { handle: vec![(KEY, hold.key.to_string())], ..Lock::new(token(hold), holding, state) }
    }

    /// Adds what follows from the session as a whole, since that is what a release ends.
    fn with_session(&self, mut lock: Lock, hold: &Hold, state: &State) -> Lock {
        let Some(session) = &hold.session else {
            lock.notes.push("Another application's prepared transaction holds this key: see pg_prepared_xacts.".into());
            return lock;
        };
        if hold.shared {
            lock.notes.push("The key is held in shared mode, so by another application and not by Terraform.".into());
        } else if session.client != Client::Hidden && !session.pooled && hold.statement.is_none() {
            lock.notes.push(
                "The session's last statement was not on a state. It may belong to a pooler, or to another \
                 application that uses the same advisory key."
                    .into(),
            );
        }
        let others = self.snapshot.holds.iter().filter(|other| other.pid() == hold.pid() && other.key != hold.key);
        let others: Vec<_> = others.map(|other| other.key).collect();
        if others.is_empty() {
            return lock;
        }
        let freed = match others.len() {
            count if count > MOST_NAMED => format!("{count} other advisory locks"),
            _ => others.iter().map(|key| self.key_name(*key)).collect::<Vec<_>>().join(", "),
        };
        lock.notes.push(format!("Unlocking ends the session, which also frees {freed}."));

        // A pooled session holds the locks of several runs, and ending it would evict every one of them.
        let any_state = others.len() > MOST_NAMED || others.iter().any(|key| self.is_creation(*key));
        match &mut lock.suspects {
            Suspects::States(keys) if !any_state => {
                keys.extend(
                    self.held_rows.iter().filter(|row| others.contains(&row.id)).map(|row| self.state_key(row)),
                );
            }
            suspects => *suspects = Suspects::Server(state.key.clone()),
        }
        lock
    }

    fn state_key(&self, row: &StateRow) -> StateKey {
        Namer::new(self.connection, row.table).key(&row.workspace)
    }

    fn is_creation(&self, key: i64) -> bool {
        key == TERRAFORM_CREATION_KEY || self.tables.iter().any(|found| key < 0 && found.table.creation_key() == key)
    }

    fn key_name(&self, key: i64) -> String {
        let states: Vec<_> = self.held_rows.iter().filter(|row| row.id == key).map(name).collect();
        if !states.is_empty() {
            format!("the lock on {}", states.join(" and "))
        } else if self.is_creation(key) {
            format!("the creation lock {key}")
        } else {
            format!("advisory key {key} (perhaps another application's)")
        }
    }
}

/// The end of a sentence that says what a creation key of `table` is.
pub fn creation(key: i64, table: &Table) -> String {
    let what = "which a run holds throughout if its state had no row when it began (a first plan or apply)";
    if key == TERRAFORM_CREATION_KEY {
        format!(
            "Terraform's creation lock, {what}. It blocks Terraform, and OpenTofu before 1.10, on every state in the \
             database, in any schema."
        )
    } else {
        format!("OpenTofu's creation lock, {what}. It blocks OpenTofu 1.10 and later on every workspace in {table}.")
    }
}

fn name(row: &StateRow) -> String {
    format!("workspace \"{}\" in {}", row.workspace, row.table)
}

/// `pg-KEY-PID-START`. The start tells apart sessions that reuse a pid, and is left out where it is hidden.
fn token(hold: &Hold) -> String {
    let key = if hold.key < 0 { format!("c{}", hold.key.unsigned_abs()) } else { hold.key.to_string() };
    match hold.session.as_ref().map(|session| (session.pid, session.started)) {
        Some((pid, Some(started))) => format!("pg-{key}-{pid}-{:x}", started.as_microsecond()),
        Some((pid, None)) => format!("pg-{key}-{pid}"),
        None => format!("pg-{key}-prepared"),
    }
}
