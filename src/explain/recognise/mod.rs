//! Finds lock errors in peeled text.
//!
//! An error is a heading, a message, a Lock Info block and a closing paragraph. A paste may lack any of them, and a
//! script or a sentence may quote a heading, so each candidate is weighed by the parts it has.

mod block;
mod meaning;
mod signs;
mod squeezed;

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use block::Block;
use regex::Regex;
use signs::Signs;
use squeezed::{EDGE, Squeezed};

use super::peel::Stream;
use super::{LockError, pattern};

/// The longest message, in characters other than white space.
const REACH: usize = 4000;
/// How many lines a message is taken to have when nothing marks its start or end.
const OPEN_LINES: usize = 8;

/// One appearance of an error.
pub struct Sighting {
    pub error: LockError,
    /// Roughly where in the window it starts.
    pub at: usize,
    /// It has a block or a closing paragraph, so its message is not the start of a longer one.
    pub closed: bool,
    /// It has both its first line and its last.
    pub whole: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Acquire,
    Release,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    Heading(Action),
    Label,
    /// A message that only a state lock gives, so it needs no heading.
    Telltale,
    Title,
    Field,
    Closing(Action),
    Edge,
}

const MARKS: &[(Mark, &str)] = &[
    (
        Mark::Heading(Action::Acquire),
        "erroracquiringthestatelock errorlockingstate errorlockingsourcestate errorlockingdestinationstate \
         failedtolockstate failedtolockazurestate failedtolocks3state failedtolockstateinconsul \
         failedtolockstateinpostgres failedtolockossstate failedtolockcosstate failedtolockocistate",
    ),
    (
        Mark::Heading(Action::Release),
        "errorreleasingthestatelock failedtounlockstate errorunlockingstate errorunlockingazurestate.lockid \
         errorunlockings3state.lockid errorunlockingconsulstate.lockid errorunlockingocistate.lockid \
         errorunlockingpostgresstate errorunlockingcosstate errorunlockingalibabacloudossstatefile",
    ),
    (Mark::Label, "errormessage:"),
    (
        Mark::Telltale,
        "stateblobisalreadylocked workspaceisalreadylocked: alreadylockedforworkspacecreation: \
         cannotlockworkspace;already httpremotestatealreadylocked thestateisalreadylockedbyanother \
         workspacealreadylocked(lockid localstatecannotbeunlocked statelockedbyanotherlocalprocess writing\"gs:// \
         tfstate:theprocesscannotaccessthefilebecauseanotherprocesshaslocked",
    ),
    (Mark::Title, "lockinfo:"),
    (Mark::Field, "operation:operationtype who:"),
    (Mark::Closing(Action::Acquire), "terraformacquiresastatelock opentofuacquiresastatelock"),
    (Mark::Closing(Action::Release), "terraformacquiresalockwhen opentofuacquiresalockwhen"),
    (Mark::Edge, "\x1e"),
];

/// How the s3 backend's messages start. A provider gives the same words, but not after "Error message:".
const LOCKING_CALLS: [&str; 2] = ["operationerrordynamodb:putitem", "operationerrors3:putobject"];

static MARKER: LazyLock<(AhoCorasick, Vec<Mark>)> = LazyLock::new(|| {
    let (marks, phrases): (Vec<_>, Vec<_>) =
        MARKS.iter().flat_map(|(mark, phrases)| phrases.split(' ').map(|phrase| (*mark, phrase))).unzip();
    let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(phrases);
    (finder.expect("the phrases are constants"), marks)
});

