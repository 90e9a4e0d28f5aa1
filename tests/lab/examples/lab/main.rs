//! The lab's entry point, behind the aliases in `.cargo/config.toml`.

#[cfg(target_os = "linux")]
mod demo;

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    const USAGE: &str = "\
usage: cargo demo                    show tflatch at work on real locks
       cargo lab which PROGRAM...    install pinned programs, and print their paths";

    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["demo"] => demo::run(),
        ["which", programs @ ..] if !programs.is_empty() => {
            programs.iter().for_each(|name| println!("{}", tflatch_lab::tools::program(name).display()));
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("The lab runs only on Linux. Use a Linux container or virtual machine.");
    ExitCode::FAILURE
}
