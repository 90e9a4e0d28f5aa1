//! The figures of `docs/benchmarks.md`. A timed run that gives a wrong answer ends the benchmark.

mod azure_list;
mod explain;
mod inspect;
mod pg_list;
pub mod stopwatch;
mod table;

use std::fs;
use std::path::PathBuf;

use tflatch_lab::{Machine, tools};

const SMOKE: &str = "--smoke";

type Part = (&'static str, fn(&Bench));

const PARTS: [Part; 4] =
    [("inspect", inspect::run), ("pg-list", pg_list::run), ("azure-list", azure_list::run), ("explain", explain::run)];

struct Bench {
    binary: PathBuf,
    /// The debug binary, one round and a hundredth of the sizes: it shows only that the benchmark works.
    smoke: bool,
}

impl Bench {
    fn size(&self, full: usize) -> usize {
        if self.smoke { full / 100 } else { full }
    }
}

pub fn knows(arg: &str) -> bool {
    arg == SMOKE || PARTS.iter().any(|(name, _)| *name == arg)
}

/// Runs the parts that `args` names, or else all.
pub fn run(args: &[&str]) {
    let (smoke, all) = (args.contains(&SMOKE), args.iter().all(|arg| *arg == SMOKE));
    let bench = Bench { binary: if smoke { tools::build_tflatch() } else { tools::build_release() }, smoke };

    println!("{}", hardware());
    let version = |program| {
        let output = Machine::host().command(program).arg("--version").run().exits(0);
        output.stdout.lines().next().unwrap().to_owned()
    };
    let programs = [bench.binary.clone(), tools::program("terraform"), tools::program("postgres")];
    println!("{}", programs.map(version).join(", "));
    if smoke {
        println!("This is a smoke test: its figures mean nothing.");
    }
    for (_, part) in PARTS.iter().filter(|(name, _)| all || args.contains(name)) {
        part(&bench);
    }
}

fn hardware() -> String {
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(file).unwrap();
        text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim_matches([' ', '\t', ':']).to_owned()))
    };
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned());
    let kilobytes: f64 = field("/proc/meminfo", "MemTotal").unwrap().trim_end_matches(" kB").parse().unwrap();
    let load = field("/proc/loadavg", "").unwrap();
    format!(
        "{model}, {} cores, {:.0} GiB, Linux {}, load {}",
        std::thread::available_parallelism().unwrap(),
        kilobytes / 1024.0 / 1024.0,
        rustix::system::uname().release().to_string_lossy(),
        load.split(' ').next().unwrap(),
    )
}