/// Code that looks for or prints an error, before the phrase on its line.
static SCRIPT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?i)(?:(?:^|[^a-z])(?:e?grep|echo|printf|select-string|-match|-like|if|retry[a-z_]*)[ =:(][^"']*|(?:contains|includes|match|errorf)\([^"']*|=~ *|== *\*?)["'][^"']*$|\.\*$| = "[^":]*[a-z] $"#,
    )
});

/// A line that cannot be more of the message above it.
static UNRELATED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:```|\$ |PS |</?details|Error: [A-Z]|ERROR|exit (?:status|code)|make(?:\[[0-9]+\])?: |[A-Z_]{4,}[=:]|(?:Terraform|OpenTofu|Process) (?:exited|command|completed)|(?:Acquiring|Releasing) state lock)",
    )
});

/// The parts of one error, as positions in the squeezed text.
#[derive(Default)]
struct Draft {
    start: usize,
    heading: Option<Action>,
    /// The heading stands as Terraform prints it, not inside a sentence.
    firm: bool,
    /// The message follows the heading and a colon on one line.
    inline: bool,
    label: bool,
    telltale: bool,
    /// Where the message starts, if a heading or label says.
    message: Option<usize>,
    block: Option<Block>,
    closing: Option<(Action, usize)>,
}

impl Draft {
    fn at(start: usize) -> Self {
        Self { start, ..Self::default() }
    }

    fn message_end(&self) -> Option<usize> {
        self.block.as_ref().map(|block| block.span.start).or(self.closing.map(|(_, start)| start))
    }
}

struct Reader<'a> {
    stream: &'a Stream,
    text: Squeezed<'a>,
    draft: Option<Draft>,
    /// Text before this belongs to an earlier error.
    floor: usize,
    found: Vec<Sighting>,
}

pub fn errors(stream: &Stream) -> Vec<Sighting> {
    let text = Squeezed::new(&stream.text);
    let (finder, kinds) = &*MARKER;
    let marks: Vec<_> = finder.find_iter(&text.text).map(|found| (kinds[found.pattern()], found.range())).collect();
    let end = text.text.len();
    let mut reader = Reader { stream, text, draft: None, floor: 0, found: Vec::new() };
    for (index, (mark, span)) in marks.iter().enumerate() {
        let later = marks[index + 1..].iter().take(8).find(|(mark, _)| *mark != Mark::Field);
        reader.take(*mark, span.clone(), later.map_or(end, |(_, span)| span.start));
    }
    reader.close(end);
    reader.found
}

impl Reader<'_> {
    /// Adds a mark to the error being read, or starts the next with it. Another part starts at `limit`.
    fn take(&mut self, mark: Mark, span: Range<usize>, limit: usize) {
        let last = self.draft.as_ref().map(|draft| draft.block.as_ref().map_or(draft.start, |block| block.span.end));
        if last.is_some_and(|last| span.start > last + REACH) {
            self.close(span.start);
        }
        let in_message = self.draft.as_ref().is_some_and(|draft| draft.message_end().is_none());
        match mark {
            Mark::Heading(action) => self.heading(action, span),
            Mark::Label => {
                let fits = |draft: &Draft| in_message && draft.heading.is_some() && !draft.label;
                let fits = self.draft.as_ref().is_some_and(|draft| fits(draft) && self.said(draft, span.start) < 200);
                let draft = self.draft_for(span.start, fits);
                (draft.label, draft.message) = (true, Some(span.end));
            }
            Mark::Telltale => {
                let lead = self.text.lead(span.start).trim_end();
                let stated = lead.is_empty() || lead.ends_with([':', '*', '=']) || lead.contains(": read");
                let fits = in_message && self.draft.as_ref().is_some_and(|draft| self.continues(draft, span.start));
                if fits || (stated && !SCRIPT.is_match(lead) && !self.is_quoted(span.start)) {
                    self.draft_for(span.start, fits).telltale = true;
                }
            }
            Mark::Title | Mark::Field => {
                let floor = self.draft.as_ref().map_or(self.floor, |draft| {
                    draft.block.as_ref().map_or(draft.message.unwrap_or(draft.start), |block| block.span.end)
                });
                let block = match mark {
                    _ if span.start < floor || !self.text.is_capital(span.start) => None,
                    Mark::Title => Block::titled(&self.text, span, limit),
                    _ => Block::around(&self.text, span.start, floor..limit),
                };
                if let Some(block) = block {
                    let draft = self.draft_for(block.span.start, in_message);
                    draft.block = Some(block);
                }
            }
            Mark::Closing(action) => {
                let fits = self.draft.as_ref().is_some_and(|draft| draft.heading.is_none_or(|own| own == action));
                self.draft_for(span.start, fits).closing = Some((action, span.start));
                self.close(span.end);
            }
            Mark::Edge => {
                self.close(span.start);
                self.floor = span.end;
            }
        }
    }

    fn heading(&mut self, action: Action, span: Range<usize>) {
        let after = &self.text.text[span.end..];
        let lead = self.text.lead(span.start);
        let announced = self.text.text[..span.start].ends_with("error:");
        let ends_line = self.text.source(span.end..span.end).contains('\n');
        let quoted = after.starts_with(['"', '\'', '`', '.', ',']) && !ends_line;
        let leads_on = after.starts_with([':', '!']) || after.starts_with("errormessage:");
        if quoted || !(leads_on || ends_line || announced) || SCRIPT.is_match(lead) {
            return;
        }
        let starts_line = lead.trim_matches(['`', ' ', '*']).is_empty() || lead.trim_end().ends_with([':', '=']);
        let firm = announced || (leads_on && starts_line && self.text.is_capital(span.start));
        let message = span.end + usize::from(after.starts_with([':', '!']));
        // Terraform nests headings: "Error locking state: Error acquiring the state lock: …".
        let nested = self.draft.as_ref().is_some_and(|draft| {
            let from = draft.message.unwrap_or(draft.start);
            let same_line =
                || self.text.text[from..].starts_with("[{") || !self.text.source(from..span.start).contains('\n');
            let said = self.said(draft, span.start);
            let direct = said == 0 && (draft.label || draft.heading == Some(action));
            draft.message_end().is_none() && (direct || (said < 40 && draft.heading == Some(action) && same_line()))
        });
        let inline = leads_on && !self.text.source(message..message).contains('\n');
        let draft = self.draft_for(span.start, nested);
        draft.inline = inline;
        draft.heading.get_or_insert(action);
        draft.firm |= firm || nested;
        draft.message = Some(message);
    }

    /// The length of the message of `draft` up to `position`.
    fn said(&self, draft: &Draft, position: usize) -> usize {
        position.saturating_sub(draft.message.unwrap_or(draft.start))
    }

    /// Whether the message of `draft` runs on to `position`, rather than having been given already.
    fn continues(&self, draft: &Draft, position: usize) -> bool {
        let from = draft.message.unwrap_or(draft.start);
        position < self.open_end(draft, from, position + 1) && (!draft.telltale || self.said(draft, position) < 40)
    }

    fn is_quoted(&self, position: usize) -> bool {
        self.stream.origin(self.text.offset(position)).quoted && self.text.lead(position).is_empty()
    }

    fn draft_for(&mut self, start: usize, fits: bool) -> &mut Draft {
        if !fits {
            self.close(start);
        }
        self.draft.get_or_insert_with(|| Draft::at(start))
    }

    /// Finishes the error being read, which ends before `limit`.
    fn close(&mut self, limit: usize) {
        let Some(draft) = self.draft.take() else { return };
        let from = draft.message.unwrap_or_else(|| self.open_start(draft.start)).min(limit);
        let to = draft.message_end().unwrap_or_else(|| self.open_end(&draft, from, limit)).max(from);
        self.floor = if draft.closing.is_some() { limit } else { draft.block.as_ref().map_or(to, |b| b.span.end) };

        let message = &self.text.text[from..to];
        let signs = Signs::find(&self.text.text[draft.start.min(from)..to]);
        let template = [".*", "%s", "%v", "%w", "{{", "$", "..."].iter().any(|start| message.starts_with(start));
        let closed = draft.message_end().is_some();
        let real = match draft {
            Draft { block: Some(_), .. } => true,
            Draft { closing: Some(_), .. } => draft.message.is_some() || signs.reason().is_some(),
            _ if template => false,
            Draft { telltale: true, .. } => !message.starts_with("writing") || message.contains(".tflock"),
            Draft { heading: None, .. } => draft.label && LOCKING_CALLS.iter().any(|call| message.starts_with(call)),
            Draft { label: true, .. } => true,
            // A heading that is a whole string is an entry in a list of errors to retry.
            Draft { inline: false, .. } if self.stream.origin(self.text.offset(draft.start)).quoted => false,
            Draft { firm: true, inline: true, .. } if !message.is_empty() => true,
            Draft { firm: true, .. } => signs.reason().is_some() || self.stands_alone(draft.start..from),
            _ => signs.backend.is_some() && self.text.text[..from].ends_with(':'),
        };
        if real {
            let at = self.stream.origin(self.text.offset(draft.start)).at;
            let ends = draft.closing.is_some() || draft.block.as_ref().is_some_and(|block| block.has_last_label);
            let whole = draft.heading.is_some() && ends;
            let error = meaning::read(draft, &signs, self.text.source(from..to).trim());
            self.found.push(Sighting { error, at, closed, whole });
        }
    }

    /// Whether a heading has its line to itself, unlike one in a sentence or a commit message.
    fn stands_alone(&self, heading: Range<usize>) -> bool {
        matches!(self.text.lead(heading.start).trim_matches(['`', ' ']), "" | "Error:")
            && self.text.source(heading.end..heading.end).contains('\n')
    }

    /// Where a message with no heading starts, given that it reaches `position`.
    fn open_start(&self, position: usize) -> usize {
        let floor = self.floor.max(position.saturating_sub(REACH)).min(position);
        let before = self.text.source(floor..position);
        let mut start = self.text.offset(position);
        let mut lines = 0;
        for line in before.split_inclusive('\n').rev() {
            let blank = line.trim().is_empty();
            if lines == OPEN_LINES || (blank && lines > 0) || line.starts_with(['$', '`']) {
                break;
            }
            start -= line.len();
            lines += usize::from(!blank);
            if line.starts_with("Error") && !line.starts_with("Error 4") {
                break;
            }
        }
        self.text.position(start)
    }

    /// Where a message that starts at `from` ends, if nothing but `limit` marks its end.
    fn open_end(&self, draft: &Draft, from: usize, limit: usize) -> usize {
        let limit = limit.min(from + REACH).max(from);
        let mut end = self.text.offset(from);
        let rest = self.stream.text.get(end..).unwrap_or_default();
        let rest = &rest[..rest.floor_char_boundary(2 * REACH)];
        let mut promised = false;
        for (index, line) in rest.split_inclusive('\n').take(2 * OPEN_LINES).enumerate() {
            let blank = line.trim().is_empty();
            let begun = end <= self.text.offset(draft.start) || (index == 0 && (draft.inline || draft.label));
            if !begun && !promised && (blank || UNRELATED.is_match(line)) {
                break;
            }
            promised =
                line.trim_end().ends_with("occurred:") || self.text.text[..from].ends_with("lockid:") && index < 2;
            end += line.len();
        }
        let end = self.text.position(end).min(limit);
        self.text.text[from..end].find(EDGE).map_or(end, |edge| from + edge)
    }
}
