//! Finds states and locks from listings of the bucket and the table. Only a locked state is then read.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_dynamodb::types::AttributeValue;
use futures::{StreamExt, stream};
use tflatch_core::{Error, ErrorKind, Listing, Lock, Result, Selection, State};

use crate::client::Client;
use crate::error::redact;
use crate::place::{DEFAULT_PREFIX, LOCK_SUFFIX, Place};
use crate::probe::SCRATCH_MARK;
use crate::read::read;
use crate::scope::Scope;
use crate::settings::{NO_TABLE_READ, SAY_WHERE};

/// Ends the `LockID` of the item in which Terraform keeps a state's digest.
const DIGEST_SUFFIX: &str = "-md5";
const CONCURRENT_READS: usize = 8;

/// What the listings showed of one state.
#[derive(Default)]
struct Signs<'a> {
    stored: bool,
    lock_file: bool,
    locked_in: Vec<&'a str>,
}

/// What the listings of a bucket and its tables showed, and which of them failed.
#[derive(Default)]
struct Listings<'a> {
    /// By bucket and object key.
    found: BTreeMap<(String, String), Signs<'a>>,
    refused_prefixes: BTreeMap<String, Error>,
    /// Their states can still be read one by one. The policy that Terraform documents has no Scan.
    unscanned_tables: Vec<&'a str>,
    failed_tables: BTreeMap<&'a str, Error>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Locked,
    /// Its table could not be listed.
    Unseen,
    Free,
}

pub async fn list(client: &Client, selections: &[Selection]) -> Result<Listing> {
    let scopes = selections.iter().map(Scope::new).collect::<Result<Vec<_>>>()?;
    let Some(bucket) = scopes.first().map(|scope| scope.bucket.as_deref()) else { return Ok(Listing::default()) };
    let listings = Listings::take(client, bucket, &scopes).await?;

    let mut listing = Listing { warnings: listings.warnings(bucket, &scopes), ..Listing::default() };
    let mut readable = Vec::new();
    for (index, scope) in scopes.iter().enumerate() {
        match listings.failure(scope) {
            Some(error) => listing.failures.push((index, redact(error.clone(), scope.config))),
            None => readable.push((index, scope)),
        }
    }

    let mut reads = Vec::new();
    for ((bucket, object), signs) in &listings.found {
        let covering = readable
            .iter()
            .filter_map(|&(index, scope)| Some((listings.sign(signs, scope), index, scope.place(bucket, object)?)));
        // Two selections of one state can look in different places. The first that sees a lock speaks for it.
        let best = covering.min_by_key(|&(sign, index, _)| (sign, index));
        if let Some((sign, index, place)) = best.filter(|(sign, ..)| signs.stored || *sign != Sign::Free) {
            let scope = &scopes[index];
            let state = place.state(scope.config)?;
            reads.push(async move { (locks(client, scope, &place, &state, sign).await, state, index) });
        }
    }
    let mut reads = stream::iter(reads).buffered(CONCURRENT_READS);
    while let Some((locks, state, index)) = reads.next().await {
        listing.add(state, index, locks);
    }
    // As for one state, finding no lock file shows nothing until we are told that lock files are what is used.
    for (index, _) in readable.iter().filter(|(_, scope)| scope.locking.unstated) {
        let mut own = listing.entries.iter().filter(|entry| entry.selection == *index).peekable();
        if own.peek().is_some() && own.all(|entry| entry.locks.is_empty()) {
            let message = "there is no lock file, but its states may be locked in a DynamoDB table";
            listing.failures.push((*index, Error::config(message).hint(SAY_WHERE)));
        }
    }
    Ok(listing)
}

async fn locks(client: &Client, scope: &Scope<'_>, place: &Place, state: &State, sign: Sign) -> Result<Vec<Lock>> {
    if sign == Sign::Free {
        return Ok(Vec::new());
    }
    read(client, place, &scope.locking, state).await.map(|reading| reading.locks).map_err(|error| {
        let error = redact(error, scope.config);
        if sign == Sign::Locked { error.hint("The listing shows a lock on it.") } else { error }
    })
}

