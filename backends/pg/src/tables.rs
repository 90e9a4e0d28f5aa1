//! The state tables of a database, and their rows. The `data` column is never read.

use std::collections::HashMap;

use futures::future::try_join_all;
use tflatch_core::{Error, ErrorKind, Result};
use tokio_postgres::types::Type;

use crate::address::{DEFAULT_TABLE, Table};
use crate::client::{Database, column};
use crate::error;

/// A statement locks each table that it reads, and the server has room for only a few thousand such locks.
const TABLES_PER_STATEMENT: usize = 100;

/// Every table with the backend's three columns. It has no joins, which take a new session longer to plan than to run.
/// The system's own objects have the OIDs below 16384.
const CATALOG: &str = "
    SELECT (SELECT nspname::text FROM pg_catalog.pg_namespace WHERE oid = relnamespace) AS schema, relname::text AS name,
           has_schema_privilege(relnamespace, 'USAGE') AND has_column_privilege(c.oid, columns.id, 'SELECT')
               AND has_column_privilege(c.oid, columns.name, 'SELECT') AS readable,
           coalesce((SELECT pg_get_expr(adbin, adrelid) LIKE '%global_states_id_seq%' FROM pg_catalog.pg_attrdef
                     WHERE adrelid = c.oid AND adnum = columns.id), false) AS global_ids,
           relnatts = 3 AND (SELECT count(*) > 0 FROM pg_catalog.pg_index
                             WHERE indrelid = c.oid AND indisunique AND indkey[0] = columns.name) AS same_shape
    FROM pg_catalog.pg_class c,
         LATERAL (SELECT count(*), min(attnum) FILTER (WHERE attname = 'name') AS name,
                         min(attnum) FILTER (WHERE attname = 'id' AND atttypid IN (20, 21, 23)) AS id
                  FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attname IN ('id', 'name', 'data')) columns
    WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'v') AND relpersistence <> 't' AND NOT relispartition
      AND columns.count = 3 AND columns.id IS NOT NULL";

#[derive(Debug, Clone)]
pub struct StateTable {
    pub table: Table,
    pub readable: bool,
    /// Its ids come from the sequence that all tables made since Terraform 0.15 share.
    pub global_ids: bool,
}

#[derive(Debug, Clone)]
pub struct StateRow<'a> {
    pub table: &'a Table,
    pub id: i64,
    pub workspace: String,
}

/// The tables that look like the backend's. One that is `named` in a configuration needs only the columns.
pub async fn find(database: &Database, named: &[Table]) -> Result<Vec<StateTable>> {
    let named: HashMap<_, _> = named.iter().map(|table| (table.stored(), table)).collect();
    let mut tables = Vec::new();
    for row in database.query(CATALOG, &[]).await?.1 {
        let table = Table { schema: column(&row, "schema")?, name: column(&row, "name")? };
        let (readable, global_ids) = (column(&row, "readable")?, column(&row, "global_ids")?);
        if let Some(&table) = named.get(&table) {
            tables.push(StateTable { table: table.clone(), readable, global_ids });
        } else if table.name == DEFAULT_TABLE || global_ids || column(&row, "same_shape")? {
            tables.push(StateTable { table, readable, global_ids });
        }
    }
    tables.sort_unstable_by(|a, b| a.table.cmp(&b.table));
    Ok(tables)
}

/// The rows of `tables`, or just those with one of `ids`. The statements are sent together, in one round trip.
pub async fn rows<'a>(database: &Database, tables: &[&'a Table], ids: Option<&[i64]>) -> Result<Vec<StateRow<'a>>> {
    let filter = if ids.is_some() { "id = ANY($1)" } else { "$1 IS NULL" };
    let read = async |tables: &[&'a Table]| {
        let select = |(index, table): (usize, &&Table)| {
            let table = table.quoted();
            format!("SELECT {index} AS source, id::int8, name::text FROM {table} WHERE name IS NOT NULL AND {filter}")
        };
        let sql = tables.iter().enumerate().map(select).collect::<Vec<_>>().join(" UNION ALL ");
        let mut found = Vec::new();
        for row in database.query(&sql, &[(&ids, Type::INT8_ARRAY)]).await?.1 {
            let table = usize::try_from(column::<i32>(&row, "source")?).ok().and_then(|index| tables.get(index));
            let (id, workspace) = (column(&row, "id")?, column(&row, "name")?);
            found.extend(table.map(|&table| StateRow { table, id, workspace }));
        }
        Ok::<_, Error>(found)
    };
    let mut statements = Vec::new();
    for chunk in tables.chunks(TABLES_PER_STATEMENT) {
        statements.push(read(chunk));
    }
    let mut rows: Vec<_> = try_join_all(statements).await?.into_iter().flatten().collect();
    rows.sort_unstable_by(|a, b| (a.table, &a.workspace).cmp(&(b.table, &b.workspace)));
    Ok(rows)
}

pub fn missing(database: &Database, wanted: &str, tables: &[StateTable]) -> Error {
    let name = &database.connection.database;
    let error = Error::new(ErrorKind::NoSuchState, format!("database \"{name}\" has no state table {wanted}"));
    let error = if tables.is_empty() {
        error.hint("It has no state tables at all. Check the database, or run `terraform init` first.")
    } else {
        error.hint("Name the schema with -c schema_name=NAME or PG_SCHEMA_NAME.")
    };
    let names = tables.iter().map(|found| found.table.to_string()).collect();
    error::with_near_names(error, "State tables in this database", wanted, names)
}
