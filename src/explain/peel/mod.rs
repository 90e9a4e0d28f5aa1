//! Takes off what terminals, CI systems, loggers and people put around Terraform's output.
//!
//! This layer knows the first words of an error's lines, to see where a wrapper ends, but not what they mean.

mod colour;
mod escape;
mod prefix;
mod wrap;

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use super::pattern;

/// How deep strings within strings are opened.
const DEEPEST: usize = 5;

/// How the lines of a lock error start.
static ANCHOR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x-u) (?:Error:\ )? (?:[Ee]rror\ (?:acquiring|releasing|locking|unlocking) | [Ff]ailed\ to\ (?:un)?lock)
        | Error\ message: | Lock\ Info: | \b(?:ID|Path|Operation|Who|Version|Created|Info):(?:\s|$)
        | (?:Terraform|OpenTofu)\ acquires\ a | by\ multiple\ users\ at | again\.\ For\ most | flag,\ but\ this
        | running\ (?:Terraform|OpenTofu)\ to | error\ occurred\ while\ releasing",
    )
});

/// The lines that one job, container or Terragrunt unit wrote, as it wrote them.
#[derive(Default)]
pub struct Stream {
    pub text: String,
    origins: Vec<Origin>,
}

/// Where a line of a stream came from.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    offset: usize,
    /// Roughly where in the window.
    pub at: usize,
    /// It was a string by itself, as it would be in a configuration file.
    pub quoted: bool,
}

impl Stream {
    /// The origin of the text at `offset`.
    pub fn origin(&self, offset: usize) -> Origin {
        let line = self.origins.partition_point(|origin| origin.offset <= offset).saturating_sub(1);
        let origin = self.origins.get(line).copied().unwrap_or_default();
        Origin { at: origin.at + offset - origin.offset, ..origin }
    }

    fn push(&mut self, line: &Line) {
        self.origins.push(Origin { offset: self.text.len(), at: line.at, quoted: line.quoted });
        // Flattening leaves the side of the box in the middle of a line.
        let text = line.body().trim().chars().map(|c| if c == '│' || c.is_whitespace() { ' ' } else { c });
        self.text.extend(text.filter(|c| is_visible(*c)));
        self.text.push('\n');
    }
}

/// Not a control character, nor one that hides or reorders text.
fn is_visible(c: char) -> bool {
    !c.is_control()
        && !matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

#[derive(Default)]
struct Line {
    text: String,
    /// The length of the prefix.
    skip: usize,
    /// The part of the prefix that names the writer.
    tag: String,
    /// How many columns it took up.
    width: usize,
    at: usize,
    quoted: bool,
    /// It is the first line of a string.
    opens: bool,
}

impl Line {
    fn body(&self) -> &str {
        &self.text[self.skip..]
    }
}

pub fn streams(text: &str) -> Vec<Stream> {
    let mut lines = Vec::new();
    open(text, &Line::default(), 0, &mut lines);
    prefix::learn(&mut lines);
    prefix::adopt(&mut lines);
    prefix::merge_counters(&mut lines);
    if is_newest_first(&lines) {
        lines.reverse();
    }
    sort(&lines)
}

/// Log viewers export the latest line first.
fn is_newest_first(lines: &[Line]) -> bool {
    let backwards = ["Version:", "Who:", "Operation:", "Path:"];
    let starts = |(line, label): (&Line, &str)| line.body().trim_start().starts_with(label);
    lines.windows(backwards.len()).any(|run| run.iter().zip(backwards).all(starts))
}

/// Splits `text`, which was found in `outer`, into lines without their wrappers.
fn open(text: &str, outer: &Line, depth: usize, out: &mut Vec<Line>) {
    let mut lines: Vec<Line> = Vec::new();
    let mut at = outer.at;
    for raw in colour::mend(text).split_terminator('\n') {
        for part in raw.trim_end_matches('\r').split('\r') {
            let text = colour::strip(part).into_owned();
            let width = if part.contains('\x1b') { &text } else { part }.chars().count();
            let opens = lines.is_empty();
            let mut line = Line { text, skip: 0, tag: outer.tag.clone(), width, at, quoted: outer.quoted, opens };
            prefix::known(&mut line);
            // A run of blank lines means no more than one does, and could be a window long.
            if !line.text.is_empty() || lines.last().is_none_or(|last| !last.text.is_empty()) {
                lines.push(line);
            }
            at += part.len() + 1;
        }
    }
    prefix::drop_line_numbers(&mut lines);
    for mut line in wrap::rejoin(lines) {
        let inside = |body| escape::open(body).or_else(|| wrap::unflatten(body).map(escape::Opened::only));
        match (depth < DEEPEST).then(|| inside(line.body())).flatten() {
            None => out.push(line),
            Some(opened) => {
                prefix::add_tag(&mut line.tag, &opened.tag);
                let start = line.at;
                for (offset, text) in opened.strings {
                    line.at = start + offset;
                    line.quoted = !text.contains('\n');
                    open(if text.is_empty() { "\n" } else { &text }, &line, depth + 1, out);
                }
            }
        }
    }
}

/// Puts each line in its writer's stream.
fn sort(lines: &[Line]) -> Vec<Stream> {
    let mut counts: HashMap<&str, usize> = HashMap::new();
    lines.iter().for_each(|line| *counts.entry(&line.tag).or_default() += 1);
    let anchor = |line: &Line| ANCHOR.find(line.body()).map(|anchor| anchor.as_str().to_owned());
    let is_heading = |anchor: String| anchor.ends_with("ing") || anchor.ends_with("lock");
    // The writers that have an error. A tag that never comes again is a counter of some kind, unless it starts one.
    let mut failing = HashSet::new();
    for line in lines.iter().filter(|line| !line.tag.is_empty()) {
        let tag = line.tag.as_str();
        if !failing.contains(tag) && anchor(line).is_some_and(|anchor| counts[tag] > 1 || is_heading(anchor)) {
            failing.insert(tag);
        }
    }
    let mut streams: HashMap<&str, Stream> = HashMap::new();
    // A wrapped line or a logger's message has the tag on its first part only, so the rest goes with the latest.
    let mut latest = "";
    // Wrapping can break every anchor of a writer, so until the first one any writer will do.
    let mut begun = false;
    for line in lines {
        let tag = line.tag.as_str();
        if failing.contains(tag) || (!begun && counts[tag] > 1 && !tag.is_empty()) {
            latest = tag;
        }
        begun = begun || anchor(line).is_some();
        if tag.is_empty() || tag == latest || anchor(line).is_some() {
            streams.entry(latest).or_default().push(line);
        } else {
            streams.entry(tag).or_default().push(line);
        }
    }
    streams.into_values().collect()
}
