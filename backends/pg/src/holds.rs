//! The advisory locks of the database, as `pg_locks` shows them.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use tflatch_core::{Client, Error, ErrorKind, Result, Session};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::address::Place;
use crate::client::{Database, Link, column};
use crate::error::{self, Failure};
use crate::transport::canonical;

/// The creation key of Terraform, and of OpenTofu before 1.10.
pub const TERRAFORM_CREATION_KEY: i64 = -1;

/// The granted one-key advisory locks of this database, as `key`, `pid` and `mode`.
pub const HELD: &str = "
    SELECT (classid::int8 << 32) | objid::int8 AS key, pid, mode FROM pg_catalog.pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND granted
      AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())";

/// Longer than a run holds a key that it is about to give back, which is one round trip of its own, and shorter than
/// the second that a waiting run leaves between attempts.
const PAUSE: Duration = Duration::from_millis(250);
/// A session that has been idle for longer is not in the middle of an attempt.
const REST: Duration = Duration::from_secs(1);
const MOST_READINGS: usize = 4;

/// One key, held by one session.
#[derive(Debug, Clone)]
pub struct Hold {
    pub key: i64,
    /// `None` for a prepared transaction.
    pub session: Option<Session>,
    pub shared: bool,
    /// The start of the session's last statement, if that was a read or write of a state. Never shown.
    pub statement: Option<String>,
    /// The session has done nothing for too long to be in the middle of an attempt.
    at_rest: bool,
}

impl Hold {
    pub fn pid(&self) -> Option<i32> {
        self.session.as_ref().map(|session| session.pid)
    }

    fn is(&self, other: &Self) -> bool {
        let started = |hold: &Self| hold.session.as_ref().and_then(|session| session.started);
        (self.key, self.pid(), started(self)) == (other.key, other.pid(), started(other))
    }
}

pub struct Snapshot {
    pub holds: Vec<Hold>,
    /// The `id` of the state's row, if one was asked for and it exists.
    pub row: Option<i64>,
    pub pooled: bool,
}

impl Snapshot {
    /// Reads until no hold that `matters` can be a passing one. Every attempt takes the creation key for an instant,
    /// and an attempt refused by the creation key takes the row's key for an instant.
    pub async fn settled(
        database: &Database,
        place: Option<&Place>,
        matters: impl Fn(&Self, i64) -> bool,
    ) -> Result<Self, Failure> {
        Self::settle(|| Self::take(database, place), matters).await
    }

    async fn settle<F: Future<Output = Result<Self, Failure>>>(
        mut take: impl FnMut() -> F,
        matters: impl Fn(&Self, i64) -> bool,
    ) -> Result<Self, Failure> {
        let mut earlier = Vec::new();
        for _ in 1..MOST_READINGS {
            let now = take().await?;
            let lasting = |hold: &Hold| hold.at_rest || earlier.iter().any(|seen| hold.is(seen));
            if now.holds.iter().all(|hold| !matters(&now, hold.key) || lasting(hold)) {
                return Ok(now);
            }
            earlier = now.holds;
            tokio::time::sleep(PAUSE).await;
        }
        // The key keeps changing hands. Whoever has it now does hold it.
        take().await
    }

    /// One statement, so that a pooler or a load balancer cannot answer its parts from different sessions. A new
    /// session is slow to plan views, sorts and operators, so it has few: `pg_stat_activity` is read by its function.
    async fn take(database: &Database, place: Option<&Place>) -> Result<Self, Failure> {
        let row = match place {
            Some(place) => format!("SELECT id FROM {} WHERE name = $1 LIMIT 1", place.table.quoted()),
            None => "SELECT 0 WHERE $1 IS NOT NULL".to_owned(),
        };
        let sql = format!(
            "SELECT us.*, held.key, held.pid, held.mode = 'ShareLock' AS shared,
                    pg_get_userbyid(a.usesysid)::text AS usename,
                    a.application_name, a.client_addr, a.client_port, a.backend_start, a.state, a.state_change,
                    left(substring(a.query FROM '^(?:SELECT data FROM|INSERT INTO) (\".*)'), 256) AS statement
             FROM (SELECT pg_is_in_recovery() AS standby, pg_backend_pid() AS our_pid, ({row})::int8 AS row_id,
                          inet_client_addr() AS our_addr, inet_client_port() AS our_port, now()) us
             LEFT JOIN (({HELD}) held LEFT JOIN pg_catalog.pg_stat_get_activity(held.pid) a ON a.pid = held.pid) ON true"
        );
        let workspace = place.map(|place| &place.workspace);
        let (link, rows) = database.query(&sql, &[(&workspace, Type::TEXT)]).await?;
        Self::from_rows(database, &link, &rows).map_err(Failure::Other)
    }

