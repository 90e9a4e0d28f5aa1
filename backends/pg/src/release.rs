//! Ends the session that holds a lock. No other session can release it.

use std::time::{Duration, SystemTime};

use tflatch_core::{Error, ErrorKind, Lock, Released, Result, Session};
use tokio::time::{Instant, sleep};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use crate::address::quote;
use crate::client::{Database, Parameters};
use crate::error::Failure;
use crate::holds::HELD;
use crate::lock::KEY;

const POLL: Duration = Duration::from_millis(20);

pub async fn release(database: &Database, lock: &Lock) -> Result<Released> {
    let (Some(session), Some(key)) = (lock.session(), lock.handle(KEY).and_then(|key| key.parse::<i64>().ok())) else {
        return Err(Error::new(ErrorKind::Unsupported, "the lock belongs to a prepared transaction, not to a session")
            .hint("Find it in pg_prepared_xacts, and have its application commit it or roll it back."));
    };
    let user = quote(&database.connection.user);
    let Some(started) = session.started.and_then(|time| SystemTime::try_from(time).ok()) else {
        let message = format!("role {user} may not see when the session began, so cannot tell it from a newer one");
        return Err(Error::new(ErrorKind::Denied, message)
            .hint(format!("{}, or run: GRANT pg_read_all_stats, pg_signal_backend TO {user};", as_holder(session))));
    };

    let that_session = format!(
        "FROM ({HELD}) held JOIN pg_catalog.pg_stat_activity a USING (pid)
         WHERE pid = $1 AND a.backend_start = $2 AND held.key = $3"
    );
    let parameters: Parameters = &[(&session.pid, Type::INT4), (&started, Type::TIMESTAMPTZ), (&key, Type::INT8)];
    let find = format!("SELECT pid {that_session}");
    // The release cannot be repeated, so this is where a connection lost during the prompt is replaced.
    database.query(&find, parameters).await?;

    // In the select list, the call runs only for a row that passed every condition.
    let lost = match database.send(&format!("SELECT pg_terminate_backend(pid) {that_session}"), parameters).await {
        Ok((_, rows)) if rows.is_empty() => return Ok(Released::Changed),
        Ok(_) => None,
        // A pooler may have run the statement in the very session that it ended.
        Err(Failure::Lost(error)) => Some(error),
        Err(Failure::Refused(SqlState::INSUFFICIENT_PRIVILEGE, refusal)) => {
            return Err(refusal
                .hint(format!("{}, or run: GRANT pg_signal_backend TO {user};", as_holder(session)))
                .hint("Only a superuser can end a superuser's session."));
        }
        Err(other) => return Err(other.into()),
    };

    // The signal is only a request: the lock goes when the session has acted on it.
    let waiting = Instant::now();
    while !database.query(&find, parameters).await?.1.is_empty() {
        if waiting.elapsed() >= database.timeout {
            let warning = format!("Session {} was told to end, but is still there.", session.pid);
            return lost.map_or(Ok(Released::Sent { warnings: vec![warning] }), Err);
        }
        sleep(POLL).await;
    }
    Ok(Released::Sent { warnings: Vec::new() })
}

fn as_holder(session: &Session) -> String {
    format!("Connect as {}", session.role.as_deref().map_or("the holder's role".to_owned(), quote))
}
