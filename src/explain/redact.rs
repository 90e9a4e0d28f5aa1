//! Keeps a log's secrets out of what is said about it.

use std::sync::LazyLock;

use regex::Regex;
use tflatch_core::without_secrets;

use super::pattern;

const LONGEST_VALUE: usize = 256;
const LONGEST_PATH: usize = 1100;
const LONGEST_MESSAGE: usize = 700;

/// The one group that matches is the secret.
static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x)
          ://(\S*)@                                                  # a URL's user and password
        | ://[^\s?"']*\?([^\s"']+)                                   # a URL's query
        | (?i: password | passwd | pwd | passphrase | secret | token | credential | signature | (?-u:\b)sig
             | (?:access|account|api|private|secret|customer)[_-]?key (?:_?id)? )
          (?: \ ?=\ ? | %3[dD] | ["']\ ?:\ ? ) ( '(?:[^'\\]|\\.)*'? | "(?:[^"\\]|\\.)*"? | \S+ )
        | (?i: password | passphrase | [_-](?:secret|token|key) ) :\ ?(\S+)
        | (?-u:\b)(?:Bearer|Basic|SharedKey)\ ?(\S{8,})
        | (?i:signature)[^'.]{0,60}'([^']{16,})'
        | ( eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_.-]+ | (?:gh[pousr]_|github_pat_|gl[a-z]{2,4}-|hv[sb]\.)[A-Za-z0-9_-]{16,}
          | [A-Za-z0-9]+\.atlasv1\.\S+ | (?:AKIA|ASIA)[A-Z0-9]{16} | [A-Za-z0-9+/]{43,}={1,2} )"#,
    )
});

/// A backend's message, on one line.
pub fn message(text: &str) -> String {
    let words = hide(text).split_whitespace().collect::<Vec<_>>().join(" ");
    let unmatched = |quote: char| words.ends_with(quote) && words.matches(quote).count() % 2 == 1;
    shorten(if unmatched('`') || unmatched('"') { &words[..words.len() - 1] } else { &words }, LONGEST_MESSAGE)
}

pub fn value(text: &str) -> String {
    shorten(&hide(text), LONGEST_VALUE)
}

pub fn path(text: &str) -> String {
    let query = text.split_once('?').filter(|(_, query)| query.contains('='));
    let plain = without_secrets(query.map_or(text, |(path, _)| path));
    shorten(&hide(&plain), LONGEST_PATH)
}

/// Searches `text` both with and without its line breaks, since a break may be a space or fall inside a secret.
fn hide(text: &str) -> String {
    let kept: Vec<usize> = text.bytes().enumerate().filter(|(_, byte)| *byte != b'\n').map(|(at, _)| at).collect();
    let mut hidden = vec![false; text.len()];
    for (view, closed_up) in [(text.replace('\n', " "), false), (text.replace('\n', ""), true)] {
        if !SECRET.is_match(&view) {
            continue;
        }
        for found in SECRET.captures_iter(&view) {
            for at in found.iter().skip(1).flatten().flat_map(|secret| secret.range()) {
                hidden[if closed_up { kept[at] } else { at }] = true;
            }
        }
    }
    let mut out = String::with_capacity(text.len());
    let mut hiding = false;
    for (at, c) in text.char_indices() {
        if hidden[at] && !hiding {
            out.push_str("***");
        } else if !hidden[at] {
            out.push(c);
        }
        hiding = hidden[at];
    }
    out
}

fn shorten(text: &str, longest: usize) -> String {
    if text.len() <= longest { text.to_owned() } else { format!("{}…", &text[..text.floor_char_boundary(longest)]) }
}
