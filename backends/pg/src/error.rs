//! Failures, named for what the person has to do about them.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use rustls::CertificateError;
use tflatch_core::{Error, ErrorKind};
use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::address::{Table, quote};
use crate::pgpass::Password;
use crate::settings::Connection;

/// Why a statement gave no rows.
pub enum Failure {
    /// The server refused it, and the connection is still good.
    Refused(SqlState, Error),
    /// The connection ended. The statement may or may not have run.
    Lost(Error),
    Other(Error),
}

impl Failure {
    pub fn of(connection: &Connection, cause: &tokio_postgres::Error) -> Self {
        let server = connection.server();
        match cause.as_db_error() {
            Some(refusal)
                if refusal.parsed_severity().map_or(refusal.severity() == "ERROR", |s| s == Severity::Error) =>
            {
                let denied = *refusal.code() == SqlState::INSUFFICIENT_PRIVILEGE;
                let kind = if denied { ErrorKind::Denied } else { ErrorKind::Backend };
                Self::Refused(refusal.code().clone(), Error::new(kind, format!("{server} answered: {}", said(refusal))))
            }
            _ => Self::Lost(
                Error::new(ErrorKind::Unreachable, format!("the connection to {server} was lost: {}", describe(cause)))
                    .hint("Run the command again."),
            ),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Refused(_, error) | Failure::Lost(error) | Failure::Other(error)) = failure;
        error
    }
}

fn said(refusal: &DbError) -> &str {
    refusal.message().trim_end_matches('.')
}

fn describe(cause: &tokio_postgres::Error) -> String {
    match (cause.as_db_error(), cause.source()) {
        (Some(refusal), _) => said(refusal).to_owned(),
        (None, Some(source)) => source.to_string(),
        (None, None) => cause.to_string(),
    }
}

pub fn at_startup(connection: &Connection, password: &Password, cause: &tokio_postgres::Error) -> Error {
    let Connection { user, database, .. } = connection;
    let server = connection.server();
    let Some(refusal) = cause.as_db_error() else {
        return match (cause.source().and_then(|source| source.downcast_ref()), describe(cause)) {
            (Some(cause), _) => unreachable(connection, cause),
            (None, text) if text == "password missing" => {
                Error::new(ErrorKind::Credentials, format!("{server} wants a password for user \"{user}\""))
                    .hint(&password.origin)
            }
            (None, text) => unreachable(connection, &io::Error::other(text)),
        };
    };
    let (code, text) = (refusal.code(), said(refusal));
    let refused = |kind| Error::new(kind, format!("{server} refused the connection: {text}"));
    // PgBouncer gives all its own refusals one code, so those go by their text.
    if *code == SqlState::INVALID_CATALOG_NAME || text.starts_with("no such database") {
        Error::new(ErrorKind::NoSuchState, format!("{server} has no database \"{database}\""))
            .hint("Check the database in conn_str or PGDATABASE. With neither, it is the user's name.")
    } else if *code == SqlState::INVALID_PASSWORD || text.ends_with("authentication failed") {
        refused(ErrorKind::Credentials).hint(&password.origin)
    } else if *code == SqlState::INVALID_AUTHORIZATION_SPECIFICATION {
        refused(ErrorKind::Credentials)
            .hint("Check the user, sslmode and client certificate against the server's pg_hba.conf.")
    } else if *code == SqlState::INSUFFICIENT_PRIVILEGE && text.contains("database") {
        refused(ErrorKind::Denied).hint(format!(
            "Run: GRANT CONNECT ON DATABASE {} TO {};",
            quote(database),
            quote(user)
        ))
    } else if matches!(code.code().get(..2), Some("53" | "57")) || connection.options().is_none() {
        refused(ErrorKind::Unreachable).hint("Check the server's log, then run the command again.")
    } else {
        let hint = "A key in conn_str that the driver does not know is sent to the server as a run-time parameter.";
        if connection.keys_may_be_secret {
            Error::config(format!("{server} refused the connection's settings (SQLSTATE {})", code.code()))
                .hint(hint)
                .hint("The server's words could quote part of the password. To see them, move it to PGPASSWORD.")
        } else {
            refused(ErrorKind::Config).hint(hint)
        }
    }
}

pub fn unreachable(connection: &Connection, cause: &io::Error) -> Error {
    let server = connection.server();
    let Some(tls) = cause.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) else {
        return Error::new(ErrorKind::Unreachable, format!("could not connect to {server}: {cause}"))
            .hint("Check the host and port in conn_str, PGHOST and PGPORT, and any VPN or tunnel on the way.");
    };
    let hint = match tls {
        rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => "Connect by one of the certificate's alternative names, or use sslmode=verify-ca.",
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "Name the authority that signed it in sslrootcert, PGSSLROOTCERT or SSL_CERT_FILE."
        }
        rustls::Error::InvalidCertificate(_) => "Check the server's certificate and this machine's clock.",
        _ => "Check sslcert and sslkey, and that the server offers TLS 1.2 or later.",
    };
    Error::new(ErrorKind::Unreachable, format!("TLS with {server} failed: {tls}")).hint(hint)
}

pub fn timed_out(connection: &Connection, limit: Duration) -> Error {
    Error::new(ErrorKind::Unreachable, format!("{} did not answer within {limit:?}", connection.server()))
        .hint("Check any firewall, VPN or tunnel on the way, or allow longer with --timeout and connect_timeout.")
}

pub fn standby(connection: &Connection) -> Error {
    Error::new(
        ErrorKind::Unreliable,
        format!("{} is a standby, which cannot see the primary's locks", connection.server()),
    )
    .hint("Connect to the primary (the writer endpoint).")
}

pub fn unreadable(connection: &Connection, table: &Table) -> Error {
    let user = quote(&connection.user);
    Error::new(ErrorKind::Denied, format!("role {user} may not read the table {table}")).hint(format!(
        "Run: GRANT USAGE ON SCHEMA {} TO {user}; GRANT SELECT (id, name) ON {} TO {user};",
        quote(&table.schema),
        table.quoted()
    ))
}

/// Adds a hint with the few `names` that are most like `wanted`.
pub fn with_near_names(mut error: Error, heading: &str, wanted: &str, mut names: Vec<String>) -> Error {
    const SHOWN: usize = 5;
    tflatch_core::nearest_first(&mut names, wanted);
    if !names.is_empty() {
        error.hints.insert(0, format!("{heading}, nearest first: {}.", some_of(&names, SHOWN)));
    }
    error
}

/// The first `shown` names, and a count of the rest.
pub fn some_of(names: &[String], shown: usize) -> String {
    match names.split_at_checked(shown) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
