//! What the parts of an error add up to.

use std::sync::LazyLock;

use regex::Regex;

use super::block::{Block, UUID};
use super::signs::Signs;
use super::{Action, Draft};
use crate::explain::error::{Backend, Describes, Kind, LockError, Reason};
use crate::explain::{pattern, redact};

/// The holder's ID, in a message with its white space removed.
static HOLDER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?:\(lockID:|existinglock(?:ID|\()|currentid:)["']([^"']+)["']"#));
static LOCK_FILE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(gs://[^"]+\.tflock)|S3bucket'([^']+)'withkey'([^']+)\.tflock'"#));
/// A message that is only the start of one.
static STUB: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:[0-9]+error.{0,3}occurred:\*?|.*:|writing.*|)$"));

pub fn read(draft: Draft, signs: &Signs, message: &str) -> LockError {
    let joined: String = message.split_whitespace().collect();
    let (kind, reason) = classify(&draft, signs, &joined);
    let has_block = draft.block.is_some();
    // Consul alone refuses with no message.
    let silent = (draft.label && has_block && joined.is_empty()).then_some(Backend::Consul);
    let block = draft.block.unwrap_or_default();
    let backend = signs.backend.or_else(|| backend_of(&block)).or(silent);
    let path = block.path.as_deref().map(redact::path);

    let word_after = |phrase| word_after(message, phrase, has_block);
    let http_id = word_after("alreadylocked:ID=");
    let describes = match backend {
        _ if !has_block => http_id.as_ref().map(|_| Describes::Holder),
        _ if kind == Kind::ReleaseFailed => Some(Describes::Holder),
        Some(Backend::Pg | Backend::Remote) => Some(Describes::Requester),
        Some(Backend::Http) if http_id != block.id => Some(Describes::Requester),
        Some(_) => Some(Describes::Holder),
        // The backends that show the refused run leave its path empty.
        None => path.as_ref().map(|_| Describes::Holder),
    };
    let id = if has_block { block.id } else { http_id.clone() };
    let named = HOLDER.captures(&joined).and_then(|found| Some(found.get(1)?.as_str()));
    // A pg lock has no ID, even when the block is its holder's.
    let own = id.clone().filter(|_| describes == Some(Describes::Holder) && backend != Some(Backend::Pg));
    // A run that fails to release its lock names it. The same words from `force-unlock` only repeat what was typed.
    let releasing = || Some(joined.split_once("forlockID\"")?.1.split_once('"')?.0).filter(|_| draft.label);
    // "Error unlocking S3 state. Lock ID:" is followed by it.
    let leading = || UUID.find(&joined).map(|id| id.as_str()).filter(|_| kind == Kind::ReleaseFailed);
    let holder_id = own.or(http_id).or(named.or_else(releasing).or_else(leading).map(str::to_owned));

    let state = state(backend, path.as_deref(), &joined);
    let workspace = match backend {
        Some(Backend::Pg) => word_after("isalreadylocked:").or_else(|| word_after("creation:")),
        Some(Backend::Remote) => named.and_then(|id| Some(id.split_once('/')?.1.to_owned())),
        _ => state.as_deref().and_then(workspace_of).map(str::to_owned),
    };
    let clean = |value: Option<String>| value.as_deref().map(redact::value);
    LockError {
        kind,
        backend,
        id: clean(id),
        path,
        operation: clean(block.operation),
        who: clean(block.who),
        version: clean(block.version),
        created: block.created,
        describes,
        holder_id: clean(holder_id),
        workspace: clean(workspace),
        state,
        reason,
        cause: Some(redact::message(message)).filter(|cause| !cause.is_empty()),
    }
}

fn classify(draft: &Draft, signs: &Signs, message: &str) -> (Kind, Reason) {
    let unlocking = signs.reason() == Some(Reason::WrongId)
        || message.contains("cannotbeunlocked")
        || message.contains("byanotherlocalprocess");
    let action = draft.heading.or(draft.closing.map(|(action, _)| action));
    if action.map_or(unlocking, |action| action == Action::Release) {
        let reason = match signs.reason() {
            // The condition that failed was the one on the ID.
            Some(Reason::Conflict) if signs.backend == Some(Backend::Gcs) => Reason::WrongId,
            Some(Reason::Missing) if signs.reasons.contains(&Reason::NoRecord) => Reason::NoRecord,
            None if message.is_empty() => Reason::CutShort,
            reason => reason.unwrap_or(Reason::Other),
        };
        return (Kind::ReleaseFailed, reason);
    }
    let is_conflict = |reason: &Reason| matches!(reason, Reason::Conflict | Reason::CreationLock);
    // With no heading or label, the lines above may be about something else.
    let conflict = signs.reasons.iter().copied().find(is_conflict).filter(|_| draft.message.is_none());
    let stated = draft.label || draft.closing.is_some() || signs.backend.is_some();
    // pg and HCP print a block with no path whatever went wrong. The others need a holder to have one.
    let pathless = draft.block.as_ref().is_some_and(|block| block.path.is_none() && block.operation.is_some());
    let blames_nobody = signs.backend == Some(Backend::Pg) || (pathless && draft.label && !message.is_empty());
    match conflict.or(signs.reason()) {
        Some(reason) if is_conflict(&reason) => (Kind::Held, reason),
        Some(Reason::WrongId) => (Kind::Held, Reason::Conflict),
        // Only the second of two failures is in sight.
        Some(Reason::NoRecord) if draft.message.is_none() => (Kind::Held, Reason::CutShort),
        Some(Reason::NoRecord | Reason::Lost) => (Kind::NotALock, Reason::Other),
        Some(_) if draft.message.is_none() && draft.block.is_some() && signs.backend.is_none() => {
            (Kind::Held, Reason::Conflict)
        }
        Some(reason) => (Kind::NotALock, reason),
        None if draft.block.is_some() && !blames_nobody => (Kind::Held, Reason::Conflict),
        None if draft.message_end().is_none() && (STUB.is_match(message) || !stated && !draft.inline) => {
            (Kind::Held, Reason::CutShort)
        }
        None => (Kind::NotALock, Reason::Other),
    }
}

/// The backend, if only one writes a block like this. `container/key` and `bucket/key` look alike.
fn backend_of(block: &Block) -> Option<Backend> {
    match block.path.as_deref().unwrap_or_default() {
        _ if block.consul => Some(Backend::Consul),
        path if path.starts_with("gs://") => Some(Backend::Gcs),
        path if path.contains(".blob.") && path.starts_with("http") => Some(Backend::Azurerm),
        path if path.contains("/env:/") => Some(Backend::S3),
        path if path.contains("tfstateenv:") => Some(Backend::Azurerm),
        path if path == "terraform.tfstate" || path.starts_with("terraform.tfstate.d") => Some(Backend::Local),
        _ => None,
    }
}

fn state(backend: Option<Backend>, path: Option<&str>, message: &str) -> Option<String> {
    match (backend, path) {
        // The path is the lock's key.
        (Some(Backend::Pg), _) => None,
        (Some(Backend::S3), Some(path)) if !path.contains("://") => Some(format!("s3://{path}")),
        (_, Some(path)) => Some(path.to_owned()),
        (_, None) => {
            let found = LOCK_FILE.captures(message)?;
            let s3 = || Some(format!("s3://{}/{}", found.get(2)?.as_str(), found.get(3)?.as_str()));
            found.get(1).map(|url| url.as_str().to_owned()).or_else(s3).as_deref().map(redact::path)
        }
    }
}

fn workspace_of(state: &str) -> Option<&str> {
    if state.starts_with("gs://") {
        return state.rsplit('/').next()?.strip_suffix(".tflock");
    }
    let (_, rest) = ["/env:/", "env:", "env%3A", "terraform.tfstate.d/", "terraform.tfstate.d\\"]
        .iter()
        .find_map(|marker| state.split_once(marker))?;
    rest.split(['/', '\\']).next().filter(|name| !name.is_empty())
}

/// The word after `phrase`, which is given without its spaces. If `message` is `exact`, nothing follows that word.
fn word_after(message: &str, phrase: &str, exact: bool) -> Option<String> {
    let letters: Vec<(usize, char)> = message.char_indices().filter(|(_, c)| !c.is_whitespace()).collect();
    let found = letters.windows(phrase.len()).find(|run| run.iter().map(|(_, c)| *c).eq(phrase.chars()))?;
    let rest = &message[found.last()?.0 + 1..];
    if let Some(id) = UUID.find(&rest.replace(['\n', ' '], "")) {
        return Some(id.as_str().to_owned());
    }
    let rest = if exact && !rest.trim().contains(' ') { rest.replace('\n', "") } else { rest.to_owned() };
    let word = rest.split_whitespace().next()?.trim_end_matches(['`', '"', '\'', ',', ')', ']', '}']);
    Some(word.to_owned()).filter(|word| !word.is_empty())
}
