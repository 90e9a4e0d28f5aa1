//! What stands at the start of each line: timestamps, levels, quoting, and the name of the writer.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use super::{ANCHOR, Line};
use crate::explain::pattern;

const LONGEST_PREFIX: usize = 300;

const TIME: &str = r"(?x:
    (?: [0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T\ _] | [0-9]{1,2}[-/.][0-9A-Za-z]{1,3}[-/.][0-9]{2,4},?[\ \t]
      | (?:[A-Z][a-z]{2},?\ )? (?:[A-Z][a-z]{2}\ +[0-9]{1,2}|[0-9]{1,2}\ [A-Z][a-z]{2}),?\ (?:[0-9]{4}\ )? )?
    [0-9]{1,2}:[0-9]{2}:[0-9]{2} (?:[.,][0-9]+)? (?:Z|\ ?[+-][0-9]{2}:?[0-9]{2})? (?:\ (?:UTC|GMT|AM|PM))? )";
const LEVEL: &str = "(?:STDOUT|STDERR|TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL)";

/// A piece of prefix that says nothing of the writer.
static NAMELESS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"(?x) ^\s* (?:
          {TIME} (?: \ [0-9a-f]{{2}}[OE][\ +] | \ std(?:out|err)\ [FP](?:\s|$) | :?(?:\s|$) )  # GitLab, containerd
        | \[ {TIME} \]:?
        | \[ (?i:{LEVEL}) \s* \]:? | {LEVEL} (?:\s|$) | (?:ERRO|WARN|INFO|DEBU)\[[0-9]+\]
        | \#\#\[[a-z]+\] | ::(?:error|warning|debug|notice)(?:\ [^:]*)?::                      # Azure Pipelines, GitHub
        | (?:terraform|tofu)(?:\.exe)?:(?:\s|$)                                               # Terragrunt
        | [│┃|>\x{{fffd}}]\ ? | [-!\#](?:\s|$) | \+ | -[│>]                                      # box, quote, diff
        )"
    ))
});

/// A piece of prefix that names the writer.
static NAMED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x) ^\s* (?:
          \[ [^\[\]"'{}]{1,250} \] :? (?:\s|$)                              # Terragrunt, kubectl, Jenkins
        | [A-Za-z0-9][A-Za-z0-9_./-]* \ + \| (?:\s|$)                       # docker compose
        )"#,
    )
});

/// `gh run view --log` puts the job and the step before the timestamp.
static JOB_AND_STEP: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[^\t%\\]{1,200}\t[^\t]{1,200}\t[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]+Z"));

/// The end of a wrapped `Created`, which must not be taken for the log's own timestamp.
static CREATED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\s*(?:[0-9-]{1,10} )?[0-9:.]+ [+-][0-9]{4}(?:\s*$| UTC)|^\s*\+[0-9]{1,4}(?:\s|$)"));

/// Times and counters: any number that is not part of a name.
static VARYING: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"{TIME}|(?:^|[ \t\[(=:.,+])[0-9]+")));

/// Moves past every prefix of a well-known form.
pub fn known(line: &mut Line) {
    loop {
        let rest = &line.text[line.skip..];
        if let Some(found) = NAMELESS.find(rest).filter(|_| !CREATED.is_match(rest)) {
            line.skip += found.end();
        } else if let Some(found) = NAMED.find(rest).or_else(|| JOB_AND_STEP.find(rest)) {
            add_tag(&mut line.tag, found.as_str());
            line.skip += found.end();
        } else {
            return;
        }
    }
}

pub fn add_tag(tag: &mut String, name: &str) {
    if name.contains(char::is_alphabetic) && tag.len() + name.len() < LONGEST_PREFIX {
        let name: String = VARYING.replace_all(name, "").split_whitespace().collect();
        // The first line of flattened or encoded text has given its name to all the others already.
        if !tag.ends_with(&name) {
            tag.push_str(&name);
        }
    }
}

