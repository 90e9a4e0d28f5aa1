//! Reads a log of any size and hands on only the stretches that may hold a lock error.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr2, memrchr2};
use tflatch_core::{Error, ErrorKind, Result};

const KB: usize = 1024;
const LONGEST_LINE: usize = 16 * KB * KB;
/// How much is kept before the first hint of an error, and after the last. Other jobs' lines may come between.
const BEFORE: usize = 4 * KB;
const AFTER: usize = 32 * KB;
/// A longer stretch is cut into windows that overlap, so that each error is whole in one of them.
const WIDEST: usize = 256 * KB;
const OVERLAP: usize = 2 * AFTER;
/// With no other job's lines between them, an error's hints are this close, and its end this far from one.
const NEAR: usize = 2 * KB;
const MARGIN: usize = 300;

/// Every lock error has one of these even if a line break splits another, and ordinary output has none.
static HINTS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let hints = [
        "rror acquiring",
        "rror releasing",
        "he state lock",
        "rror locking",
        "rror unlocking",
        "locking state",
        "ailed to lock",
        "ailed to unl",
        "lock state",
        "lready lock",
        "be unlocked",
        "State locked",
        "locked a portion",
        ".tflock",
        "Lock Info",
        "OperationType",
        "Who:",
        "acquires a",
        "rror message: operation error",
    ];
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(hints).expect("the hints are constants")
});

pub struct Window<'a> {
    pub bytes: &'a [u8],
    /// An error that starts outside this range may be cut in two, and is whole in a neighbouring window.
    pub whole: Range<usize>,
    /// Where its hints are.
    hints: Vec<usize>,
}

impl Window<'_> {
    /// It has several errors, and they may be far apart.
    pub fn is_long(&self) -> bool {
        self.bytes.len() > OVERLAP
    }

    /// The lines close around each run of hints.
    pub fn excerpts(&self) -> impl Iterator<Item = Range<usize>> {
        let runs = self.hints.chunk_by(|a, b| b - a < NEAR).map(|run| {
            let (first, last) = (run[0], (run[run.len() - 1] + MARGIN).min(self.bytes.len()));
            let start = memrchr2(b'\n', b'\r', &self.bytes[..first]).map_or(0, |end| end + 1);
            start..memchr2(b'\n', b'\r', &self.bytes[last..]).map_or(self.bytes.len(), |end| last + end + 1)
        });
        let mut excerpts: Vec<Range<usize>> = Vec::new();
        for run in runs {
            match excerpts.last_mut() {
                // One long line can hold several runs.
                Some(last) if run.start < last.end => last.end = run.end,
                _ => excerpts.push(run),
            }
        }
        excerpts.into_iter().filter(|excerpt| excerpt.end > self.whole.start && excerpt.start < self.whole.end)
    }
}

pub fn each(log: impl Read, mut visit: impl FnMut(Window)) -> Result<()> {
    // A byte order mark picks the encoding and is dropped. Other bytes pass as they are.
    let source = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(marked(log)?);
    let mut buffer = Buffer { source, bytes: Vec::new(), start: 0, line: 0, ended: false };
    let mut resumed = false;
    loop {
        let ahead = buffer.ahead()?;
        let last_part = ahead.len() < WIDEST;
        let Some(first) = (if resumed { Some(OVERLAP) } else { HINTS.find(ahead).map(|hint| hint.start()) }) else {
            if last_part {
                return Ok(());
            }
            buffer.start += ahead.len() - BEFORE;
            continue;
        };
        if !resumed && first > BEFORE {
            let lead = &ahead[first - BEFORE..first];
            buffer.start += first - BEFORE + memchr2(b'\n', b'\r', lead).map_or(0, |end| end + 1);
            continue;
        }
        let widest = &ahead[..ahead.len().min(WIDEST)];
        let (mut end, mut hints) = (first + AFTER, Vec::new());
        for hint in HINTS.find_iter(widest) {
            if hint.start() > end {
                break;
            }
            end = end.max(hint.start() + AFTER);
            hints.push(hint.start());
        }
        let cut = end > WIDEST && !last_part;
        let end = end.min(widest.len());
        let from = if resumed { AFTER / 2 } else { 0 };
        visit(Window { bytes: &widest[..end], whole: from..if cut { end - AFTER } else { usize::MAX }, hints });
        if last_part && end == ahead.len() {
            return Ok(());
        }
        buffer.start += end - if cut { OVERLAP } else { BEFORE };
        resumed = cut;
    }
}

struct Buffer<R> {
    source: R,
    bytes: Vec<u8>,
    start: usize,
    /// The length so far of the line that reading stopped in.
    line: usize,
    ended: bool,
}

impl<R: Read> Buffer<R> {
    /// What follows `start`: at least [`WIDEST`] bytes, unless the log ends first.
    fn ahead(&mut self) -> Result<&[u8]> {
        if !self.ended && self.bytes.len() - self.start < WIDEST {
            self.bytes.drain(..self.start);
            self.start = 0;
            let kept = self.bytes.len();
            let read = (&mut self.source).take(WIDEST as u64).read_to_end(&mut self.bytes).map_err(unreadable)?;
            self.ended = read < WIDEST;
            let fresh = &self.bytes[kept..];
            if self.line + memchr2(b'\n', b'\r', fresh).unwrap_or(read) > LONGEST_LINE {
                return Err(Error::config("the input has a line longer than 16 MB, so it does not look like a log")
                    .hint("Pass just the part with the error."));
            }
            self.line = memrchr2(b'\n', b'\r', fresh).map_or(self.line + read, |end| read - end - 1);
        }
        Ok(&self.bytes[self.start..])
    }
}

/// `log`, with a byte order mark in front if it is UTF-16 without one, as the tail of a PowerShell log is.
fn marked(mut log: impl Read) -> Result<impl Read> {
    const SAMPLE: usize = 256;
    let mut head = Vec::new();
    (&mut log).take(SAMPLE as u64).read_to_end(&mut head).map_err(unreadable)?;
    let zeros = |offset: usize| head.iter().skip(offset).step_by(2).filter(|byte| **byte == 0).count();
    let mostly = |offset: usize| zeros(offset) > head.len() / 4 && zeros(1 - offset) <= head.len() / 8;
    let mark: &[u8] = match head.as_slice() {
        // Finding no error in one of these would read as good news.
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => {
            return Err(Error::config("the input is compressed")
                .hint("Unpack it on the way in, with `gzip -dc FILE` or `unzip -p FILE`, and pipe that to tflatch."));
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => &[],
        _ if mostly(1) => &[0xff, 0xfe],
        _ if mostly(0) => &[0xfe, 0xff],
        _ => &[],
    };
    // A terminal reports its end only once: reading again would wait for a second Ctrl-D.
    let rest = log.take(if head.len() < SAMPLE { 0 } else { u64::MAX });
    Ok(mark.chain(io::Cursor::new(head)).chain(rest))
}

fn unreadable(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot read the log: {error}"))
}
