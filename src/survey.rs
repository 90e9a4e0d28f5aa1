//! Reads many targets side by side, asking each database, container or bucket once.

use std::collections::{BTreeMap, HashSet};

use futures::{StreamExt, stream};
use tflatch_core::{Entry, Env, Error, Listing, Result, Selection};

use crate::args::TargetArgs;
use crate::target::Target;

const AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Survey {
    pub targets: Vec<Target>,
    /// The locked states. `selection` is an index into `targets`.
    pub locked: Vec<Entry>,
    pub states: usize,
    pub failures: Vec<(String, Error)>,
    pub warnings: Vec<String>,
}

pub async fn survey(given: &[String], args: &TargetArgs, env: &Env) -> Survey {
    let mut survey = Survey::default();
    let mut names = Vec::new();
    let mut stores: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (name, target) in given.iter().flat_map(|given| Target::discover(given, args, env)) {
        match target.and_then(|target| Ok((store(&target)?, target))) {
            Ok((store, target)) => {
                stores.entry((target.driver.name(), store)).or_default().push(names.len());
                survey.warnings.extend(target.warnings.iter().map(|warning| format!("{name}: {warning}")));
                survey.targets.push(target);
                names.push(name);
            }
            Err(error) => survey.failures.push((name, error)),
        }
    }

    let reads = stream::iter(stores.values()).map(|members| list(&survey.targets, members));
    let listings: Vec<_> = reads.buffered(AT_ONCE).collect().await;
    let (mut states, mut locks) = (HashSet::new(), HashSet::new());
    for (members, listing) in stores.values().zip(listings) {
        let Listing { entries, failures, warnings } = match listing {
            Ok(listing) => listing,
            Err(error) => {
                survey.failures.extend(members.iter().map(|index| (names[*index].clone(), error.clone())));
                continue;
            }
        };
        survey.warnings.extend(warnings);
        let found_nothing = entries.is_empty() && failures.is_empty();
        survey.failures.extend(failures.into_iter().map(|(index, error)| (names[members[index]].clone(), error)));
        if found_nothing {
            survey.warnings.extend(members.iter().map(|index| format!("{}: no state was found.", names[*index])));
        }
        for mut entry in entries.into_iter().filter(|e| args.workspace.as_ref().is_none_or(|w| *w == e.state.workspace))
        {
            // Two targets can reach one state under different identities.
            entry.locks.retain(|lock| locks.insert((entry.state.key.clone(), lock.id.clone())));
            if entry.locks.is_empty() {
                states.insert(entry.state.key);
            } else {
                states.insert(entry.state.key.clone());
                survey.locked.push(Entry { selection: members[entry.selection], ..entry });
            }
        }
    }
    survey.states = states.len();
    survey
}

fn store(target: &Target) -> Result<String> {
    // A directory with a setting missing must fail by itself, not with the others in its store.
    if !target.config.from_address {
        target.state()?;
    }
    target.driver.store(&target.config)
}

async fn list(targets: &[Target], members: &[usize]) -> Result<Listing> {
    let select = |index: &usize| Selection { config: targets[*index].config.clone(), extent: targets[*index].extent() };
    let first = &targets[members[0]];
    first.driver.open(&first.config)?.list(&members.iter().map(select).collect::<Vec<_>>()).await
}
