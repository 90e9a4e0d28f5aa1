//! Seeded properties: wrappers never change the result, and no input breaks the parser.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use super::tests::{labelled, samples};
use super::{advise, scan};

/// What goes before each line. `{n}` is a number that changes from line to line, and `{unit}` names the writer.
const PREFIXES: [&str; 24] = [
    "2025-03-04T10:11:{n}.1234567Z ",
    "{unit}\tRun terraform plan\t2025-03-04T10:11:{n}.1234567Z ",
    "2025-03-04T10:11:{n}.123456Z 01E ",
    "2025-03-04T10:11:{n}.123456789Z stderr F ",
    "[2025-03-04T10:11:{n}.123Z] [{unit}] ",
    "10:11:{n}  ",
    "\x1b_bk;t=17000000000{n}\x07",
    "\x1b[36m{unit}-1  | \x1b[0m",
    "[pod/{unit}-5d9c/runner] ",
    "10:11:{n}.200 STDERR [{unit}] tofu: ",
    "\x1b[0;90m10:11:{n}.200\x1b[0m \x1b[0;31mERROR \x1b[0m [live/{unit}] terraform: ",
    "[/srv/live/{unit}] ",
    "time=2025-03-04T10:11:{n}Z level=stderr prefix={unit} tf-path=tofu msg=",
    "Mar  4 10:11:{n} build-7 {unit}[812]: ",
    "TestNetwork/{unit} 2025-03-04T10:11:{n}Z logger.go:66: ",
    "null_resource.{unit} (local-exec): ",
    "#12 3.{n} ",
    "Step #2 - \"{unit}\": ",
    "##[error]",
    "> ",
    ">> ",
    "    ",
    "+",
    "- ",
];

#[derive(Debug, Clone)]
enum Wrapper {
    Prefix(&'static str),
    Colour,
    Boxed,
    Fenced,
    Flattened,
    SoftWrap(usize),
    HardWrap(usize),
    Json,
    AsciiJson,
    JsonPerLine,
    Logfmt,
    Ansible,
    AnsibleIndented,
    Python,
    WorkflowCommand,
    Repeated,
}

impl Wrapper {
    fn reflows(&self) -> bool {
        matches!(self, Self::Flattened | Self::SoftWrap(_) | Self::HardWrap(_))
    }

    fn apply(&self, text: &str) -> String {
        let each = |wrap: &dyn Fn(&str) -> String| text.lines().map(|line| wrap(line) + "\n").collect::<String>();
        let ansible =
            json!({ "changed": false, "rc": 1, "stderr": text, "stderr_lines": Vec::from_iter(text.lines()) });
        match self {
            Self::Prefix(prefix) => prefixed(text, prefix, "app").concat(),
            Self::Colour => each(&|line| format!("\x1b[1;31m{line}\x1b[0m")),
            Self::Boxed => format!("╷\n{}╵\n", each(&|line| format!("│ {line}"))),
            Self::Fenced => format!("This just failed, can somebody look?\n\n```text\n{text}\n```\n\nThanks\n"),
            Self::Flattened => text.split_whitespace().collect::<Vec<_>>().join(" "),
            Self::SoftWrap(width) => each(&|line| soft_wrap(line, *width)),
            Self::HardWrap(width) => each(&|line| {
                Vec::from_iter(Vec::from_iter(line.chars()).chunks(*width).map(String::from_iter)).join("\n")
            }),
            Self::Json => json!({ "level": "error", "msg": text, "pull": 7 }).to_string(),
            Self::AsciiJson => (Self::Json.apply(text).chars())
                .map(|c| if c.is_ascii() { c.to_string() } else { format!("\\u{:04x}", c as u32) })
                .collect(),
            Self::JsonPerLine => each(&|line| {
                json!({ "log": format!("{line}\n"), "stream": "stderr", "time": "2025-03-04T10:11:12Z" }).to_string()
            }),
            Self::Logfmt => format!("time=\"2025-03-04T10:11:12Z\" level=error msg={} run=7\n", json!(text)),
            Self::Ansible => format!("fatal: [localhost]: FAILED! => {ansible}\n"),
            Self::AnsibleIndented => format!("fatal: [localhost]: FAILED! => {ansible:#}\n"),
            Self::Python => format!("RuntimeError: (1, b'{}')\n", text.as_bytes().escape_ascii()).replace("\\\"", "\""),
            Self::WorkflowCommand => format!("::debug::stderr: {}\n", text.replace('\r', "%0D").replace('\n', "%0A")),
            Self::Repeated => format!("{text}\n\nRetrying in 5s\n\n{text}"),
        }
    }
}

/// Whether a sample has prefixes or escapes of its own.
fn is_wrapped(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit() || c == '{')
}

