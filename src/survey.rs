//! Reads many targets side by side, asking each database, container or bucket once.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, stream};
use tflatch_core::{Entry, Env, Error, ErrorKind, Listing, Result, Selection, StoreKey};

use crate::args::TargetArgs;
use crate::target::Target;
use crate::words::nearest;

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
    let mut stores: HashMap<_, Vec<usize>> = HashMap::new();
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

    let mut stores: Vec<_> = stores.into_values().collect();
    stores.sort_unstable();
    let reads = stream::iter(&stores).map(|members| list(&survey.targets, members));
    let listings: Vec<_> = reads.buffered(AT_ONCE).collect().await;
    let (mut states, mut locks, mut other_workspaces) = (HashSet::new(), HashSet::new(), Vec::new());
    for (members, listing) in stores.iter().zip(listings) {
        let Listing { entries, failures, warnings } = match listing {
            Ok(listing) => listing,
            Err(error) => {
                survey.failures.extend(members.iter().map(|index| (names[*index].clone(), error.clone())));
                continue;
            }
        };
        survey.warnings.extend(warnings);
        let answered: HashSet<_> =
            entries.iter().map(|entry| entry.selection).chain(failures.iter().map(|(index, _)| *index)).collect();
        let unanswered = members.iter().enumerate().filter(|(index, _)| !answered.contains(index));
        let empty = unanswered.filter(|(_, member)| !may_overlap(&survey.targets[**member], &entries));
        survey.warnings.extend(empty.map(|(_, member)| format!("{}: no state was found.", names[*member])));
        survey.failures.extend(failures.into_iter().map(|(index, error)| (names[members[index]].clone(), error)));
        for mut entry in entries {
            if args.workspace.as_ref().is_some_and(|wanted| *wanted != entry.state.workspace) {
                other_workspaces.push(entry.state.workspace);
                continue;
            }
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
    if let Some(wanted) = args.workspace.as_ref().filter(|_| states.is_empty() && survey.failures.is_empty()) {
        let hint = match nearest(other_workspaces, wanted).as_str() {
            "" => "Run it without -w to see every workspace.".to_owned(),
            names => format!("Nearest workspaces: {names}."),
        };
        let error = Error::new(ErrorKind::NoSuchState, "no target has that workspace").hint(hint);
        survey.failures.push((format!("-w {wanted}"), error));
    }
    survey
}

/// Whether a target's states may be among `entries` under an earlier target that covers them too.
fn may_overlap(target: &Target, entries: &[Entry]) -> bool {
    // An address that stops short of a state covers the whole store.
    let own = target.state().map(|state| state.address).unwrap_or_default();
    let covers = |address: &str| if target.config.from_address { address.starts_with(&own) } else { address == own };
    entries.iter().any(|entry| covers(&entry.state.address))
}

fn store(target: &Target) -> Result<StoreKey> {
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
