//! What a job's log shows, read as a stream in bounded memory.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Log {
    /// The machine that a self-hosted runner names, unless a masked secret hides part of it.
    pub machine: Option<String>,
    /// The runner named a machine, legibly or not. GitHub's own runners name none.
    pub names_a_machine: bool,
    /// Terraform did something that it does only once it has a lock.
    pub worked: bool,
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

#[derive(Default)]
pub struct Scanner {
    log: Log,
    unread: Vec<u8>,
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
            self.note(SIGNS[found.pattern()].1, &bytes[found.end()..]);
        }
        bytes.drain(..end);
        self.unread = bytes;
    }

    fn note(&mut self, sign: Sign, rest: &[u8]) {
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
            Sign::Acquiring => self.asking = true,
            Sign::Work => (log.worked, self.asking) = (true, false),
            Sign::Refused => (log.refused, self.asking) = (true, true),
            Sign::Orphan => log.worked |= !self.asking,
            Sign::Killed => log.killed = true,
            Sign::TimedOut => log.timed_out = true,
            Sign::FailedToRelease => (log.worked, log.failed_to_release) = (true, true),
            Sign::CleanedUp => log.cleaned_up = true,
        }
    }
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
