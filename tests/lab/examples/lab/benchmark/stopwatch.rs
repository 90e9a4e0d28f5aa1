//! Times a command from inside its machine, so that entering the namespaces and polling are not counted.

use std::env;
use std::process::{Command, ExitCode};
use std::time::Instant;

use tflatch_lab::{Cmd, Output};
use wait4::Wait4;

use super::Bench;

const MARK: &str = "\nstopwatch: ";

/// `lab stopwatch PROGRAM ARG...`: ends standard error with the program's seconds and peak bytes.
pub fn run(program: &str, args: &[&str]) -> ExitCode {
    let start = Instant::now();
    let ended = Command::new(program).args(args).spawn().and_then(Wait4::wait4).unwrap();
    eprint!("{MARK}{} {}", start.elapsed().as_secs_f64(), ended.rusage.maxrss);
    ExitCode::from(ended.status.code().map_or(u8::MAX, |code| code as u8))
}

/// A command to time, and the check of its answer.
pub(super) struct Runner<'a> {
    command: Cmd,
    check: Box<dyn Fn(Output) + 'a>,
}

/// Seconds and peak resident memory, over all rounds.
pub(super) struct Timing {
    pub(super) fastest: f64,
    pub(super) median: f64,
    pub(super) slowest: f64,
    pub(super) megabytes: f64,
}

impl<'a> Runner<'a> {
    pub(super) fn new(command: Cmd, check: impl Fn(Output) + 'a) -> Self {
        let command = command.through([env::current_exe().unwrap().as_os_str(), "stopwatch".as_ref()]);
        Self { command, check: Box::new(check) }
    }

    fn lap(&self) -> (f64, f64) {
        let output = self.command.clone().run().says(MARK);
        let (seconds, bytes) = output.stderr.rsplit(MARK).next().unwrap().split_once(' ').unwrap();
        let lap = (seconds.parse().unwrap(), bytes.parse().unwrap());
        (self.check)(output);
        lap
    }
}

impl Bench {
    /// Runs each in turn, round after round, so that a slow spell of the machine falls on all alike. A first round
    /// warms the caches and is not counted.
    pub(super) fn race<const N: usize>(&self, rounds: usize, runners: [Runner; N]) -> [Timing; N] {
        let round = |_| runners.each_ref().map(Runner::lap);
        let rounds: Vec<_> =
            if self.smoke { vec![round(0)] } else { (0..=rounds).map(round).collect::<Vec<_>>().split_off(1) };
        std::array::from_fn(|runner| {
            let (mut seconds, bytes): (Vec<f64>, Vec<f64>) = rounds.iter().map(|laps| laps[runner]).unzip();
            seconds.sort_by(f64::total_cmp);
            Timing {
                fastest: seconds[0],
                median: seconds[seconds.len() / 2],
                slowest: seconds[seconds.len() - 1],
                megabytes: bytes.into_iter().fold(0.0, f64::max) / 1e6,
            }
        })
    }
}
