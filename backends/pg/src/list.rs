//! The states of a database and their locks, in a fixed number of round trips.

use std::collections::{BTreeMap, HashSet};

use tflatch_core::{DEFAULT_WORKSPACE, Entry, Error, Extent, Listing, Result, Selection, Tool};

use crate::address::{self, DEFAULT_TABLE, Namer, Place, Table, stored};
use crate::client::Database;
use crate::error;
use crate::holds::{Hold, Snapshot};
use crate::lock::{self, Survey};
use crate::read::{blocks, creation_keys, not_blocking};
use crate::tables::{self, StateTable};

/// The tables that a selection covers. `None` matches any name.
struct Pattern {
    schema: Option<String>,
    name: Option<String>,
}

impl Pattern {
    fn of(selection: &Selection) -> Result<Self> {
        let Table { schema, name } = Place::of(&selection.config)?.table;
        let keep = |setting, value| match selection.extent {
            Extent::Workspaces => Some(value),
            Extent::Address => selection.config.settings.text(setting),
            Extent::Store => None,
        };
        Ok(Self { schema: keep("schema_name", schema), name: keep("table_name", name) })
    }

    fn exact(&self) -> Option<Table> {
        Some(Table { schema: self.schema.clone()?, name: self.name.clone()? })
    }

    fn covers(&self, table: &Table) -> bool {
        let fits =
            |wanted: &Option<String>, name| wanted.as_deref().is_none_or(|wanted| stored(wanted) == stored(name));
        fits(&self.schema, &table.schema) && fits(&self.name, &table.name)
    }

    /// Why nothing that it names can be listed, if so.
    fn failure(&self, database: &Database, tables: &[StateTable]) -> Option<Error> {
        let mut covered = tables.iter().filter(|found| self.covers(&found.table)).peekable();
        match covered.peek().copied() {
            None if self.schema.is_none() && self.name.is_none() => None,
            None => {
                let [schema, name] = [&self.schema, &self.name].map(|part| part.as_deref().unwrap_or("*"));
                Some(tables::missing(database, &format!("{schema}.{name}"), tables))
            }
            Some(_) if covered.any(|found| found.readable) => None,
            Some(first) => Some(error::unreadable(&database.connection, &first.table)),
        }
    }
}

/// A table that is listed.
struct Listed {
    selection: usize,
    tool: Option<Tool>,
    /// The selection's own workspace.
    workspace: String,
    namer: Namer,
    entries: Vec<Entry>,
}

impl Listed {
    fn entry(&self, workspace: &str) -> Entry {
        Entry { state: self.namer.state(workspace), selection: self.selection, locks: Vec::new() }
    }

    fn position(&self, workspace: &str) -> Option<usize> {
        self.entries.iter().position(|entry| entry.state.workspace == workspace)
    }

    fn has_chosen_workspace(&self) -> bool {
        self.workspace != DEFAULT_WORKSPACE && self.position(&self.workspace).is_some()
    }

    /// Where a creation lock is shown: `-w` keeps only this workspace, which may be the one that has no row yet.
    fn own_entry(&mut self) -> &mut Entry {
        let index = self.position(&self.workspace);
        if index.is_none() {
            self.entries.insert(0, self.entry(&self.workspace));
        }
        &mut self.entries[index.unwrap_or(0)]
    }
}

pub async fn list(database: &Database, selections: &[Selection]) -> Result<Listing> {
    let connection = &database.connection;
    let patterns = selections.iter().map(Pattern::of).collect::<Result<Vec<_>>>()?;
    let tables = tables::find(database, &patterns.iter().filter_map(Pattern::exact).collect::<Vec<_>>()).await?;

    let failure = |(index, pattern): (usize, &Pattern)| Some((index, pattern.failure(database, &tables)?));
    let mut failures: Vec<_> = patterns.iter().enumerate().filter_map(failure).collect();
    let failed: HashSet<_> = failures.iter().map(|(selection, _)| *selection).collect();
    let (mut listed, mut unlisted, mut warnings) = (BTreeMap::new(), Vec::new(), Vec::new());
    for StateTable { table, readable, global_ids } in &tables {
        match (patterns.iter().position(|pattern| pattern.covers(table)), readable) {
            (Some(selection), true) => {
                let config = &selections[selection].config;
                let (tool, namer) = (address::tool(config), Namer::new(connection, table));
                let workspace = config.workspace.clone();
                listed.insert(table, Listed { selection, tool, workspace, namer, entries: Vec::new() });
            }
            (Some(selection), false) if !failed.contains(&selection) => {
                let error = error::unreadable(connection, table);
                if table.name == DEFAULT_TABLE || *global_ids {
                    failures.push((selection, error));
                } else {
                    warnings.push(format!("A table with the columns of a state table is not listed: {error}."));
                }
            }
            (None, true) => unlisted.push(table),
            (_, false) => {}
        }
    }

    let rows = tables::rows(database, &listed.keys().copied().collect::<Vec<_>>(), None).await?;
    let creation: HashSet<_> = listed.keys().flat_map(|table| creation_keys(table)).collect();
    let ids: HashSet<_> = rows.iter().map(|row| row.id).collect();
    let matters = |key| ids.contains(&key) || creation.contains(&key);
    let snapshot = Snapshot::settled(database, None, |_, key| matters(key)).await?;

    let keys: Vec<_> = snapshot.holds.iter().map(|hold| hold.key).collect();
    let mut held_rows: Vec<_> = rows.iter().filter(|row| snapshot.holding(row.id).next().is_some()).cloned().collect();
    if keys.iter().any(|key| matters(*key)) {
        held_rows.extend(tables::rows(database, &unlisted, Some(&keys)).await?);
        held_rows.sort_unstable_by(|a, b| (a.table, &a.workspace).cmp(&(b.table, &b.workspace)));
    }
    let survey = Survey { connection, snapshot: &snapshot, tables: &tables, held_rows: &held_rows };

    for row in &rows {
        let Some(table) = listed.get_mut(row.table) else { continue };
        let mut entry = table.entry(&row.workspace);
        entry.locks.extend(snapshot.holding(row.id).map(|hold| survey.row_lock(hold, row.table, &entry.state)));
        table.entries.push(entry);
    }
    warnings.extend(snapshot.warnings());
    for hold in snapshot.holds.iter().filter(|hold| creation.contains(&hold.key)) {
        warnings.extend(show_once(&survey, hold, &mut listed));
    }
    Ok(Listing { entries: listed.into_values().flat_map(|table| table.entries).collect(), failures, warnings })
}

/// Puts a creation lock on one of the states that it blocks, if possible one that was chosen or is being created,
/// and gives a warning that speaks for the rest.
fn show_once(survey: &Survey, hold: &Hold, listed: &mut BTreeMap<&Table, Listed>) -> Option<String> {
    let worked_on = survey.worked_on(hold);
    let rank = |table: &Table, listed: &Listed| {
        let has_default = listed.position(DEFAULT_WORKSPACE).is_some();
        (!blocks(hold.key, listed.tool), !listed.has_chosen_workspace(), worked_on != Some(table), has_default)
    };
    let (table, listed) = listed
        .iter_mut()
        .filter(|(table, _)| creation_keys(table).contains(&hold.key))
        .min_by_key(|(table, listed)| rank(table, listed))?;
    if !blocks(hold.key, listed.tool) {
        return Some(not_blocking(hold.key, table));
    }
    let entry = listed.own_entry();
    entry.locks.push(survey.creation_lock(hold, table, &entry.state));
    Some(format!(
        "One lock is listed once, under {table}, but reaches further. It is {}",
        lock::creation(hold.key, table)
    ))
}
