//! Terminal escape sequences, also after a copy or a wrong code page has mangled them.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::explain::pattern;

static SEQUENCE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x)
          \x1b\[8mha:[^\x1b]*                          # Jenkins' hidden notes
        | \x1b\[[0-?]*[\ -/]*[@-~]
        | \x1b[\]_][^\x07\x1b]*(?:\x07|\x1b\\)?        # links, and Buildkite's timestamps
        | \x1b\(B
        | (?:\^\[|\x{fffd}|␛|←|\?|\#033|ESC|\\e|\\033)? \[ [0-9]{1,2}(?:;[0-9]{1,3})* [mK]
        | \x{feff}",
    )
});

/// The box around a diagnostic, read as Windows-1252, Latin-1 and code page 437.
const MISREAD: [(&str, &str); 9] = [
    ("â”‚", "│"),
    ("â•·", "╷"),
    ("â•µ", "╵"),
    ("â\u{94}\u{82}", "│"),
    ("â\u{95}·", "╷"),
    ("â\u{95}µ", "╵"),
    ("Γöé", "│"),
    ("Γò╖", "╷"),
    ("Γò╡", "╵"),
];

/// A sequence that a line break has cut in two.
static CUT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\x1b(?:\[[0-9;]*)?)\r?\n"));

pub fn mend(text: &str) -> Cow<'_, str> {
    CUT.replace_all(text, "$1")
}

pub fn strip(line: &str) -> Cow<'_, str> {
    // Sequences inside a string wait until it is opened.
    if line.contains("1b[") && !line.contains('\x1b') {
        return line.into();
    }
    let plain = SEQUENCE.replace_all(line, "");
    if !plain.contains('â') && !plain.contains('Γ') {
        return plain;
    }
    MISREAD.iter().fold(plain.into_owned(), |text, (wrong, right)| text.replace(wrong, right)).into()
}
