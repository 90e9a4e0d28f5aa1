//! Connection strings, read as lib/pq (the driver in Terraform and OpenTofu) reads them.
//!
//! In a malformed string any part may be a piece of the password, so no error here quotes its input, and a string
//! that would put such a piece in a setting that we show is refused.

use std::iter::Peekable;
use std::str::Chars;

use percent_encoding::percent_decode_str;
use tflatch_core::{Error, Result};

/// Keys and values. Where a key repeats, the last one counts.
pub type Pairs = Vec<(String, String)>;

/// Query keys whose values can hold an `@` by design.
const MAY_HOLD_AT: [&str; 10] = [
    "application_name",
    "dbname",
    "fallback_application_name",
    "host",
    "options",
    "password",
    "sslcert",
    "sslkey",
    "sslrootcert",
    "user",
];

pub fn parse(text: &str) -> Result<Pairs> {
    let pairs = match Url::split(text) {
        Some(url) => url.pairs()?,
        None => keywords(trim(text))?,
    };
    pairs.iter().try_for_each(|(key, value)| check(key, value))?;
    Ok(pairs)
}

fn trim(text: &str) -> &str {
    text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

fn check(key: &str, value: &str) -> Result<()> {
    if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.')) {
        return Err(malformed("has a key that is not a name"));
    }
    if value.contains('\0') {
        return Err(malformed("has a zero byte"));
    }
    let swallowed = value.to_ascii_lowercase().contains("password=") || value.contains("://");
    if swallowed && !matches!(key, "password" | "options" | "application_name") {
        return Err(malformed("has a value that runs into another setting")
            .hint("Separate settings with spaces, and write an empty value as ''."));
    }
    Ok(())
}

fn malformed(fault: &str) -> Error {
    Error::config(format!("the connection string {fault}"))
        .hint("Write conn_str as postgres://USER:PASSWORD@HOST:PORT/DATABASE, or as key=value pairs.")
}

fn unescaped(fault: &str) -> Error {
    malformed(fault).hint("In a URL's password, write / as %2F, ? as %3F, # as %23 and % as %25, or use PGPASSWORD.")
}

/// The parts of a URL, still percent-encoded.
pub struct Url<'a> {
    pub authority: &'a str,
    /// Without its leading slash.
    pub path: &'a str,
    pub query: &'a str,
    fragment: &'a str,
}

impl<'a> Url<'a> {
    /// `None` if the text does not have a PostgreSQL scheme.
    pub fn split(text: &'a str) -> Option<Self> {
        let (scheme, rest) = trim(text).trim_end().split_once("://")?;
        if !["postgres", "postgresql"].iter().any(|known| scheme.eq_ignore_ascii_case(known)) {
            return None;
        }
        let cut = |text: &'a str, at| text.split_once(at).unwrap_or((text, ""));
        let (rest, fragment) = cut(rest, '#');
        let (rest, query) = cut(rest, '?');
        let (authority, path) = cut(rest, '/');
        Some(Self { authority, path, query, fragment })
    }

    fn pairs(&self) -> Result<Pairs> {
        let query = self.query.split('&').filter(|pair| !pair.is_empty());
        let query: Vec<_> = query.map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
        let stray =
            |(key, value): &(&str, &str)| key.contains('@') || value.contains('@') && !MAY_HOLD_AT.contains(key);
        if self.path.contains('@') || self.fragment.contains('@') || query.iter().any(stray) {
            return Err(unescaped("has an @ after its host"));
        }

        let (login, server) = self.authority.rsplit_once('@').unwrap_or(("", self.authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (host, port) = host_and_port(server)?;
        let mut pairs = Pairs::new();
        for (key, value) in query {
            let key = decode(&key.replace('+', " "))?;
            if pairs.iter().all(|(seen, _)| *seen != key) {
                pairs.push((key, decode(&value.replace('+', " "))?));
            }
        }
        let parts = [("user", user), ("password", password), ("host", host), ("port", port), ("dbname", self.path)];
        for (key, value) in parts {
            pairs.push((key.to_owned(), decode(value)?));
        }
        pairs.retain(|(_, value)| !value.is_empty());
        // The driver sorts these as text, which decides whether the authority's host or the query's is used.
        pairs.sort_by_cached_key(|(key, value)| format!("{key}='{value}'"));
        Ok(pairs)
    }

    /// Whether the password is in the query, where an unescaped `&` turns the rest of it into a key.
    pub fn has_query_password(&self) -> bool {
        self.query.split('&').any(|pair| pair.starts_with("password="))
    }
}

fn host_and_port(server: &str) -> Result<(&str, &str)> {
    let (host, port) = match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.strip_prefix(':').unwrap_or(rest)),
        None => server.rsplit_once(':').unwrap_or((server, "")),
    };
    if !port.bytes().all(|byte| byte.is_ascii_digit()) && !server.contains(',') {
        return Err(unescaped("has a port that is not a number"));
    }
    Ok(if server.contains(',') { (server, "") } else { (host, port) })
}

pub fn decode(text: &str) -> Result<String> {
    let is_escape = |rest: &str| rest.as_bytes().get(..2).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit));
    if !text.split('%').skip(1).all(is_escape) {
        return Err(unescaped("has a % that starts no escape"));
    }
    Ok(percent_decode_str(text).decode_utf8_lossy().into_owned())
}

fn keywords(text: &str) -> Result<Pairs> {
    let skip_spaces = |chars: &mut Peekable<Chars>| while chars.next_if(|c| c.is_whitespace()).is_some() {};
    let mut chars = text.chars().peekable();
    let mut pairs = Pairs::new();
    while chars.peek().is_some() {
        let key = std::iter::from_fn(|| chars.next_if(|c| !c.is_whitespace() && *c != '=')).collect();
        skip_spaces(&mut chars);
        if chars.next() != Some('=') {
            return Err(malformed("has a word with no `=` after it").hint("Put a value with spaces in single quotes."));
        }
        skip_spaces(&mut chars);
        pairs.push((key, value(&mut chars)?));
        skip_spaces(&mut chars);
    }
    Ok(pairs)
}

fn value(chars: &mut Peekable<Chars>) -> Result<String> {
    let quoted = chars.next_if_eq(&'\'').is_some();
    let mut value = String::new();
    loop {
        match chars.next() {
            None if quoted => return Err(malformed("has a quote that is never closed")),
            None => return Ok(value),
            Some('\'') if quoted => return Ok(value),
            Some(c) if c.is_whitespace() && !quoted => return Ok(value),
            Some('\\') => value.push(chars.next().ok_or_else(|| malformed("ends in a backslash"))?),
            Some(c) => value.push(c),
        }
    }
}
