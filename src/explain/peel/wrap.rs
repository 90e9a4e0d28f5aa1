//! Lines that were cut at a fixed width, or run together. Recognition ignores line breaks, so this has only to mend
//! what it cannot see through: a cut escape, a remainder that lost its writer's name, prefixes in mid-line.

use std::sync::LazyLock;

use regex::Regex;

use super::{ANCHOR, Line, escape, prefix};
use crate::explain::pattern;

const NARROWEST: usize = 40;
/// Terraform's own width when it does not write to a terminal.
const NATURAL: usize = 78;

/// The timestamp of a line that was run together with the one before.
static STAMP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r" (\[?[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]{8,}Z\]? |[0-9:]{8}\.[0-9]{3} (?:STDOUT|STDERR|ERROR) )")
});

/// A flattened line with a break put back before each prefix in it, if it has any.
pub fn unflatten(line: &str) -> Option<String> {
    let stamped = || STAMP.find_iter(line).nth(3).map(|_| STAMP.replace_all(line, "\n$1").into_owned());
    split_at_prefix(line).or_else(stamped)
}

fn split_at_prefix(line: &str) -> Option<String> {
    // Nothing of Terraform's own stands between these two.
    let (between, _) = line.split_once("Lock Info:")?.1.split_once(" ID:")?;
    let wanted: String = prefix::shape(between.trim_end_matches([' ', '│'])).map(|(_, c)| c).collect();
    if !(2..300).contains(&wanted.len()) || between.contains("Lock Info:") {
        return None;
    }
    let mut lines = String::with_capacity(line.len());
    let mut rest = line;
    while let Some((word, after)) = rest.split_once(' ') {
        let found = !after.starts_with(' ')
            && prefix::shape(after).map(|(_, c)| c).take(wanted.chars().count()).eq(wanted.chars());
        lines.extend([word, if found { "\n" } else { " " }]);
        rest = after;
    }
    Some(lines + rest)
}

pub fn rejoin(lines: Vec<Line>) -> Vec<Line> {
    let width = lines.iter().map(|line| line.width).max().unwrap_or(0).max(NARROWEST);
    let full = lines.iter().filter(|line| line.width == width).count();
    // Wrapping between words leaves many lines a little short.
    let nearly = lines.iter().filter(|line| (width - 4..width).contains(&line.width)).count();
    let hard = full > 2 * nearly && (full > 2 || width > NATURAL);

    let mut joined: Vec<Line> = Vec::with_capacity(lines.len());
    let (mut was_full, mut in_string) = (false, false);
    for line in lines {
        let rest = joined.last_mut().and_then(|last| {
            let rest = match (was_full && hard, in_string) {
                (true, true) => rest_of_string(last, &line, full > 2),
                (true, false) if full > 1 || last.skip > 0 => rest_of_text(last, &line),
                _ => None,
            };
            let rest = rest.or_else(|| folded(last, &line, in_string))?;
            last.text.push_str(rest);
            Some(rest)
        });
        was_full = line.width == width;
        in_string = (rest.is_some() && in_string) || escape::is_evident(line.body());
        if rest.is_none() {
            joined.push(line);
        }
    }
    joined
}

/// The part of `line` that continues `last`, which filled the width and holds a string.
fn rest_of_string<'a>(last: &Line, line: &'a Line, many_are_full: bool) -> Option<&'a str> {
    let whole = (!many_are_full || last.text.ends_with('}')) && escape::is_balanced(last.body());
    // If the prefix came after the cut, each piece has one, and of the same length.
    let prefix = if line.skip >= last.skip && line.tag == last.tag { last.skip } else { 0 };
    let other_writer = !line.tag.is_empty() && !last.tag.is_empty() && line.tag != last.tag;
    line.text.get(prefix..).filter(|rest| !whole && !other_writer && !start_alike(last.body(), rest, 6))
}

/// `line`, if it continues `last`, which filled the width.
fn rest_of_text<'a>(last: &Line, line: &'a Line) -> Option<&'a str> {
    let text = line.text.as_str();
    let fresh = line.skip > 0 || start_alike(&last.text, text, 2) || text.trim().is_empty() || ANCHOR.is_match(text);
    (!fresh).then_some(text)
}

fn start_alike(a: &str, b: &str, length: usize) -> bool {
    a.chars().take(length).eq(b.chars().take(length))
}

/// YAML ends each piece of a long string with a backslash, which is taken off `last` here.
fn folded<'a>(last: &mut Line, line: &'a Line, in_string: bool) -> Option<&'a str> {
    let backslashes = last.body().bytes().rev().take_while(|byte| *byte == b'\\').count();
    (in_string && backslashes % 2 == 1 && line.body().starts_with(' ')).then(|| {
        last.text.pop();
        line.body().trim_start()
    })
}
