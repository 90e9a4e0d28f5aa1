//! What a job's log shows, read as a stream in bounded memory.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use jiff::Timestamp;

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Log {
    /// The machine that a self-hosted runner names, unless a masked secret hides part of it.
    pub machine: Option<String>,
    /// The runner named a machine, legibly or not. GitHub's own runners name none.
    pub names_a_machine: bool,
    /// Terraform did something that it does only once it has a lock.
    pub worked: bool,
    /// When Terraform last said that it was acquiring a lock, unless it was then refused.
    pub asked_at: Option<Timestamp>,
    pub refused: bool,
    pub killed: bool,
    pub timed_out: bool,
    pub failed_to_release: bool,
    /// The runner reached the end of the job, where it kills what the steps left behind.
    pub cleaned_up: bool,
}

#[derive(Clone, Copy)]
enum Sign {
    Machine,
    Step,
    Acquiring,
    Work,
    Refused,
    Orphan,
    Killed,
    TimedOut,
    FailedToRelease,
    CleanedUp,
}

const SIGNS: &[(&str, Sign)] = &[
    ("Machine name: '", Sign::Machine),
    ("##[group]Run ", Sign::Step),
    ("Acquiring state lock", Sign::Acquiring),
    (": Refreshing state...", Sign::Work),
    (": Reading...", Sign::Work),
    (": Creating...", Sign::Work),
    (": Modifying...", Sign::Work),
    (": Destroying...", Sign::Work),
    (": Importing", Sign::Work),
    (": Preparing import...", Sign::Work),
    (": Still creating...", Sign::Work),
    (": Still modifying...", Sign::Work),
    (": Still destroying...", Sign::Work),
    (": Still reading...", Sign::Work),
    (": Creation complete after ", Sign::Work),
    (": Modifications complete after ", Sign::Work),
    (": Destruction complete after ", Sign::Work),
    (" will perform the following actions:", Sign::Work),
    ("Releasing state lock", Sign::Work),
    ("Error acquiring the state lock", Sign::Refused),
    // `Terminate orphan process: pid (2104) (terraform)`: all there is to see when output went to a file.
    (") (terraform)", Sign::Orphan),
    (") (terraform-bin)", Sign::Orphan),
    (") (tofu)", Sign::Orphan),
    (") (tofu-bin)", Sign::Orphan),
    ("exit code 137", Sign::Killed),
    ("exit code 143", Sign::Killed),
    ("exited with code 137", Sign::Killed),
    ("exited with code 143", Sign::Killed),
    ("The runner has received a shutdown signal", Sign::Killed),
    (" has timed out after ", Sign::TimedOut),
    ("The action has timed out", Sign::TimedOut),
    ("Error releasing the state lock", Sign::FailedToRelease),
    ("Cleaning up orphan processes", Sign::CleanedUp),
];

/// Longer than any sign, with a machine's name after it.
const LOOKAHEAD: usize = 512;
/// Enough for the time at the start of a sign's line, and a wrapper's prefix.
const LOOKBEHIND: usize = 256;

#[derive(Default)]
pub struct Scanner {
    log: Log,
    unread: Vec<u8>,
    /// The last of the bytes before those.
    behind: Vec<u8>,
    /// Steps have begun, so the lines are no longer the runner's alone.
    in_steps: bool,
    /// The latest Terraform was still asking for the lock.
    asking: bool,
}