fn prefixed(text: &str, prefix: &str, unit: &str) -> Vec<String> {
    let prefix = |n: usize| prefix.replace("{n}", &(10 + n % 50).to_string()).replace("{unit}", unit);
    text.lines().enumerate().map(|(n, line)| format!("{}{line}\n", prefix(n))).collect()
}

fn soft_wrap(line: &str, width: usize) -> String {
    let (mut wrapped, mut column) = (String::new(), 0);
    for word in line.split_inclusive(' ') {
        let length = word.chars().count();
        if column + length > width && column > 0 {
            wrapped = format!("{}\n", wrapped.trim_end());
            column = 0;
        }
        wrapped.push_str(word);
        column += length;
    }
    wrapped
}

/// Wrappers in the order that they come about: the terminal, then the log, then the tool or person that passes it on.
fn wrappers() -> impl Strategy<Value = Vec<Wrapper>> {
    use Wrapper::*;
    let maybe = |wrapper: BoxedStrategy<Wrapper>| proptest::option::weighted(0.4, wrapper);
    let wrap = || prop_oneof![(60..130usize).prop_map(SoftWrap), (60..130usize).prop_map(HardWrap)].boxed();
    let prefix = || select(&PREFIXES[..]).prop_map(Prefix).boxed();
    let escape = || {
        select(vec![Json, AsciiJson, JsonPerLine, Logfmt, Ansible, AnsibleIndented, Python, WorkflowCommand]).boxed()
    };
    let inner = maybe(select(vec![Colour, Boxed, Repeated]).boxed());
    let outer = maybe(select(vec![Fenced, Prefix("> "), Prefix(PREFIXES[0])]).boxed());
    let middle = prop_oneof![
        [maybe(wrap()), maybe(prefix()), maybe(escape())],
        [maybe(prefix()), maybe(escape()), maybe(escape())],
        [maybe(escape()), maybe(prefix()), maybe(Just(Json).boxed())],
        [maybe(Just(Flattened).boxed()), maybe(prefix()), maybe(escape())],
        [maybe(prefix()), maybe(prefix()), maybe(Just(Colour).boxed())],
        [maybe(prefix()), maybe(wrap()), maybe(Just(Json).boxed())],
        [maybe(Just(Json).boxed()), maybe((60..130usize).prop_map(HardWrap).boxed()), maybe(Just(Json).boxed())],
        [maybe(prefix()), maybe(Just(Flattened).boxed()), maybe(Just(Json).boxed())],
        [maybe(Just(Flattened).boxed()), maybe(wrap()), maybe(Just(Json).boxed())],
    ];
    (inner, middle, outer).prop_map(|(inner, [a, b, c], outer)| [inner, a, b, c, outer].into_iter().flatten().collect())
}

fn runner(cases: u32, seed: u64) -> TestRunner {
    TestRunner::new(Config { cases, rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() })
}