impl<'a> Listings<'a> {
    async fn take(client: &Client, bucket: Option<&str>, scopes: &'a [Scope<'_>]) -> Result<Self> {
        let mut listings = Self::default();
        if let Some(bucket) = bucket {
            listings.add_objects(client, bucket, scopes).await?;
        }
        for table in scopes.iter().filter_map(|scope| scope.locking.table.as_deref()).collect::<BTreeSet<_>>() {
            let Err(error) = listings.add_items(client, table, bucket).await else { continue };
            if error.kind == ErrorKind::Denied && bucket.is_some() {
                listings.unscanned_tables.push(table);
            } else {
                listings.failed_tables.insert(table, error);
            }
        }
        Ok(listings)
    }

    fn warnings(&self, bucket: Option<&str>, scopes: &[Scope<'_>]) -> Vec<String> {
        let (mut warnings, usual) = (Vec::new(), usual_prefix());
        if scopes.iter().any(|scope| scope.locking.unstated) {
            warnings.push(NO_TABLE_READ.to_owned());
        }
        if bucket.is_none() {
            warnings.push("Only the table was listed. To find lock files too, name a bucket.".to_owned());
        }
        if self.refused_prefixes.contains_key(&usual) {
            warnings.push(format!(
                "Without s3:ListBucket on the prefix {usual}, locks in workspaces other than default may be missed."
            ));
        }
        warnings.extend(self.unscanned_tables.iter().map(|table| {
            format!(
                "Without dynamodb:Scan on {table}, each state was read in turn, and a lock in that table on a state \
                 that has never been stored is not shown."
            )
        }));
        warnings
    }

    fn failure(&self, scope: &Scope<'_>) -> Option<&Error> {
        let workspaces = Some(scope.workspaces_prefix()).filter(|prefix| *prefix != usual_prefix());
        self.refused_prefixes
            .get(scope.default_prefix())
            .or_else(|| self.refused_prefixes.get(&workspaces?))
            .or_else(|| self.failed_tables.get(scope.locking.table.as_deref()?))
    }

    fn sign(&self, signs: &Signs<'_>, scope: &Scope<'_>) -> Sign {
        match scope.locking.table.as_deref() {
            _ if signs.lock_file && scope.locking.file => Sign::Locked,
            Some(table) if signs.locked_in.contains(&table) => Sign::Locked,
            Some(table) if self.unscanned_tables.contains(&table) => Sign::Unseen,
            _ => Sign::Free,
        }
    }

    async fn add_objects(&mut self, client: &Client, bucket: &str, scopes: &[Scope<'_>]) -> Result<()> {
        let keys: BTreeSet<_> = scopes.iter().map(|scope| scope.default_prefix().to_owned()).collect();
        let workspaces: BTreeSet<_> = scopes.iter().map(Scope::workspaces_prefix).collect();
        let stem = common_prefix(&keys);
        // One listing serves a whole tree of configurations, unless the policy allows only their own prefixes.
        let listed = match under(client, bucket, &workspaces | &BTreeSet::from([stem])).await {
            Err(error) if error.kind == ErrorKind::Denied => {
                let mut listed = Vec::new();
                for prefix in &workspaces | &keys {
                    match under(client, bucket, BTreeSet::from([prefix.clone()])).await {
                        Err(error) if error.kind == ErrorKind::Denied => {
                            self.refused_prefixes.insert(prefix, error);
                        }
                        other => listed.extend(other?),
                    }
                }
                listed
            }
            other => other?,
        };
        for key in listed.into_iter().filter(|key| !key.ends_with('/') && !key.contains(SCRATCH_MARK)) {
            match key.strip_suffix(LOCK_SUFFIX) {
                Some(state) => self.found.entry((bucket.to_owned(), state.to_owned())).or_default().lock_file = true,
                None => self.found.entry((bucket.to_owned(), key)).or_default().stored = true,
            }
        }
        Ok(())
    }

    async fn add_items(&mut self, client: &Client, table: &'a str, bucket: Option<&str>) -> Result<()> {
        let mut scan = client.dynamodb.scan().table_name(table).consistent_read(true);
        if let Some(bucket) = bucket {
            scan = scan
                .filter_expression("begins_with(LockID, :bucket)")
                .expression_attribute_values(":bucket", AttributeValue::S(format!("{bucket}/")));
        }
        let call = client.table_call("list", table, "dynamodb:Scan");
        let mut items = scan.into_paginator().items().send();
        while let Some(item) = items.try_next().await.map_err(|failure| call.failed(&failure))? {
            let id = item.get("LockID").and_then(|id| id.as_s().ok());
            let Some((its_bucket, key)) = id.and_then(|id| id.split_once('/')) else { continue };
            match key.strip_suffix(DIGEST_SUFFIX).filter(|_| !item.contains_key("Info")) {
                // A digest outlives a state that was deleted by hand, so it counts only where no bucket is listed.
                Some(_) if bucket.is_some() => {}
                Some(state) => self.found.entry((its_bucket.to_owned(), state.to_owned())).or_default().stored = true,
                None => self.found.entry((its_bucket.to_owned(), key.to_owned())).or_default().locked_in.push(table),
            }
        }
        Ok(())
    }
}

/// Terraform too goes on if it may not list this one.
fn usual_prefix() -> String {
    format!("{DEFAULT_PREFIX}/")
}

fn common_prefix(sorted: &BTreeSet<String>) -> String {
    let (Some(first), Some(last)) = (sorted.first(), sorted.last()) else { return String::new() };
    first.chars().zip(last.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect()
}

/// The keys under any of `prefixes`, with no listing for a prefix that another covers.
async fn under(client: &Client, bucket: &str, prefixes: BTreeSet<String>) -> Result<Vec<String>> {
    let mut prefixes = Vec::from_iter(prefixes);
    prefixes.dedup_by(|longer, shorter| longer.starts_with(shorter.as_str()));
    let mut keys = Vec::new();
    for prefix in prefixes {
        keys.extend(client.objects(bucket, &prefix).await?.into_iter().filter_map(|object| object.key));
    }
    Ok(keys)
}
