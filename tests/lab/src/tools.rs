//! The pinned programs, each installed on first use into `.lab/` or `$TFLATCH_LAB_DIR`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use Source::{Conda, Npm, Pip, System};

#[derive(Debug, Clone, Copy)]
enum Source {
    /// A conda-forge package.
    Conda(&'static str),
    Npm(&'static str),
    /// A PyPI package, with a Python of its own.
    Pip(&'static str),
    /// The program of the row's name on `PATH`, or else from this Debian package.
    System(&'static str),
}

const PACKAGES: &[(&str, Source)] = &[
    ("actionlint", Conda("actionlint=1.7.12")),
    ("azurite", Npm("azurite@3.37.0")),
    ("github-openapi", Npm("@octokit/openapi@24.0.0")),
    ("ip", System("iproute2")),
    ("jq", System("jq")),
    ("minio", Conda("minio-server=2025.01.20.14.49.07")),
    ("moto", Pip("moto[server]==5.2.7")),
    ("node", Conda("nodejs=22")),
    ("pgbouncer", System("pgbouncer")),
    ("postgres", Conda("postgresql=18")),
    ("script", System("bsdutils")),
    ("shellcheck", Conda("shellcheck=0.11.0")),
    ("terraform", Conda("terraform=1.15.5")),
    ("terragrunt", Conda("terragrunt=1.0.6")),
    ("tofu", Conda("opentofu=1.11.5")),
];

/// Where the system's own programs are, even for a user whose `PATH` leaves out `sbin`.
pub(crate) fn system_path() -> OsString {
    let mut path = OsString::from("/usr/sbin:/usr/bin:/sbin:/bin:");
    path.push(env::var_os("PATH").unwrap_or_default());
    path
}

pub(crate) fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&system_path()).map(|dir| dir.join(name)).find(|file| file.is_file())
}

/// The program that has its package's name: `program("terraform")`.
pub fn program(name: &str) -> PathBuf {
    let found = if matches!(source(name), System(_)) { on_path(name) } else { None };
    found.unwrap_or_else(|| program_of(name, name))
}

/// Any program of a package: `program_of("postgres", "psql")`.
pub fn program_of(package: &str, name: &str) -> PathBuf {
    dir(package).join("bin").join(name)
}

/// Where a package is installed. An npm package's files are under `node_modules` there.
pub fn dir(package: &str) -> PathBuf {
    let source = source(package);
    let (Conda(spec) | Npm(spec) | Pip(spec) | System(spec)) = source;
    // A changed pin gets a directory of its own.
    let name: String = spec.chars().map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' }).collect();
    let dir = root().join(&name);
    let ready = dir.join(".ready");
    if ready.exists() {
        return dir;
    }
    fs::create_dir_all(root()).unwrap();
    let _lock = lock(&name);
    if !ready.exists() {
        // Past the test harness's capture: a first run is slow, and should say why.
        let _ = io::stderr().write_all(format!("lab: installing {spec} into {}\n", root().display()).as_bytes());
        let _ = fs::remove_dir_all(&dir);
        match source {
            Conda(spec) => conda(&dir, &[spec]),
            Npm(spec) => npm(&dir, spec),
            Pip(spec) => {
                conda(&dir, &["python=3.12", "pip"]);
                run(Command::new(dir.join("bin/python")).args(["-m", "pip", "install", "--no-cache-dir", spec]));
            }
            System(debian) => unpack_debian(&dir, debian, package),
        }
        fs::write(ready, "").unwrap();
    }
    dir
}

/// Builds this checkout's binary, for the lab's entry point. Tests are given its path by Cargo.
pub fn build_tflatch() -> PathBuf {
    // With the example, dependencies keep the features that they were just built with.
    build("tflatch", &["--bin", "tflatch", "--example", "lab"])
}

/// Builds the binary as `cargo install` does.
pub fn build_release() -> PathBuf {
    build("tflatch", &["--release", "--locked", "--package", "tflatch"])
}

/// Cargo, in the checkout.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // `cargo run` sets these, and some build scripts run again when they change.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(workspace());
    cargo
}

pub(crate) fn build(binary: &str, args: &[&str]) -> PathBuf {
    let build = ["build", "--message-format=json-render-diagnostics"];
    let messages = run(cargo().args(build).args(args).stderr(Stdio::inherit()));
    let mut messages = messages.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let built = messages.find(|message| message["target"]["name"] == binary && message["executable"].is_string());
    built.expect("cargo names the binary")["executable"].as_str().unwrap().into()
}

fn source(package: &str) -> Source {
    let row = PACKAGES.iter().find(|(name, _)| *name == package);
    row.unwrap_or_else(|| panic!("the lab has no package named {package}; add it to {}", file!())).1
}

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

fn root() -> PathBuf {
    workspace().join(env::var_os("TFLATCH_LAB_DIR").filter(|dir| !dir.is_empty()).unwrap_or(".lab".into()))
}

fn lock(name: &str) -> File {
    let file = File::create(root().join(format!("{name}.lock"))).unwrap();
    file.lock().unwrap();
    file
}

fn conda(dir: &Path, specs: &[&str]) {
    let installer = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path).unwrap_or_else(|| {
        panic!(
            "the lab installs Terraform and its servers from conda-forge, and needs micromamba, mamba or conda on \
             PATH. micromamba is a single file: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
        )
    });
    // The installers share one package cache.
    let _lock = lock("conda");
    run(Command::new(installer)
        .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(dir)
        .args(specs)
        .env("MAMBA_ROOT_PREFIX", root().join("conda"))
        .env("CONDA_PKGS_DIRS", root().join("conda/pkgs")));
}