/// Moves past prefixes of any other form. Whatever stands before two different lines of an error is one.
pub fn learn(lines: &mut [Line]) {
    let mut seen: HashMap<String, (String, bool)> = HashMap::new();
    for line in lines.iter() {
        let Some(anchor) = ANCHOR.find(line.body()) else { continue };
        let prefix = line.body()[..anchor.start()].trim_end_matches([' ', '\t', '│']).trim_start();
        let flattened = || ANCHOR.find_iter(line.body()).skip(1).any(|later| later.as_str().contains(':'));
        if !prefix.is_empty() && prefix.len() <= LONGEST_PREFIX && !flattened() {
            let (first, varied) =
                seen.entry(shape(prefix).map(|(_, c)| c).collect()).or_insert((anchor.as_str().to_owned(), false));
            *varied |= first.trim() != anchor.as_str().trim();
        }
    }
    seen.retain(|_, (_, varied)| *varied);
    let Some(longest) = seen.keys().map(String::len).max() else { return };
    let mut start = String::new();
    for line in lines {
        start.clear();
        let mut length = 0;
        for (end, c) in shape(line.body()) {
            start.push(c);
            if start.len() > longest {
                break;
            }
            if seen.contains_key(&start) {
                length = end;
            }
        }
        if length > 0 {
            add_tag(&mut line.tag, &line.text[line.skip..][..length]);
            line.skip += length;
            known(line);
        }
    }
}

/// Text that is put inside a message starts in the middle of a line, which hides that line's prefix. The line is
/// given to the writer of the next if it has that one's prefix anywhere near its start.
pub fn adopt(lines: &mut [Line]) {
    for index in 1..lines.len() {
        let (line, next) = (&lines[index - 1], &lines[index]);
        if !line.opens || next.opens || line.tag == next.tag {
            continue;
        }
        let name = |text: &str| VARYING.replace_all(text, "").replace(|c: char| !c.is_alphanumeric(), "");
        let wanted = name(&next.text[..next.skip]);
        if !wanted.is_empty() && name(&line.text[..line.text.floor_char_boundary(LONGEST_PREFIX)]).contains(&wanted) {
            lines[index - 1].tag = lines[index].tag.clone();
        }
    }
}

/// Text that is copied from a CI system's page has each line's number on a line of its own.
pub fn drop_line_numbers(lines: &mut Vec<Line>) {
    let number = |(index, line): (usize, &Line)| Some((index, line.body().trim().parse::<u32>().ok()?));
    let numbers: Vec<_> = lines.iter().enumerate().filter_map(number).collect();
    let counting = numbers.windows(3).filter(|run| run.windows(2).all(|two| two[0].1.checked_add(1) == Some(two[1].1)));
    let dropped: HashSet<usize> = counting.flatten().map(|(index, _)| *index).collect();
    let mut indices = 0..;
    lines.retain(|_| indices.next().is_some_and(|index| !dropped.contains(&index)));
}

/// Tags that differ only in their numbers, and never come again, are one writer's with a line number in them.
pub fn merge_counters(lines: &mut [Line]) {
    const FEWEST: usize = 5;
    if lines.iter().all(|line| line.tag.is_empty()) {
        return;
    }
    let shapes: Vec<String> = lines.iter().map(|line| shape(&line.tag).map(|(_, c)| c).collect()).collect();
    let mut alike: HashMap<&str, (usize, HashSet<String>)> = HashMap::new();
    for (line, shape) in lines.iter().zip(&shapes) {
        let (count, tags) = alike.entry(shape).or_default();
        *count += 1;
        tags.insert(line.tag.clone());
    }
    alike.retain(|_, (count, tags)| *count >= FEWEST && tags.len() == *count);
    for (line, shape) in lines.iter_mut().zip(&shapes).filter(|(_, shape)| alike.contains_key(shape.as_str())) {
        line.tag.clone_from(shape);
    }
}

/// The characters of `text` without spaces and with `0` for each number, each with the offset of its end.
pub fn shape(text: &str) -> impl Iterator<Item = (usize, char)> {
    text.char_indices().filter_map(|(offset, c)| {
        let end = offset + c.len_utf8();
        match c {
            '0'..='9' => (!text[end..].starts_with(|next: char| next.is_ascii_digit())).then_some((end, '0')),
            _ => (!c.is_whitespace()).then_some((end, c)),
        }
    })
}
