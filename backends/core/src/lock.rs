use std::net::SocketAddr;

use jiff::Timestamp;

use crate::{Likeness, Record, State, StateKey, Who};

/// One lock, as it was read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lock {
    /// The record's ID. Where there is none, a token that is stable for this lock, differs for the next,
    /// and does not look like a UUID. A takeover by tflatch is a new holder, so it adds a mark of its own.
    pub id: String,
    pub holding: Holding,
    pub suspects: Suspects,
    /// When the state was last written, by the server's clock.
    pub last_write: Option<Timestamp>,
    pub release: Release,
    /// Whatever the backend needs to release this lock and no other, such as an ETag. Never shown.
    pub handle: Vec<(&'static str, String)>,
    /// Sentences on what is peculiar about this lock.
    pub notes: Vec<String>,
}

/// What the backend knows of the holder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Holding {
    /// A record that is known to describe this lock.
    Record(Record),
    /// A database session: the lock lasts as long as it does.
    Session(Session),
    /// A process, in a lock that the kernel drops when it dies. The pid is `None` if it is out of our sight.
    Kernel { pid: Option<u32>, record: Option<Record> },
    /// Nothing: no record, an unreadable one, or an earlier holder's.
    Anonymous,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Session {
    /// The server's process ID for the session. Not a pid on the client.
    pub pid: i32,
    pub role: Option<String>,
    pub client: Client,
    pub application_name: Option<String>,
    /// By the server's clock.
    pub started: Option<Timestamp>,
    /// The address and port that we reach the server at. `None` over a Unix socket.
    pub server: Option<SocketAddr>,
    /// The server sees our own connection at the address and port that it has here, so nothing between us
    /// translates addresses, and a client address of this machine means this machine.
    pub untranslated: bool,
    /// Our own connection goes through a pooler, so this session may be one that the pooler shares.
    pub pooled: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    Tcp(SocketAddr),
    /// A Unix socket on the server's own machine.
    Unix,
    /// Our role may not see the session's details.
    Hidden,
}

/// Whose runs can be holding a lock.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Suspects {
    /// Runs on one of these states. Usually just the one that was read.
    States(Vec<StateKey>),
    /// Runs on this state or any other on its server, as with PostgreSQL's creation key.
    Server(StateKey),
}

impl Suspects {
    pub fn only(state: &State) -> Self {
        Self::States(vec![state.key.clone()])
    }

    /// How surely a run on `state` is among the suspects.
    pub fn likeness(&self, state: &StateKey) -> Likeness {
        match self {
            Self::States(keys) => keys.iter().map(|key| key.likeness(state)).max().unwrap_or(Likeness::Different),
            Self::Server(key) if key == state => Likeness::Same,
            Self::Server(key) if key.backend == state.backend => Likeness::Possible,
            Self::Server(_) => Likeness::Different,
        }
    }
}

/// How a lock can be released.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// On a condition that no other lock meets.
    Exact,
    /// Only by breaking it, which could hit a run that has only just arrived.
    Break,
}

impl Lock {
    /// A lock on `state` alone that can be released exactly.
    pub fn new(id: impl Into<String>, holding: Holding, state: &State) -> Self {
        let takeover = match &holding {
            Holding::Record(record) => record.takeover_mark(),
            _ => None,
        };
        Self {
            id: id.into() + &takeover.unwrap_or_default(),
            holding,
            suspects: Suspects::only(state),
            last_write: None,
            release: Release::Exact,
            handle: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// The ID that the lock had before any tflatch took it over in order to release it.
    pub fn first_id(&self) -> &str {
        match &self.holding {
            Holding::Record(record) if record.releaser().is_some() => &record.id,
            _ => &self.id,
        }
    }

    /// Whether a person who typed `id` meant this lock.
    pub fn is_named(&self, id: &str) -> bool {
        self.id.eq_ignore_ascii_case(id) || self.first_id().eq_ignore_ascii_case(id)
    }

    /// Whether this is the lock that was read `earlier`, with nothing written under it since.
    pub fn is_unchanged(&self, earlier: &Self) -> bool {
        (&self.id, &self.handle, self.last_write) == (&earlier.id, &earlier.handle, earlier.last_write)
    }

    pub fn handle(&self, name: &str) -> Option<&str> {
        self.handle.iter().find(|(key, _)| *key == name).map(|(_, value)| value.as_str())
    }

    pub fn record(&self) -> Option<&Record> {
        match &self.holding {
            Holding::Record(record) => Some(record),
            Holding::Kernel { record, .. } => record.as_ref(),
            Holding::Session(_) | Holding::Anonymous => None,
        }
    }

    pub fn session(&self) -> Option<&Session> {
        match &self.holding {
            Holding::Session(session) => Some(session),
            _ => None,
        }
    }

    pub fn who(&self) -> Option<Who<'_>> {
        self.record()?.who.as_deref().map(Who::parse)
    }

    /// The earliest that the lock can have been taken: the record's `Created`, or the session's start.
    pub fn since(&self) -> Option<Timestamp> {
        self.record().and_then(|record| record.created).or_else(|| self.session()?.started)
    }
}
