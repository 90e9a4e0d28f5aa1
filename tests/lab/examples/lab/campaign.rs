//! `cargo campaign`.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Instant;

use tflatch_lab::campaign::{Campaign, Tally, sabotage};
use tflatch_lab::site::Store;
use tflatch_lab::{scratch_dir, tools};

/// `None` if the options are wrong.
pub fn run(options: &[&str]) -> Option<ExitCode> {
    let (mut rounds, mut seed, mut stores, mut without) = (1000, 1, Vec::new(), None);
    for option in options.chunks(2) {
        match *option {
            ["--rounds", number] => rounds = number.parse().ok().filter(|rounds| *rounds > 0)?,
            ["--seed", number] => seed = number.parse().ok()?,
            ["--store", name] => stores.push(Store::ALL.into_iter().find(|store| store.name() == name)?),
            ["--without", name] => without = Some(sabotage::ALL.iter().find(|sabotage| sabotage.name == name)?),
            _ => return None,
        }
    }
    // A copy, so that a build in the meantime cannot change it. One tflatch knows another by this name.
    let binary = scratch_dir("campaign").join("tflatch");
    std::fs::copy(without.map_or_else(tools::build_tflatch, sabotage::Sabotage::build), &binary).unwrap();
    let stores = if stores.is_empty() { &Store::ALL[..] } else { &stores };

    let started = Instant::now();
    let tally = Campaign { binary: &binary, rounds, seed, stores }.run(|tally| {
        let played = tally.total(Tally::ROUNDS);
        if std::io::stderr().is_terminal() {
            eprint!("{played} of {rounds} rounds\r");
        } else if played % 50 == 0 {
            eprintln!("{played} of {rounds} rounds");
        }
    });
    println!("Seed {seed}: {} rounds in {} s\n\n{tally}", tally.total(Tally::ROUNDS), started.elapsed().as_secs());

    let sound = tally.violations.is_empty();
    if let Some(sabotage) = without {
        println!("The campaign {} that the {} was taken out.", if sound { "MISSED" } else { "noticed" }, sabotage.name);
    }
    Some(if sound == without.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
