//! Output that was put inside a string: JSON, logfmt, Python, Ansible, syslog, HTML, GitHub's workflow commands.
//!
//! No real parser would do, since a paste starts and stops anywhere.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::explain::pattern;

/// Backslashes that cannot be those of a Windows user or path, such as `CORP\nancy`.
static ESCAPED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"\\n(?:$|[\s\\"'│╷╵|*>\[]|Error|Lock|Terraform|OpenTofu)|\\u(?:00|25)[0-9a-fA-F]{2}|\\x(?:1[bB]|e2)|\\""#)
});

/// The start of a JSON object, member or element, or of a logfmt record.
static RECORD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"\{\s*"[^"]+"\s*:|^\s*"[^"]+"\s*:\s*["\[]|^\s*"(?:[^"\\]|\\.)*",?\s*$|(?:^|\s)(?:msg|message|log|err|error)=""#,
    )
});

/// A string, perhaps with no end.
static STRING: LazyLock<Regex> = LazyLock::new(|| pattern(r#""(?:[^"\\]|\\.?)*"?"#));

/// Terragrunt's logfmt, which does not quote the message.
static BARE_MESSAGE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^\s*(?:[a-z-]+=(?:"[^"]*"|\S*) +)+?msg="#));
static BARE_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^|\s)(?:prefix|unit|module|pod|container|service|job)=[^\s\x22]+"));

/// Other ways to write a line break or a special character.
static ENCODED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?:%0D)?%0A|#01[125]|<br ?/?>|</?(?:span|pre|code|div|p)(?: [^<>]*)?>|&(?:quot|lt|gt|amp|nbsp|#[0-9]+|#x[0-9a-fA-F]+);"#,
    )
});

/// The joints of a Python list of lines.
static LIST: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\[[ub]?'|', [ub]?['"]|", [ub]?'|'\]"#));

const TEXT_KEYS: [&str; 8] = ["log", "msg", "message", "line", "text", "textPayload", "output", "MESSAGE"];
const NAME_KEYS: [&str; 9] =
    ["prefix", "working-dir", "workingDir", "unit", "module", "pod", "container", "service", "job"];

#[derive(Default)]
pub struct Opened {
    /// The texts that were inside, each with its offset in the line.
    pub strings: Vec<(usize, String)>,
    /// The writer, if the record names one.
    pub tag: String,
}

impl Opened {
    pub fn only(text: String) -> Self {
        Self { strings: vec![(0, text)], tag: String::new() }
    }
}

/// Whether `line` is, or is a piece of, text inside a string.
pub fn is_evident(line: &str) -> bool {
    ESCAPED.is_match(line) || line.contains("{\"")
}

/// Whether every string that `line` opens with a double quote is closed.
pub fn is_balanced(line: &str) -> bool {
    line.replace("\\\\", "").replace("\\\"", "").matches('"').count().is_multiple_of(2)
}

/// Takes off one level of quoting, if there is one.
pub fn open(line: &str) -> Option<Opened> {
    if let Some(head) = BARE_MESSAGE.find(line).filter(|head| !line[head.end()..].starts_with('"')) {
        let message = &line[head.end()..];
        let named = message.rsplit_once(" prefix=[").filter(|(_, name)| !name.trim_end().contains(' '));
        let message = named.map_or(message, |(before, _)| before);
        return Some(Opened { tag: bare_name(line).to_owned(), ..Opened::only(message.to_owned()) });
    }
    let escaped = ESCAPED.is_match(line);
    if line.contains("['") && line.contains("', ") && !RECORD.is_match(line) {
        return Some(Opened::only(unescape(&LIST.replace_all(line, "\n"))));
    }
    // An XML attribute looks like logfmt, but its backslashes are its own.
    if escaped || (RECORD.is_match(line) && !line.contains("&#10;")) {
        return Some(strings(line).unwrap_or_else(|| Opened::only(unescape(line))));
    }
    ENCODED.is_match(line).then(|| Opened::only(ENCODED.replace_all(line, decode).into_owned()))
}

/// The strings of a record that hold text. `None` if the quotes in `line` are not what delimits it.
fn strings(line: &str) -> Option<Opened> {
    let mut opened = Opened::default();
    let (mut end, mut key) = (0, "");
    for string in STRING.find_iter(line) {
        let between = &line[end..string.start()];
        // Prose around the quotes means that they are part of a message.
        let words = between.split_whitespace().filter(|word| word.bytes().all(|b| b.is_ascii_alphabetic())).count();
        if between.contains('\\') || (end > 0 && words > 1) || super::ANCHOR.is_match(between) {
            return None;
        }
        opened.tag.push_str(bare_name(between));
        end = string.end();
        let content = &string.as_str()[1..];
        let content = content.strip_suffix('"').unwrap_or(content);
        if let Some(before) = between.strip_suffix('=') {
            key = before.rsplit(' ').next().unwrap_or_default();
        }
        if line[end..].trim_start().starts_with(':') && !content.contains(' ') {
            key = content;
            continue;
        }
        let dated = content.starts_with(|c: char| c.is_ascii_digit()) && content.len() < 40 && !key.is_empty();
        if NAME_KEYS.contains(&key) && !content.contains(' ') {
            opened.tag.push_str(content);
        } else if key.is_empty() || TEXT_KEYS.contains(&key) || (content.contains([' ', '\\']) && !dated) {
            opened.strings.push((string.start(), unescape(content)));
        }
        key = "";
    }
    opened.tag.push_str(bare_name(&line[end..]));
    (!line[end..].contains('\\') && !super::ANCHOR.is_match(&line[end..])).then_some(opened)
}

fn bare_name(text: &str) -> &str {
    BARE_NAME.find(text).map_or("", |name| name.as_str())
}

fn unescape(text: &str) -> String {
    let mut out = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some((plain, escape)) = rest.split_once('\\') {
        out.extend(plain.as_bytes());
        let hex = |digits: usize| u32::from_str_radix(escape.get(1..=digits)?, 16).ok();
        let (byte, length) = match escape.bytes().next() {
            Some(b'n') => (b'\n', 1),
            Some(b'r') => (b'\r', 1),
            Some(b't') => (b'\t', 1),
            Some(b'e') => (0x1b, 1),
            Some(same @ (b'\\' | b'"' | b'\'' | b'/' | b' ')) => (same, 1),
            Some(b'x') if let Some(byte) = hex(2) => (byte as u8, 3),
            Some(b'u') if let Some(code) = hex(4) => {
                out.extend(char::from_u32(code).unwrap_or('\u{fffd}').encode_utf8(&mut [0; 4]).as_bytes());
                rest = &escape[5..];
                continue;
            }
            _ => (b'\\', 0),
        };
        out.push(byte);
        rest = &escape[length..];
    }
    out.extend(rest.as_bytes());
    String::from_utf8_lossy(&out).into_owned()
}

fn decode(found: &Captures) -> String {
    let number = |code: &str| match code.strip_prefix('x') {
        Some(hex) => u32::from_str_radix(hex, 16).ok(),
        None => code.parse().ok(),
    };
    match &found[0] {
        "&quot;" => "\"".into(),
        "&lt;" => "<".into(),
        "&gt;" => ">".into(),
        "&amp;" => "&".into(),
        "&nbsp;" | "#011" => " ".into(),
        "#015" => String::new(),
        entity if let Some(code) = entity.strip_prefix("&#") => {
            number(code.trim_end_matches(';')).and_then(char::from_u32).map(String::from).unwrap_or_default()
        }
        tag if tag.starts_with('<') && !tag.starts_with("<br") => String::new(),
        _ => "\n".into(),
    }
}
