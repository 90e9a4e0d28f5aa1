//! Which objects a selection covers.

use tflatch_core::{Config, DEFAULT_WORKSPACE, Error, Extent, Result, Selection};

use crate::place::{Place, clean, workspace_prefix};
use crate::settings::Locking;

pub struct Scope<'a> {
    pub config: &'a Config,
    pub locking: Locking,
    /// `None` covers every bucket that the lock table has heard of.
    pub bucket: Option<String>,
    key: String,
    prefix: String,
    extent: Extent,
}

impl<'a> Scope<'a> {
    pub fn new(Selection { config, extent }: &'a Selection) -> Result<Self> {
        let locking = Locking::new(config)?;
        let bucket = config.settings.text("bucket");
        if *extent == Extent::Workspaces {
            Place::of(config)?;
        } else if bucket.is_none() && locking.table.is_none() {
            return Err(Error::config("there is neither a bucket nor a lock table to list")
                .hint("Pass s3://BUCKET, or s3:// with -c dynamodb_table=NAME."));
        }
        let key = config.settings.text("key").unwrap_or_default();
        Ok(Self { config, locking, bucket, key, prefix: workspace_prefix(config), extent: *extent })
    }

    /// What the default workspace's keys start with.
    pub fn default_prefix(&self) -> &str {
        if self.extent == Extent::Store { "" } else { &self.key }
    }

    /// What the other workspaces' keys start with.
    pub fn workspaces_prefix(&self) -> String {
        let prefix = clean(&self.prefix);
        if prefix.is_empty() { prefix } else { prefix + "/" }
    }

    /// The state that `object` is, if it is covered.
    pub fn place(&self, bucket: &str, object: &str) -> Option<Place> {
        if self.bucket.as_ref().is_some_and(|own| own != bucket) {
            return None;
        }
        let place = |workspace: &str, key: &str| Place {
            bucket: bucket.to_owned(),
            key: key.to_owned(),
            prefix: self.prefix.clone(),
            workspace: workspace.to_owned(),
        };
        let in_workspace = object.strip_prefix(&self.workspaces_prefix()).and_then(|rest| rest.split_once('/'));
        let is_object = |place: &Place| place.object() == object;
        let own = [Some(DEFAULT_WORKSPACE), in_workspace.map(|(workspace, _)| workspace)];
        let own = own.into_iter().flatten().map(|workspace| place(workspace, &self.key)).find(is_object);
        if own.is_some() || self.extent == Extent::Workspaces {
            return own;
        }
        // With no prefix, any directory could be a workspace, so the whole name is taken as the key.
        let found = in_workspace.filter(|_| !self.prefix.is_empty()).map(|(workspace, key)| place(workspace, key));
        let found = found.filter(is_object).unwrap_or_else(|| place(DEFAULT_WORKSPACE, object));
        (found.key.starts_with(self.default_prefix()) || object.starts_with(self.default_prefix())).then_some(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::settings::tests::config;

    fn covered(mut settings: Value, extent: Extent) -> Vec<String> {
        settings["bucket"] = "b".into();
        settings["use_lockfile"] = true.into();
        let selection = Selection { config: config(settings, &[]), extent };
        let scope = Scope::new(&selection).unwrap();
        assert_eq!(scope.place("other", "app/x"), None);
        let objects = ["app/x", "app/x2", "dev/app/x", "env:/dev/app/x", "env:/dev/db", "env:/default/app/x"];
        let places = objects.into_iter().filter_map(|object| scope.place("b", object));
        places.map(|place| format!("{} {}", place.workspace, place.key)).collect()
    }

    #[test]
    fn workspaces_are_those_of_exactly_this_key() {
        assert_eq!(covered(json!({"key": "app/x"}), Extent::Workspaces), ["default app/x", "dev app/x"]);
        assert_eq!(covered(json!({"key": "./app/x"}), Extent::Workspaces), ["dev ./app/x"]);
        let flat = json!({"key": "app/x", "workspace_key_prefix": ""});
        assert_eq!(covered(flat, Extent::Workspaces), ["default app/x", "dev app/x"]);
    }

    #[test]
    fn an_address_is_a_prefix_in_every_workspace() {
        assert_eq!(covered(json!({"key": "app/"}), Extent::Address), ["default app/x", "default app/x2", "dev app/x"]);
        assert_eq!(covered(json!({"key": "env:/dev/"}), Extent::Address), ["dev app/x", "dev db"]);
        assert_eq!(covered(json!({"key": "app/x"}), Extent::Store).len(), 6);
    }
}
