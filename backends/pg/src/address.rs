//! Where a state is kept, and how that is written down.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tflatch_core::{Address, Config, Error, Locator, Result, Settings, State, StateKey, Tool};

use crate::conninfo::{self, Url};
use crate::settings::Connection;
use crate::tls::Mode;

pub const BACKEND: &str = "pg";
const DEFAULT_SCHEMA: &str = "terraform_remote_state";
/// The only table name that Terraform knows. OpenTofu can be given another.
pub const DEFAULT_TABLE: &str = "states";

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const VALUE: &AsciiSet = &SEGMENT.remove(b'/');

/// A connection URL, whose path may go on to `/SCHEMA` or `/SCHEMA/TABLE`.
pub fn parse(text: &str) -> Option<Result<Address>> {
    let url = Url::split(text)?;
    Some(conninfo::parse(text).and_then(|_| {
        let mut path = url.path.trim_end_matches('/').split('/');
        let database = path.next().unwrap_or_default();
        let conn_str = format!("postgres://{}/{database}?{}", url.authority, url.query);
        let mut settings = Settings::from_iter([("conn_str", conn_str)]);
        for (name, segment) in ["schema_name", "table_name"].into_iter().zip(&mut path) {
            settings.set(name, conninfo::decode(segment)?);
        }
        match path.next() {
            None => Ok(Address { settings, workspace: None }),
            Some(_) => Err(Error::config("the address has too many parts")
                .hint("Write it as postgres://HOST/DATABASE/SCHEMA, and name a workspace with -w.")),
        }
    }))
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Table {
    pub schema: String,
    pub name: String,
}

impl Table {
    /// For use in a statement.
    pub fn quoted(&self) -> String {
        format!("{}.{}", quote(&self.schema), quote(&self.name))
    }

    /// The creation key of OpenTofu 1.10 and later: the negated FNV-1 of both names.
    pub fn creation_key(&self) -> i64 {
        let bytes = self.schema.bytes().chain([0]).chain(self.name.bytes());
        -i64::from(bytes.fold(0x811c_9dc5_u32, |hash, byte| hash.wrapping_mul(0x0100_0193) ^ u32::from(byte)))
    }

    /// As the catalog has it.
    pub fn stored(&self) -> Self {
        Self { schema: stored(&self.schema).to_owned(), name: stored(&self.name).to_owned() }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

/// The server cuts identifiers to 63 bytes.
pub fn stored(identifier: &str) -> &str {
    &identifier[..identifier.floor_char_boundary(63)]
}

pub fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

/// One state in a database, and the tool that locks it if that is certain.
pub struct Place {
    pub table: Table,
    pub workspace: String,
    pub tool: Option<Tool>,
}

impl Place {
    pub fn of(config: &Config) -> Result<Self> {
        let table_variables: &[&str] = if config.tool == Some(Tool::Terraform) { &[] } else { &["PG_TABLE_NAME"] };
        let table = Table {
            schema: config.text("schema_name", &["PG_SCHEMA_NAME"]).unwrap_or_else(|| DEFAULT_SCHEMA.to_owned()),
            name: config.text("table_name", table_variables).unwrap_or_else(|| DEFAULT_TABLE.to_owned()),
        };
        if [&table.schema, &table.name, &config.workspace].iter().any(|name| name.contains('\0')) {
            return Err(Error::config("the schema, table or workspace name has a zero byte")
                .hint("Check schema_name, table_name and the workspace."));
        }
        Ok(Self { table, workspace: config.workspace.clone(), tool: tool(config) })
    }

    pub fn state(&self, connection: &Connection) -> State {
        Namer::new(connection, &self.table).state(&self.workspace)
    }
}

/// OpenTofu 1.10 and later save `index_name` even when it is unset, and no other tool can then run in that directory.
pub fn tool(config: &Config) -> Option<Tool> {
    config.tool.or(config.settings.iter().any(|(name, _)| name == "index_name").then_some(Tool::OpenTofu))
}

/// Names the states of one table.
pub struct Namer {
    address: String,
    server: String,
    table: String,
    locator: Locator,
}

impl Namer {
    pub fn new(connection: &Connection, table: &Table) -> Self {
        let mut path = vec![connection.database.as_str(), &table.schema];
        let mut settings = vec![("schema_name", table.schema.clone())];
        if table.name != DEFAULT_TABLE {
            path.push(&table.name);
            settings.push(("table_name", table.name.clone()));
        }
        let user = format!("{}@", utf8_percent_encode(&connection.user, SEGMENT));
        Self {
            address: url(connection, "", &path, Vec::new()),
            server: connection.canonical(),
            table: table.stored().quoted(),
            locator: Locator { target: url(connection, &user, &[&connection.database], kept(connection)), settings },
        }
    }

    pub fn key(&self, workspace: &str) -> StateKey {
        StateKey { backend: BACKEND, server: self.server.clone(), name: format!("{}/{workspace}", self.table) }
    }

    pub fn state(&self, workspace: &str) -> State {
        State {
            backend: BACKEND,
            address: self.address.clone(),
            workspace: workspace.to_owned(),
            key: self.key(workspace),
            locator: self.locator.clone(),
        }
    }
}

/// The settings that a pasted URL needs and that are certainly not secret.
fn kept(connection: &Connection) -> Vec<(&'static str, String)> {
    let mode = connection.get("sslmode").filter(|mode| Mode::parse(mode).is_ok());
    let mut kept: Vec<_> = mode.map(|mode| ("sslmode", mode.to_owned())).into_iter().collect();
    kept.extend(connection.get("role").map(|role| ("role", role.to_owned())));
    for key in ["sslrootcert", "sslcert", "sslkey"] {
        // With `sslinline` these are the certificates and the key themselves.
        let path = connection.get(key).filter(|value| !value.contains("-----"));
        let path = path.and_then(|path| std::path::absolute(connection.dir.join(path)).ok());
        kept.extend(path.map(|path| (key, path.display().to_string())));
    }
    kept
}

fn url(connection: &Connection, user: &str, path: &[&str], mut query: Vec<(&'static str, String)>) -> String {
    let mut url = format!("postgres://{user}");
    if connection.is_socket() {
        query.splice(..0, [("host", connection.host.clone()), ("port", connection.port.to_string())]);
    } else {
        url += &connection.server().replace('%', "%25");
    }
    url.extend(path.iter().map(|segment| format!("/{}", utf8_percent_encode(segment, SEGMENT))));
    for (index, (key, value)) in query.iter().enumerate() {
        url += &format!("{}{key}={}", if index == 0 { '?' } else { '&' }, utf8_percent_encode(value, VALUE));
    }
    url
}
