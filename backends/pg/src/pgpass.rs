//! The password, from the settings or the password file.

use std::fs;

use secrecy::SecretString;
use tflatch_core::Env;

use crate::platform;
use crate::settings::Connection;

pub struct Password {
    pub secret: Option<SecretString>,
    /// A sentence on where it came from, or why there is none.
    pub origin: String,
}

pub fn find(connection: &Connection, env: &Env) -> Password {
    if let Some(secret) = connection.password() {
        let origin = "The password came from the connection string or, if that has none, from PGPASSWORD.".to_owned();
        return Password { secret: Some(secret), origin };
    }
    let none = |why: String| Password {
        secret: None,
        origin: format!("Put the password in PGPASSWORD, conn_str or a password file{why}."),
    };
    let named = connection.get("passfile").or_else(|| env.get("PGPASSFILE")).map(|path| connection.dir.join(path));
    let Some(path) = named.or_else(|| Some(platform::home(env)?.join(".pgpass"))) else {
        return none(String::new());
    };
    let shown = path.display();
    match fs::metadata(&path).and_then(|metadata| Ok((platform::is_private(&metadata), fs::read(&path)?))) {
        Err(error) => none(format!(" ({shown}: {})", error.kind())),
        Ok((false, _)) => none(format!(" ({shown} is ignored because others can use it: run chmod 600 on it)")),
        Ok((true, bytes)) => match lookup(&tflatch_core::decode(&bytes), connection) {
            Some(secret) => Password { secret: Some(secret), origin: format!("The password came from {shown}.") },
            None => none(format!(" ({shown} has no line for this host, port, database and user)")),
        },
    }
}

fn lookup(text: &str, connection: &Connection) -> Option<SecretString> {
    let port = connection.port.to_string();
    text.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let [host, line_port, database, user, password] = <[String; 5]>::try_from(fields(line)).ok()?;
        let fits = |field: &str, value: &str| field == "*" || field == value;
        let found = (fits(&host, &connection.host) || host == "localhost" && connection.is_socket())
            && fits(&line_port, &port)
            && fits(&database, &connection.database)
            && fits(&user, &connection.user);
        found.then(|| password.into())
    })
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field) = (Vec::new(), String::new());
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => field.extend(chars.next()),
            ':' => fields.push(std::mem::take(&mut field)),
            _ => field.push(c),
        }
    }
    fields.push(field);
    fields
}
