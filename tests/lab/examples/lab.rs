//! The lab's entry point, behind the aliases in `.cargo/config.toml`.

use std::process::ExitCode;

use tflatch_lab::tools;

const USAGE: &str = "usage: cargo lab which PROGRAM...    install pinned programs, and print their paths";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["which", programs @ ..] => programs.iter().for_each(|name| println!("{}", tools::program(name).display())),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
