use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use crate::{Error, Result};

pub const DEFAULT_WORKSPACE: &str = "default";

/// Everything that a backend is built from. It describes our own target or, to place it, another process's,
/// so a backend takes variables and relative paths from here and not from the running process.
#[derive(Debug, Clone)]
pub struct Config {
    pub settings: Settings,
    pub env: Env,
    /// What relative paths in the settings start from.
    pub dir: PathBuf,
    pub workspace: String,
    /// Set only where it is certain. Otherwise a backend looks wherever either tool would lock.
    pub tool: Option<Tool>,
    /// What the directory suggests. It may choose how to sign in, but never where to look for a lock.
    pub likely_tool: Tool,
    /// The settings began as an address, so one that is absent may still be in the real configuration.
    pub from_address: bool,
    /// The bound on one unanswered request, its retries included.
    pub timeout: Duration,
}

impl Config {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

    /// The default workspace, seen from the current directory.
    pub fn new(settings: Settings, env: Env) -> Self {
        Self {
            settings,
            env,
            dir: PathBuf::from("."),
            workspace: DEFAULT_WORKSPACE.to_owned(),
            tool: None,
            likely_tool: Tool::Terraform,
            from_address: false,
            timeout: Self::DEFAULT_TIMEOUT,
        }
    }

    /// The setting `name`, else the first of `variables` that is set.
    pub fn text(&self, name: &str, variables: &[&str]) -> Option<String> {
        self.settings.text(name).or_else(|| self.env.first(variables).map(str::to_owned))
    }

    /// As [`Self::text`], with an error that says how to supply the setting.
    pub fn require(&self, name: &str, variables: &[&str]) -> Result<String> {
        self.text(name, variables).ok_or_else(|| {
            let or_variable = variables.first().map(|v| format!(", or set {v}")).unwrap_or_default();
            Error::config(format!("the backend setting `{name}` is missing"))
                .hint(format!("Pass it with -c {name}=VALUE or -c FILE{or_variable}."))
        })
    }

    /// A boolean, in the spellings of Go's `ParseBool`.
    pub fn flag(&self, name: &str, variables: &[&str]) -> Result<Option<bool>> {
        match self.text(name, variables).map(|text| text.to_ascii_lowercase()).as_deref() {
            None => Ok(None),
            Some("true" | "t" | "1") => Ok(Some(true)),
            Some("false" | "f" | "0") => Ok(Some(false)),
            Some(_) => {
                let sources = [&[name], variables].concat().join(" or ");
                Err(Error::config(format!("the backend setting `{name}` is neither true nor false"))
                    .hint(format!("Set {sources} to true or false.")))
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Terraform,
    OpenTofu,
}

impl Tool {
    pub fn command(self) -> &'static str {
        match self {
            Self::Terraform => "terraform",
            Self::OpenTofu => "tofu",
        }
    }
}

/// The arguments of a `backend` block. Null and the empty string read as unset.
#[derive(Clone, Default, PartialEq)]
pub struct Settings(BTreeMap<String, Value>);

impl Settings {
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<Value>) {
        self.0.insert(name.into(), value.into());
    }

    /// Lays `other` over these settings.
    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// A value by name. `assume_role.role_arn` reaches into an object, or into a block saved as a list of one.
    pub fn get(&self, path: &str) -> Option<&Value> {
        let mut names = path.split('.');
        let first = self.0.get(names.next()?)?;
        names
            .try_fold(first, |value, name| value.get(0).unwrap_or(value).get(name))
            .filter(|value| !value.is_null() && value.as_str() != Some(""))
    }

    /// A string, number or boolean, converted as Terraform converts them.
    pub fn text(&self, path: &str) -> Option<String> {
        match self.get(path)? {
            Value::String(text) => Some(text.clone()),
            other @ (Value::Bool(_) | Value::Number(_)) => Some(other.to_string()),
            _ => None,
        }
    }
}

impl<K: Into<String>, V: Into<Value>> FromIterator<(K, V)> for Settings {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// Names only: the values include secrets.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// A process's environment. An empty variable reads as unset.
#[derive(Clone, Default, PartialEq)]
pub struct Env(BTreeMap<String, String>);

impl Env {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The value of the first of `names` that is set.
    pub fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Env {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self(pairs.filter(|(_, value): &(String, String)| !value.is_empty()).collect())
    }
}

/// Names only: the values include secrets.
impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_setting_beats_a_variable_and_empty_means_unset() {
        let settings = Settings::from_iter([("a", json!("set")), ("b", json!("")), ("c", json!(null))]);
        let config = Config::new(settings, Env::from_iter([("EMPTY", ""), ("FULL", "env")]));
        let read = |name| config.text(name, &["EMPTY", "FULL"]).unwrap();
        assert_eq!([read("a"), read("b"), read("c")], ["set", "env", "env"]);
    }

    #[test]
    fn nested_settings_are_objects_or_lists_of_one() {
        let settings = Settings::from_iter([("a", json!({"x": 1})), ("b", json!([{"x": true}]))]);
        assert_eq!(settings.text("a.x").as_deref(), Some("1"));
        assert_eq!(settings.text("b.x").as_deref(), Some("true"));
        assert_eq!(settings.text("b.y"), None);
    }

    #[test]
    fn neither_debug_nor_a_bad_flag_shows_a_value() {
        let config = Config::new(Settings::from_iter([("a", "hunter2")]), Env::from_iter([("B", "hunter2")]));
        let error = config.flag("a", &[]).unwrap_err();
        assert!(!format!("{config:?} {error:?}").contains("hunter2"));
    }
}