fn npm(dir: &Path, spec: &str) {
    let node = program("node");
    let mut path = node.parent().unwrap().as_os_str().to_owned();
    path.push(":");
    path.push(system_path());
    fs::create_dir_all(dir).unwrap();
    run(Command::new(program_of("node", "npm"))
        .args(["install", "--no-audit", "--no-fund", "--ignore-scripts", spec, "--prefix"])
        .arg(dir)
        .env("PATH", path)
        .env("npm_config_cache", root().join("npm")));
    for script in fs::read_dir(dir.join("node_modules/.bin")).into_iter().flatten().flatten() {
        let body = format!("exec {} {} \"$@\"", quoted(&node), quoted(&script.path()));
        write_script(&dir.join("bin").join(script.file_name()), &body);
    }
}

/// Fetches a package and whatever it needs that the system lacks. apt gets lists and a cache of its own, so this
/// needs no root and changes nothing outside `dir`.
fn unpack_debian(dir: &Path, package: &str, program: &str) {
    assert!(on_path("apt-get").is_some(), "the lab needs `{program}` on PATH: install it (Debian calls it {package})");
    let (apt, files) = (dir.join("apt"), dir.join("files"));
    for partial in ["lists/partial", "archives/partial"] {
        fs::create_dir_all(apt.join(partial)).unwrap();
    }
    let apt_get = |args: &[&str]| {
        run(Command::new("apt-get")
            .arg(format!("-oDir::State::Lists={}/lists", apt.display()))
            .arg(format!("-oDir::Cache={}", apt.display()))
            .arg("-oDebug::NoLocking=true")
            .args(args));
    };
    apt_get(&["update"]);
    apt_get(&["install", "--download-only", "--reinstall", "--no-install-recommends", "--yes", package]);
    for archive in fs::read_dir(apt.join("archives")).unwrap().flatten().map(|entry| entry.path()) {
        if archive.extension().is_some_and(|extension| extension == "deb") {
            run(Command::new("dpkg-deb").arg("-x").arg(archive).arg(&files));
        }
    }
    fs::remove_dir_all(apt).unwrap();

    let places = ["usr/bin", "bin", "usr/sbin", "sbin"].map(|bin| files.join(bin).join(program));
    let binary = places.iter().find(|file| file.is_file()).unwrap_or_else(|| panic!("{package} has no {program}"));
    let libraries =
        ["usr/lib", "lib"].map(|lib| quoted(&files.join(lib).join(format!("{}-linux-gnu", env::consts::ARCH))));
    let body = format!("LD_LIBRARY_PATH={} exec {} \"$@\"", libraries.join(":"), quoted(binary));
    write_script(&dir.join("bin").join(program), &body);
}

pub(crate) fn write_script(file: &Path, body: &str) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
}

fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap().into_owned()
}

/// Runs a program of the host's, which must succeed, for its standard output.
pub fn run(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?} failed:\n{stdout}{stderr}");
    stdout.into_owned()
}
