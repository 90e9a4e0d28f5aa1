//! Every state in a container from one listing. Only a leased blob costs a request of its own.

use futures::{StreamExt, stream};
use tflatch_core::{Config, DEFAULT_WORKSPACE, ErrorKind, Extent, Listing, Result, Selection};
use tokio::time::Instant;

use crate::client::Client;
use crate::place::{self, Place, WORKSPACE_MARK, is_workspace, split_workspace};
use crate::read::judge;
use crate::settings;

/// How many leases are looked into at a time.
const AT_ONCE: usize = 16;

/// The blobs that one selection covers.
enum Cover {
    Workspaces { key: String },
    Under { prefix: String, workspace: Option<String> },
}

impl Cover {
    fn of(Selection { config, extent }: &Selection) -> Result<Self> {
        Ok(match extent {
            Extent::Workspaces => Self::Workspaces { key: Place::of(config)?.key },
            Extent::Address => Self::Under {
                prefix: place::key(config).unwrap_or_default(),
                workspace: Some(config.workspace.clone()).filter(|workspace| workspace != DEFAULT_WORKSPACE),
            },
            Extent::Store => Self::Under { prefix: String::new(), workspace: None },
        })
    }

    fn prefix(&self) -> &str {
        let (Self::Workspaces { key: prefix } | Self::Under { prefix, .. }) = self;
        prefix
    }

    /// The key and workspace of `blob`, if it is covered.
    fn split<'a>(&'a self, blob: &'a str) -> Option<(&'a str, Option<&'a str>)> {
        let rest = blob.strip_prefix(self.prefix())?;
        match self {
            Self::Workspaces { key } if rest.is_empty() => Some((key, None)),
            Self::Workspaces { key } => rest
                .strip_prefix(WORKSPACE_MARK)
                .filter(|name| is_workspace(name))
                .map(|name| (key.as_str(), Some(name))),
            Self::Under { workspace, .. } => {
                Some(split_workspace(blob)).filter(|(_, found)| workspace.is_none() || *found == workspace.as_deref())
            }
        }
    }
}

fn common_prefix(covers: &[Cover]) -> &str {
    let shared = covers.iter().map(Cover::prefix).reduce(|a, b| {
        let length = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|(c, _)| c.len_utf8()).sum();
        &a[..length]
    });
    shared.unwrap_or_default()
}

pub async fn list(client: &Client, config: &Config, selections: &[Selection]) -> Result<Listing> {
    let account = settings::account(config)?;
    let covers = selections.iter().map(Cover::of).collect::<Result<Vec<_>>>()?;
    let named = settings::optional_container(config)?;
    let whole_account = named.is_none();
    let containers = match named {
        Some(container) => vec![container],
        None => client.containers().await?,
    };

    let (mut listing, mut leased) = (Listing::default(), Vec::new());
    for container in containers {
        let visit = |name: String, blob: crate::blob::Blob| {
            let covered = covers.iter().enumerate().find_map(|(index, cover)| Some((index, cover.split(&name)?)));
            let Some((selection, (key, workspace))) = covered.filter(|_| blob.can_be_state) else { return };
            let place = Place {
                account: account.clone(),
                container: container.clone(),
                key: key.to_owned(),
                workspace: workspace.unwrap_or(DEFAULT_WORKSPACE).to_owned(),
            };
            let state = place.state(&selections[selection].config);
            if blob.lease.blocks() {
                leased.push((selection, place, state, blob));
            } else {
                listing.add(state, selection, Ok(Vec::new()));
            }
        };
        match client.each_blob(&container, common_prefix(&covers), visit).await {
            // A role is often granted on some of an account's containers only.
            Err(mut error) if whole_account && error.kind != ErrorKind::Unreachable => {
                error.message = format!("container {container}: {}", error.message);
                listing.failures.extend((0..selections.len()).map(|selection| (selection, error.clone())));
            }
            other => other?,
        }
    }

    let seen = Instant::now();
    let mut readings = stream::iter(leased)
        .map(|(selection, place, state, blob)| async move {
            let reading = judge(client, &place, &state, blob, seen).await;
            (state, selection, reading.map(|reading| reading.locks))
        })
        .buffered(AT_ONCE);
    while let Some((state, selection, locks)) = readings.next().await {
        listing.add(state, selection, locks.map_err(|error| error.hint("The listing shows a lease on it.")));
    }
    Ok(listing)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::tests::config;

    fn cover(extent: Extent, key: &str, workspace: &str) -> Cover {
        let config = Config { workspace: workspace.into(), ..config(&[("key", key)], &[]) };
        Cover::of(&Selection { config, extent }).unwrap()
    }

    #[test]
    fn each_extent_covers_its_own_blobs() {
        let covered = |cover: Cover| {
            let blobs = ["app", "appenv:dev", "appenv:dev/x", "app2", "app2env:qa", "net"];
            blobs.into_iter().filter(|blob| cover.split(blob).is_some()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(covered(cover(Extent::Workspaces, "app", "qa")), "app appenv:dev");
        assert_eq!(covered(cover(Extent::Address, "app2", "default")), "app2 app2env:qa");
        assert_eq!(covered(cover(Extent::Address, "", "qa")), "app2env:qa");
        assert_eq!(covered(cover(Extent::Store, "app", "qa")), "app appenv:dev appenv:dev/x app2 app2env:qa net");
    }

    #[test]
    fn the_common_prefix_ends_on_a_character() {
        assert_eq!(common_prefix(&["a/é1", "a/è2"].map(|key| cover(Extent::Workspaces, key, "default"))), "a/");
    }
}
