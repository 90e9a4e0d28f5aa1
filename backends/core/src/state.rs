use schemars::JsonSchema;
use serde::Serialize;

/// One state: a backend's storage for one workspace. Nothing in it is secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(rename = "Target")]
pub struct State {
    /// The backend's name, as in a `backend` block.
    pub backend: &'static str,
    /// Where the state is kept. With the workspace, it tells this state from every other.
    pub address: String,
    pub workspace: String,
    #[serde(skip)]
    pub key: StateKey,
    #[serde(skip)]
    pub locator: Locator,
}

/// What decides whether two configurations mean the same state.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StateKey {
    pub backend: &'static str,
    /// The part that can be spelt in several ways for one place: a host, a pooler's port, an endpoint.
    pub server: String,
    /// The part that cannot, workspace included: two names that differ are certainly two states.
    pub name: String,
}

/// Ordered from least to most alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Different,
    /// The same state if the two servers are one, which their names cannot tell.
    Possible,
    Same,
}

impl StateKey {
    pub fn likeness(&self, other: &Self) -> Likeness {
        if self.backend != other.backend || self.name != other.name {
            Likeness::Different
        } else if self.server == other.server {
            Likeness::Same
        } else {
            Likeness::Possible
        }
    }
}

/// The target and `-c` settings that, with the workspace, reach a state from any directory.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Locator {
    pub target: String,
    pub settings: Vec<(&'static str, String)>,
}