impl Scanner {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
        self.scan(self.unread.len().saturating_sub(LOOKAHEAD));
    }

    pub fn finish(mut self) -> Log {
        self.scan(self.unread.len());
        self.log
    }

    /// Notes the signs that begin before `end`, and drops the bytes up to there.
    fn scan(&mut self, end: usize) {
        static FINDER: LazyLock<AhoCorasick> =
            LazyLock::new(|| AhoCorasick::new(SIGNS.iter().map(|(text, _)| text)).expect("a few short patterns"));
        let mut bytes = std::mem::take(&mut self.unread);
        for found in FINDER.find_iter(&bytes).take_while(|found| found.start() < end) {
            self.note(SIGNS[found.pattern()].1, &bytes[..found.start()], &bytes[found.end()..]);
        }
        self.behind = [&self.behind, tail(&bytes[..end])].concat();
        self.behind.drain(..self.behind.len().saturating_sub(LOOKBEHIND));
        bytes.drain(..end);
        self.unread = bytes;
    }

    fn note(&mut self, sign: Sign, before: &[u8], rest: &[u8]) {
        let log = &mut self.log;
        match sign {
            Sign::Machine if self.in_steps || log.names_a_machine => {}
            Sign::Machine => {
                let name = rest.iter().take(256).position(|byte| *byte == b'\'').map(|end| &rest[..end]);
                log.names_a_machine = true;
                log.machine = name.map(|name| String::from_utf8_lossy(name).into_owned());
                log.machine.take_if(|name| name.is_empty() || name.contains("***"));
            }
            Sign::Step => self.in_steps = true,
            Sign::Acquiring => (log.asked_at, self.asking) = (line_time(&[&self.behind, tail(before)].concat()), true),
            Sign::Work => (log.worked, self.asking) = (true, false),
            Sign::Refused => (log.refused, log.asked_at, self.asking) = (true, None, true),
            Sign::Orphan => log.worked |= !self.asking,
            Sign::Killed => log.killed = true,
            Sign::TimedOut => log.timed_out = true,
            Sign::FailedToRelease => (log.worked, log.failed_to_release) = (true, true),
            Sign::CleanedUp => log.cleaned_up = true,
        }
    }
}

fn tail(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.len().saturating_sub(LOOKBEHIND)..]
}

/// The time that the runner put at the start of the last line of `text`.
fn line_time(text: &[u8]) -> Option<Timestamp> {
    let line = tail(text).rsplit(|byte| *byte == b'\n').next()?;
    str::from_utf8(line.split(|byte| *byte == b' ').next()?).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(text: &str, chunk: usize) -> Log {
        let mut scanner = Scanner::default();
        for bytes in text.as_bytes().chunks(chunk) {
            scanner.feed(bytes);
            assert!(scanner.unread.len() <= LOOKAHEAD);
        }
        scanner.finish()
    }

    #[test]
    fn it_does_not_matter_where_the_stream_is_cut() {
        let filler = "x".repeat(700);
        let text = format!(
            "\u{feff}Z Machine name: 'build-7'\r\n{filler}\x1b[1ma.b: Creating...\x1b[0m{filler}exit code 137.{filler}"
        );
        let machine = Some("build-7".to_owned());
        let expected = Log { machine, names_a_machine: true, worked: true, killed: true, ..Log::default() };
        for chunk in [1, 7, 511, 512, 513, 4_096] {
            assert_eq!(scan(&text, chunk), expected, "in chunks of {chunk}");
        }
    }

    #[test]
    fn the_time_of_asking_is_its_lines_and_a_refusal_voids_it() {
        let (time, filler) = ("2026-01-20T09:42:40.4000000Z", "x".repeat(700));
        let text = format!("{filler}\n{time} [vpc] tofu: Acquiring state lock.\n{filler}");
        for chunk in [1, 7, 511, 4_096] {
            assert_eq!(scan(&text, chunk).asked_at, Some(time.parse().unwrap()), "in chunks of {chunk}");
        }
        assert_eq!(scan(&format!("{text}Error acquiring the state lock"), 64).asked_at, None);
    }

    #[test]
    fn only_a_legible_name_from_the_runner_itself_counts() {
        assert_eq!(scan("Machine name: 'build-***'\n", 64).machine, None);
        assert_eq!(scan("##[group]Run cat old.log\nMachine name: 'other'\n", 64), Log::default());
    }

    #[test]
    fn a_terraform_that_was_left_running_was_at_work_unless_it_was_waiting() {
        let orphan = "Terminate orphan process: pid (2104) (terraform)\n";
        assert!(scan(orphan, 64).worked);
        assert!(!scan(&format!("Acquiring state lock. This may take a few moments...\n{orphan}"), 64).worked);
    }
}
