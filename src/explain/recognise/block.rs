//! The Lock Info block, whole or in part.

use std::ops::Range;
use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;

use super::squeezed::{EDGE, Squeezed};
use crate::explain::pattern;

const LABELS: [&str; 7] = ["id:", "path:", "operation:", "who:", "version:", "created:", "info:"];
/// The most that a value, with any stray lines after it, may take up.
const REACH: usize = 1500;
const MOST_LINES: usize = 12;

static CREATED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^([0-9]{4}-[0-9]{2}-[0-9]{2})t?([0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,9})?)([+-][0-9]{2}:?[0-9]{2}|z|utc)",
    )
});
pub static UUID: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"));
/// What follows a value on its line: a closing quote, or in flattened text the next line's prefix.
static TRAILER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?:["`]|'[,\]]|(?:^| )(?:\[?[0-9T-]*[0-9]{2}:[0-9]{2}:[0-9]{2}|[|>+-](?: |$))).*"#));

#[derive(Default)]
pub struct Block {
    pub span: Range<usize>,
    pub id: Option<String>,
    pub path: Option<String>,
    pub operation: Option<String>,
    pub who: Option<String>,
    pub version: Option<String>,
    pub created: Option<Timestamp>,
    pub consul: bool,
    pub has_last_label: bool,
}

impl Block {
    /// The block whose title is at `title`. It ends before `limit`.
    pub fn titled(text: &Squeezed, title: Range<usize>, limit: usize) -> Option<Self> {
        let block = Self::read(text, title.end, limit)?;
        Some(Self { span: title.start..block.span.end, ..block })
    }

    /// The block that has a label at `label`, in a paste that starts below the title. It lies `within`.
    pub fn around(text: &Squeezed, label: usize, within: Range<usize>) -> Option<Self> {
        let floor = within.start.max(label.saturating_sub(REACH));
        let mut start = label;
        for name in LABELS[..3].iter().rev() {
            let found = text.text.get(floor..start)?.rfind(name).map(|found| floor + found);
            if let Some(found) = found.filter(|found| text.is_capital(*found) && is_near(text, *found..start)) {
                start = found;
            }
        }
        // These words are common, so it takes more of them to make a block.
        Self::read(text, start, within.end).filter(|block| {
            let typed = block.operation.as_ref().is_some_and(|name| name.starts_with("OperationType"));
            (typed && (block.id.is_some() || block.who.is_some()))
                || (block.who.is_some() && block.version.is_some() && block.created.is_some())
        })
    }

    fn read(text: &Squeezed, from: usize, limit: usize) -> Option<Self> {
        let labels = labels(text, from, limit);
        let flattened = labels.windows(2).any(|pair| !text.source(pair[0].1.end..pair[1].1.start).contains('\n'));
        let mut block = Self { span: labels.first()?.1.start..labels.last()?.1.end, ..Self::default() };
        for (index, (name, label)) in labels.iter().enumerate() {
            let next = labels.get(index + 1).map(|(_, next)| next.start);
            let range = label.end..next.unwrap_or(limit.min(label.end + REACH));
            let squeezed = &text.text[range.clone()];
            let source = text.source(range);
            let value = || value(source, next.is_some(), flattened);
            let word = || value()?.split(' ').next().map(str::to_owned);
            match *name {
                "id:" => {
                    let uuid = UUID.find(squeezed).map(|id| id.as_str());
                    let printed = word().filter(|id| uuid.is_none_or(|uuid| id.eq_ignore_ascii_case(uuid)));
                    block.id = printed.or(uuid.map(str::to_owned));
                }
                "path:" => block.path = value(),
                "operation:" => block.operation = value(),
                "who:" => block.who = value(),
                "version:" => block.version = word(),
                "created:" => block.created = created(squeezed),
                _ => (block.consul, block.has_last_label) = (squeezed.starts_with("consulsession"), true),
            }
        }
        Some(block)
    }
}

/// The labels that follow `from` in their proper order. Any may be missing.
fn labels(text: &Squeezed, from: usize, limit: usize) -> Vec<(&'static str, Range<usize>)> {
    let mut found = Vec::new();
    let (mut left, mut last) = (&LABELS[..], from);
    for (colon, _) in text.text.get(from..limit).unwrap_or_default().match_indices(':') {
        let end = from + colon + 1;
        if left.is_empty() || end - last > REACH {
            break;
        }
        let Some(index) = left.iter().position(|name| text.text[last..end].ends_with(name)) else { continue };
        let start = end - left[index].len();
        if !is_near(text, last..start) {
            break;
        }
        if text.is_capital(start) && !text.text[..end].ends_with("requestid:") {
            found.push((left[index], start..end));
            (left, last) = (&left[index + 1..], end);
        }
    }
    found
}

fn is_near(text: &Squeezed, gap: Range<usize>) -> bool {
    let source = text.source(gap.clone());
    !text.text[gap].contains(EDGE) && !source.contains("```") && source.matches('\n').count() <= MOST_LINES
}

/// The value that `source` starts with. If `closed`, the next label comes right after `source`.
fn value(source: &str, closed: bool, flattened: bool) -> Option<String> {
    let mut lines: Vec<&str> = source.split('\n').map(str::trim).collect();
    if !closed {
        lines.truncate(1);
    } else if !flattened && lines.len() > 1 {
        // Whatever precedes the next label on its line is a prefix.
        lines.pop();
    }
    let mut value = lines.first().copied().unwrap_or_default().to_owned();
    for line in lines.iter().skip(1) {
        // The rest of a wrapped value is one word. Anything else is another program's line.
        let user = value.contains('\\') && !value.contains('@') && line.contains('@');
        if (line.contains(' ') && !user && !flattened) || line.starts_with(['#', '[', '$']) || line.starts_with("::") {
            break;
        }
        if user && line.starts_with(char::is_uppercase) && value.ends_with(char::is_lowercase) {
            value.push(' ');
        }
        value.push_str(line);
    }
    Some(TRAILER.replace(&value, "").trim().to_owned()).filter(|value| !value.is_empty())
}

fn created(squeezed: &str) -> Option<Timestamp> {
    let (_, [date, time, zone]) = CREATED.captures(squeezed)?.extract();
    let zone = if zone.starts_with(['+', '-']) { zone } else { "Z" };
    // Go's zero time means that none was set.
    format!("{date}T{time}{zone}").parse().ok().filter(|time| *time > Timestamp::UNIX_EPOCH)
}
