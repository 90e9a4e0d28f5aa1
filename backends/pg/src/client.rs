//! One connection, made on first use and again when it is lost.
//!
//! Through a pooler our statements may run in anyone's session, the holder's included. So each is a single unnamed
//! statement, and none sets, prepares or locks anything.

use std::sync::Arc;
use std::time::Duration;

use secrecy::ExposeSecret;
use tflatch_core::{Config, Env, Error, ErrorKind, Result};
use tokio::sync::Mutex;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{NoTls, Row};

use crate::error::{self, Failure};
use crate::settings::Connection;
use crate::transport::{self, Ends};
use crate::{pgpass, tls};

pub type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

pub struct Database {
    pub connection: Connection,
    pub timeout: Duration,
    env: Env,
    link: Mutex<Option<Arc<Link>>>,
}

/// An open connection.
pub struct Link {
    client: tokio_postgres::Client,
    task: AbortHandle,
    pub ends: Option<Ends>,
    /// The process ID that we were greeted with. A pooler makes one up.
    pub announced_pid: Option<i32>,
}

impl Database {
    pub fn new(config: &Config) -> Result<Self> {
        let connection = Connection::of(config)?;
        Ok(Self { connection, timeout: config.timeout, env: config.env.clone(), link: Mutex::default() })
    }

    /// Runs a statement that changes nothing, once more if the connection turns out to be lost.
    pub async fn query(&self, sql: &str, parameters: Parameters<'_>) -> Result<(Arc<Link>, Vec<Row>), Failure> {
        match self.send(sql, parameters).await {
            Err(Failure::Lost(_)) => self.send(sql, parameters).await,
            answer => answer,
        }
    }

    /// Runs a statement at most once.
    pub async fn send(&self, sql: &str, parameters: Parameters<'_>) -> Result<(Arc<Link>, Vec<Row>), Failure> {
        let link = self.link().await.map_err(Failure::Other)?;
        let failure = match timeout(self.timeout, link.client.query_typed(sql, parameters)).await {
            Ok(Ok(rows)) => return Ok((link, rows)),
            Ok(Err(cause)) => Failure::of(&self.connection, &cause),
            Err(_) => Failure::Other(error::timed_out(&self.connection, self.timeout)),
        };
        if !matches!(failure, Failure::Refused(..)) {
            link.task.abort();
            self.link.lock().await.take_if(|current| Arc::ptr_eq(current, &link));
        }
        Err(failure)
    }

    async fn link(&self) -> Result<Arc<Link>> {
        let mut current = self.link.lock().await;
        if let Some(link) = current.as_ref().filter(|link| !link.client.is_closed()) {
            return Ok(link.clone());
        }
        match self.connect(&self.connection.database).await {
            Ok(link) => Ok(current.insert(Arc::new(link)).clone()),
            Err(error) if error.kind == ErrorKind::NoSuchState => {
                let names = timeout(self.timeout, self.database_names()).await.ok().flatten().unwrap_or_default();
                Err(error::with_near_names(error, "Databases on this server", &self.connection.database, names))
            }
            Err(error) => Err(error),
        }
    }

    async fn database_names(&self) -> Option<Vec<String>> {
        let link = self.connect("postgres").await.ok()?;
        let sql = "SELECT datname::text FROM pg_catalog.pg_database WHERE datallowconn AND NOT datistemplate";
        link.client.query_typed(sql, &[]).await.ok()?.iter().map(|row| row.try_get(0).ok()).collect()
    }

    async fn connect(&self, database: &str) -> Result<Link> {
        let connection = &self.connection;
        let limit = connection.connect_timeout()?.map_or(self.timeout, |limit| limit.min(self.timeout));
        let tls = tls::configure(connection, &self.env)?;
        let password = pgpass::find(connection, &self.env);

        let mut startup = tokio_postgres::Config::new();
        // The stream that it is given is already encrypted.
        startup.ssl_mode(SslMode::Disable).user(&connection.user).dbname(database);
        if let Some(secret) = &password.secret {
            startup.password(secret.expose_secret());
        }
        if let Some(options) = connection.options() {
            startup.options(options);
        }
        let connect = async {
            let (stream, ends) = transport::open(connection, tls.as_ref()).await?;
            let started = startup.connect_raw(stream, NoTls).await;
            let (client, traffic) = started.map_err(|cause| error::at_startup(connection, &password, &cause))?;
            let task = tokio::spawn(traffic).abort_handle();
            Ok(Link { announced_pid: announced_pid(&client).await, client, task, ends })
        };
        timeout(limit, connect).await.map_err(|_| error::timed_out(connection, limit))?
    }
}

/// The driver shows this pid only inside a cancel request, so have it write one to memory. Nothing is sent.
async fn announced_pid(client: &tokio_postgres::Client) -> Option<i32> {
    let mut request = Vec::new();
    let memory = tokio::io::join(tokio::io::empty(), &mut request);
    client.cancel_token().cancel_query_raw(memory, NoTls).await.ok()?;
    Some(i32::from_be_bytes(request.get(8..12)?.try_into().ok()?))
}

/// A column's value, where another type would be the server's fault and must not be a panic.
pub fn column<'a, T: FromSql<'a>>(row: &'a Row, name: &str) -> Result<T> {
    row.try_get(name)
        .map_err(|_| Error::new(ErrorKind::Backend, format!("the server's answer has an unexpected `{name}`")))
}
