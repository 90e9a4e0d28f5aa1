//! The lab's entry point, behind the aliases in `.cargo/config.toml`.

#[cfg(target_os = "linux")]
mod benchmark;
#[cfg(target_os = "linux")]
mod campaign;
#[cfg(target_os = "linux")]
mod demo;
#[cfg(target_os = "linux")]
mod install;

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    const USAGE: &str = "\
usage: cargo demo                    show tflatch at work on real locks
       cargo benchmark [PART...]     time inspect, pg-list, azure-list and explain; --smoke only tries them
       cargo lab install             check that tflatch installs from git and from its packages
       cargo campaign [OPTION]...    race real applies against tflatch, and check the promise
           --rounds N --seed N       1000 and 1 unless given
           --store NAME              pg, azurerm, s3-file, s3-table, s3-both, minio or local; repeatable
           --without SAFEGUARD       verdict or condition; succeeds if the campaign notices
       cargo lab which PROGRAM...    install pinned programs, and print their paths";

    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["demo"] => demo::run(),
        ["benchmark", args @ ..] if args.iter().all(|arg| benchmark::knows(arg)) => benchmark::run(args),
        ["stopwatch", program, args @ ..] => return benchmark::stopwatch::run(program, args),
        ["install"] => install::check(),
        ["campaign", options @ ..] if let Some(code) = campaign::run(options) => return code,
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