#[test]
fn wrappers_do_not_change_the_result() {
    for (seed, sample) in (0..).zip(samples()) {
        let outcome = runner(20, seed).run(&wrappers(), |mut wrappers| {
            // Reflowing text that already has prefixes or escapes is undone only in the common cases.
            wrappers.retain(|wrapper| !(wrapper.reflows() && is_wrapped(&sample.text)));
            let log = wrappers.iter().fold(sample.text.clone(), |text, wrapper| wrapper.apply(&text));
            prop_assert_eq!(&labelled(&log), &sample.expected, "{}", log);
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{}: {failure}", sample.name));
    }
}

#[test]
fn interleaved_writers_are_told_apart() {
    let samples: Vec<_> = samples().into_iter().filter(|sample| sample.expected[0]["id"].is_string()).collect();
    let named: Vec<_> = PREFIXES.into_iter().filter(|prefix| prefix.contains("{unit}")).collect();
    let inputs = (select(samples.clone()), select(samples), select(named), any::<[bool; 32]>());
    let outcome = runner(150, 1).run(&inputs, |(a, b, prefix, turns)| {
        prop_assume!(a.name != b.name);
        let mut writers =
            [(a.text, "unit1"), (b.text, "unit2")].map(|(text, unit)| prefixed(&text, prefix, unit).into_iter());
        let turns = turns.into_iter().chain([true, false]).cycle().take(4_000);
        let log: String = turns.filter_map(|turn| writers[usize::from(turn)].next()).collect();
        let sorted = |lists: &[serde_json::Value]| {
            let mut all: Vec<_> =
                lists.iter().flat_map(|list| list.as_array().unwrap()).map(|e| e.to_string()).collect();
            all.sort();
            all
        };
        prop_assert_eq!(sorted(&[labelled(&log)]), sorted(&[a.expected, b.expected]), "{}", log);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

/// Such a log is read in excerpts where that is safe.
#[test]
fn errors_repeated_through_a_long_log_read_as_they_do_alone() {
    // A prefix of an unknown form is learnt from errors, so it does not tell apart a writer that has none.
    let named: Vec<_> = PREFIXES.into_iter().filter(|prefix| prefix.contains("[{unit}]")).collect();
    for (seed, sample) in (0..).zip(samples()) {
        let outcome =
            runner(2, seed).run(&(select(named.clone()), any::<bool>(), 0..30usize), |(prefix, parted, at)| {
                let work = prefixed(&"null_resource.a: Still creating... [10s elapsed]\n".repeat(60), prefix, "other")
                    .concat();
                let mut lines = prefixed(&sample.text, prefix, "app");
                if parted && sample.expected[0]["id"].is_string() {
                    lines.insert(at % lines.len(), work.clone());
                }
                let once = format!("{work}{}", lines.concat());
                let log = once.repeat(70_000 / once.len() + 2);
                prop_assert_eq!(&labelled(&log), &sample.expected, "{}", once);
                Ok(())
            });
        outcome.unwrap_or_else(|failure| panic!("{}: {failure}", sample.name));
    }
}

#[test]
fn encodings_and_line_endings_do_not_change_the_result() {
    for sample in samples() {
        let text = sample.text.replace("\r\n", "\n");
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let forms = [
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
            utf16(&text, u16::to_le_bytes),
            utf16(&text, u16::to_be_bytes),
            [b"\xc3\x28 \x80\xff\n", text.as_bytes(), b"\n\xe2\x94"].concat(),
            text.replace('\n', "\r").into_bytes(),
            text.replace('│', "â”‚").into_bytes(),
            text.replace('│', "?").into_bytes(),
            marked.into_bytes(),
        ];
        for (index, form) in forms.iter().enumerate() {
            assert_eq!(labelled(form), sample.expected, "{}, form {index}", sample.name);
        }
    }
}

/// Random bytes alone never get past the first filter, so they are spliced with pieces of the samples.
#[test]
fn no_input_panics_or_puts_a_control_character_in_the_output() {
    let corpus: Vec<u8> = samples().iter().flat_map(|sample| sample.text.bytes()).collect();
    let slice = (0..corpus.len() - 300, 0..300usize).prop_map(move |(at, length)| corpus[at..at + length].to_vec());
    let awkward = ["\\", "\"", "\\u00", "\\x", "│", "╵", "é", "\n", "\x1b[", "\u{202e}", "Who:", "Lock Info:", "&#7;"];
    let piece = prop_oneof![
        4 => slice,
        2 => select(awkward.to_vec()).prop_map(|text| text.as_bytes().to_vec()),
        1 => proptest::collection::vec(any::<u8>(), 0..12),
    ];
    let outcome = runner(1_000, 2).run(&proptest::collection::vec(piece, 0..16), |pieces| {
        for error in scan(pieces.concat().as_slice()).unwrap().errors {
            let shown = format!("{error:?} {:?}", advise(&error)).replace("\\\\", "");
            prop_assert!(
                !["\\n", "\\r", "\\t", "\\0", "\\u{1b}", "\\u{7}", "\\u{202e}"].iter().any(|c| shown.contains(c)),
                "{}",
                shown
            );
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