    fn from_rows(database: &Database, link: &Link, rows: &[Row]) -> Result<Self> {
        let us = rows.first().ok_or_else(|| Error::new(ErrorKind::Backend, "the server's answer is empty"))?;
        if column(us, "standby")? {
            return Err(error::standby(&database.connection));
        }
        let pooled = link.announced_pid != Some(column(us, "our_pid")?);
        let seen_at = socket(column(us, "our_addr")?, column(us, "our_port")?);
        let untranslated = !pooled && link.ends.is_some_and(|ends| Some(ends.local) == seen_at);

        let now: SystemTime = column(us, "now")?;
        let mut holds = Vec::new();
        for row in rows {
            let Some(key) = column(row, "key")? else { continue };
            let started = column::<Option<SystemTime>>(row, "backend_start")?;
            let client = match socket(column(row, "client_addr")?, column(row, "client_port")?) {
                Some(address) => Client::Tcp(address),
                None if started.is_some() => Client::Unix,
                None => Client::Hidden,
            };
            // A pooled session shows the name and statement of its latest client, which may be us.
            let own =
                |name| column(row, name).map(|text: Option<String>| text.filter(|text| !pooled && !text.is_empty()));
            let (role, application_name) = (column(row, "usename")?, own("application_name")?);
            let session = column::<Option<i32>>(row, "pid")?.map(|pid| Session {
                pid,
                role,
                client,
                application_name,
                started: started.and_then(|time| Timestamp::try_from(time).ok()),
                server: link.ends.map(|ends| ends.server),
                untranslated,
                pooled,
            });
            let idle = column::<Option<&str>>(row, "state")? == Some("idle");
            let unchanged = column::<Option<_>>(row, "state_change")?.and_then(|time| now.duration_since(time).ok());
            holds.push(Hold {
                key,
                session,
                shared: column(row, "shared")?,
                statement: own("statement")?,
                at_rest: idle && unchanged > Some(REST),
            });
        }
        holds.sort_by_key(|hold| (hold.key, hold.pid()));
        Ok(Self { holds, row: column(us, "row_id")?, pooled })
    }

    pub fn holding(&self, key: i64) -> impl Iterator<Item = &Hold> {
        // They are in order of key.
        let first = self.holds.partition_point(|hold| hold.key < key);
        self.holds.iter().skip(first).take_while(move |hold| hold.key == key)
    }

    pub fn warnings(&self) -> Vec<String> {
        let pooler = "This connection goes through a pooler. If it pools by transaction, state locking is not safe: \
                      a second run can start beside a live one, and a lock can outlast its run. Point conn_str at \
                      PostgreSQL itself, or at a pool in session mode.";
        self.pooled.then(|| pooler.to_owned()).into_iter().collect()
    }
}

fn socket(address: Option<IpAddr>, port: Option<i32>) -> Option<SocketAddr> {
    Some(canonical(SocketAddr::new(address?, port?.try_into().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROW: i64 = 7;
    const AT_REST: i32 = 100;

    /// Settles on readings of `(key, pid)`. Gives the pids of the answer, and how many readings it took.
    async fn settle(readings: &[&[(i64, i32)]]) -> (Vec<i32>, usize) {
        let hold = |&(key, pid): &(i64, i32)| {
            let session = Session {
                pid,
                role: None,
                client: Client::Hidden,
                application_name: None,
                started: None,
                server: None,
                untranslated: false,
                pooled: false,
            };
            Hold { key, session: Some(session), shared: false, statement: None, at_rest: pid == AT_REST }
        };
        let mut taken = 0;
        let take = || {
            taken += 1;
            let holds = readings[taken - 1].iter().map(hold).collect();
            async { Ok(Snapshot { holds, row: Some(ROW), pooled: false }) }
        };
        let answer = Snapshot::settle(take, |_, key| [ROW, TERRAFORM_CREATION_KEY].contains(&key)).await;
        (answer.ok().unwrap().holds.iter().filter_map(Hold::pid).collect(), taken)
    }

    #[tokio::test]
    async fn one_reading_is_enough_unless_a_hold_that_matters_is_fresh() {
        assert_eq!(settle(&[&[]]).await, (vec![], 1));
        assert_eq!(settle(&[&[(ROW, AT_REST)]]).await, (vec![AT_REST], 1));
        assert_eq!(settle(&[&[(99, 1)]]).await, (vec![1], 1));
        assert_eq!(settle(&[&[(ROW, 1)], &[(ROW, 1)]]).await, (vec![1], 2));
    }

    #[tokio::test]
    async fn a_key_held_for_an_instant_is_not_a_lock() {
        assert_eq!(settle(&[&[(-1, 1)], &[]]).await, (vec![], 2));
        assert_eq!(settle(&[&[(-1, AT_REST), (ROW, 1)], &[(-1, AT_REST)]]).await, (vec![AT_REST], 2));
    }

    #[tokio::test]
    async fn a_key_that_changes_hands_is_never_free() {
        assert_eq!(settle(&[&[(ROW, 1)], &[(ROW, 2)], &[(ROW, 2)]]).await, (vec![2], 3));
        assert_eq!(settle(&[&[(ROW, 1)], &[(ROW, 2)], &[(ROW, 3)], &[(ROW, 4)]]).await, (vec![4], 4));
    }
}
