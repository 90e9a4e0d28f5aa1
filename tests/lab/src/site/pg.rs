use std::sync::Arc;

use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::pg_proxy::PgProxy;
use super::{Hook, Keep, NAME, Site};
use crate::net::block_on;
use crate::{Env, Fixture, Machine, PgDatabase, Postgres, Project, Relay, Tool, env};

pub struct PgSite {
    database: PgDatabase,
    project: Project,
    session: Session,
    proxy: PgProxy,
}

impl PgSite {
    pub fn open(machine: &Machine, tool: Tool) -> Self {
        let database = PgDatabase::create();
        // The fewest that Terraform accepts. Hashing the password is most of what an unoptimised client does.
        let PgDatabase { name, password } = &database;
        database.sql(&format!("SET scram_iterations = 1000; ALTER ROLE {name} PASSWORD '{password}'"));
        Self {
            project: database.project(machine, tool, NAME),
            session: Session::open(&database),
            proxy: PgProxy::to(Postgres::shared().port()),
            database,
        }
    }

    fn through(&self, port: u16) -> Env {
        env([("PG_CONN_STR", self.database.url_at(port))])
    }
}

impl Site for PgSite {
    fn project(&self) -> &Project {
        &self.project
    }

    fn state_bytes(&self) -> Vec<u8> {
        self.session.column(format!("SELECT data FROM {NAME}.states")).concat().into()
    }

    fn locks(&self) -> Vec<String> {
        self.session.column(format!(
            "SELECT format('pg-%s-%s-%s', objid, pid, to_hex((extract(epoch FROM backend_start) * 1e6)::int8))
             FROM pg_locks JOIN pg_stat_activity USING (pid)
             WHERE locktype = 'advisory' AND datname = current_database()
               AND objid::int8 IN (SELECT id FROM {NAME}.states)"
        ))
    }

    fn hook(&self, hook: Hook) {
        self.proxy.hook(hook);
    }

    fn hooked(&self) -> Env {
        self.through(self.proxy.port())
    }

    fn stranding(&self) -> (Env, Keep) {
        let relay = Relay::to(Postgres::shared().port());
        (self.through(relay.port()), Box::new(relay))
    }

    /// A session cannot be brought back, so this is another that holds the same key.
    fn picture(&self) -> Box<dyn Fn() -> Keep + '_> {
        Box::new(|| {
            let session = Session::open(&self.database);
            session.column(format!("SELECT pg_advisory_lock(id) FROM {NAME}.states"));
            Box::new(session)
        })
    }
}

/// A connection as the database's owner. It spares a `psql` for each look.
struct Session(Arc<Client>);

impl Session {
    fn open(database: &PgDatabase) -> Self {
        let mut config: tokio_postgres::Config = database.url().parse().unwrap();
        config.password(&database.password);
        block_on(async move {
            let (client, traffic) = config.connect(NoTls).await.unwrap();
            tokio::spawn(traffic);
            Self(Arc::new(client))
        })
    }

    fn column(&self, sql: String) -> Vec<String> {
        let client = self.0.clone();
        let messages = block_on(async move { client.simple_query(&sql).await }).unwrap();
        let first = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        };
        messages.iter().filter_map(first).collect()
    }
}
