//! Counts a repeated error once, keeping its fullest telling in the place of its first.

use std::collections::HashMap;

use super::error::{Backend, Kind, LockError, Reason};
use super::recognise::Sighting;

/// Limits on what is kept, so that a log of nothing but errors takes no more memory than another.
const MOST_ERRORS: usize = 5_000;
const MOST_TEXT: usize = 4 << 20;

pub struct Found {
    pub errors: Vec<LockError>,
    /// The log has more different errors than these.
    pub truncated: bool,
}

/// Tellings of one error share a key.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Id(Kind, String),
    Gist(Gist),
}

/// What a message comes to, without the request IDs and times that differ from one attempt to the next.
#[derive(PartialEq, Eq, Hash)]
struct Gist(Kind, Option<Backend>, Reason, String);

#[derive(Default)]
pub struct Tally {
    kept: Vec<Sighting>,
    index: HashMap<Key, Vec<usize>>,
    text: usize,
    truncated: bool,
}

impl Tally {
    pub fn add(&mut self, new: Sighting) {
        let key = match &new.error.id {
            Some(id) => Key::Id(new.error.kind, id.clone()),
            None => Key::Gist(gist(&new.error)),
        };
        let mut alike = self.index.get(&key).into_iter().flatten().copied();
        let size: usize = texts(&new.error).iter().chain([&&new.error.cause]).copied().flatten().map(String::len).sum();
        if let Some(old) = alike.find(|old| agree(&self.kept[*old].error, &new.error)) {
            if fullness(&new) > fullness(&self.kept[old]) && self.text < MOST_TEXT {
                self.text += size;
                self.kept[old] = new;
            }
        } else if self.kept.len() < MOST_ERRORS && self.text < MOST_TEXT {
            self.text += size;
            self.index.entry(key).or_default().push(self.kept.len());
            self.kept.push(new);
        } else {
            self.truncated = true;
        }
    }

    pub fn finish(self) -> Found {
        let kept = &self.kept;
        // A CI system's summary repeats just the start of an error, and a paste may start with just its end.
        let mut order: Vec<(usize, usize)> = Vec::new();
        let mut first: Vec<usize> = (0..kept.len()).collect();
        for (index, part) in kept.iter().enumerate() {
            let is_part = !part.closed || part.error.id.is_none() && part.error.who.is_some();
            match is_part.then(|| kept.iter().position(|whole| includes(whole, part))).flatten() {
                Some(whole) => first[whole] = first[whole].min(index),
                None => order.push((0, index)),
            }
        }
        order.iter_mut().for_each(|(place, index)| *place = first[*index]);
        order.sort_unstable();
        let mut kept: Vec<_> = self.kept.into_iter().map(Some).collect();
        let errors = order.iter().filter_map(|(_, index)| Some(kept[*index].take()?.error)).collect();
        Found { errors, truncated: self.truncated }
    }
}

fn gist(error: &LockError) -> Gist {
    let words = match error.reason {
        Reason::Other => error.cause.iter().flat_map(|cause| cause.chars()).filter(|c| *c != ' ').take(40).collect(),
        _ => [&error.workspace, &error.state, &error.who].into_iter().flatten().cloned().collect(),
    };
    Gist(error.kind, error.backend, error.reason, words)
}

fn texts(error: &LockError) -> [&Option<String>; 8] {
    let LockError { id, path, operation, who, version, holder_id, workspace, state, .. } = error;
    [id, path, operation, who, version, holder_id, workspace, state]
}

/// Nothing that both give differs. A masked ID, such as `***`, may stand for several locks.
fn agree(a: &LockError, b: &LockError) -> bool {
    fn same<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
        a.is_none() || b.is_none() || a == b
    }
    // With the same ID, a value that is the start of the other was cut short.
    let cut = |pair| matches!(pair, (Some(x), Some(y)) if a.id.is_some() && a.id == b.id && starts_alike(x, y));
    same(&a.backend, &b.backend)
        && same(&a.created, &b.created)
        && texts(a).into_iter().zip(texts(b)).all(|(a, b)| same(a, b) || cut((a.as_deref(), b.as_deref())))
}

fn starts_alike(a: &str, b: &str) -> bool {
    a.starts_with(b) || b.starts_with(a)
}

fn fullness(sighting: &Sighting) -> (usize, bool, bool) {
    let error = &sighting.error;
    let known = texts(error).into_iter().flatten().count() + usize::from(error.created.is_some());
    (known + usize::from(error.backend.is_some()), error.reason != Reason::CutShort, sighting.closed)
}

/// Whether `part` is a piece of the error that `whole` tells in full.
fn includes(whole: &Sighting, part: &Sighting) -> bool {
    let releasing = |sighting: &Sighting| sighting.error.kind == Kind::ReleaseFailed;
    let same_cause = match part.error.reason {
        Reason::CutShort => releasing(whole) == releasing(part) && whole.error.reason != Reason::CutShort,
        reason => whole.error.kind == part.error.kind && whole.error.reason == reason && whole.error.id.is_some(),
    };
    same_cause && agree(&whole.error, &part.error) && fullness(whole) > fullness(part)
}
