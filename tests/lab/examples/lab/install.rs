//! Installs tflatch as its users do, and has each installed binary clear a lock that a killed apply left.
//!
//! The builds are unoptimised and share the checkout's target directory. The binaries go to a scratch directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use aws_lc_rs::digest::{SHA256, digest};
use tflatch_lab::tools::{cargo, run, workspace};
use tflatch_lab::{Azure, Fixture, Machine, Tool, scratch_dir};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn check() {
    let metadata = run(cargo().args(["metadata", "--no-deps", "--format-version=1"]));
    let metadata: serde_json::Value = serde_json::from_str(&metadata).unwrap();
    let target = Path::new(metadata["target_directory"].as_str().unwrap());
    let published = metadata["packages"].as_array().unwrap().iter().filter(|package| package["publish"].is_null());
    let crates: Vec<_> = published.map(|package| package["name"].as_str().unwrap()).collect();

    clears_a_lock("from a git URL", &from_git(target));
    clears_a_lock("from the packages", &from_packages(target, &crates));
}

/// From a commit of the working tree, so that it checks uncommitted changes and works in a shallow clone.
fn from_git(target: &Path) -> PathBuf {
    // Always the same URL, so that Cargo keeps one copy of it.
    let repository = target.join("install-check.git");
    let git = |args: &[&str]| {
        let mut git = Command::new("git");
        git.env("GIT_DIR", &repository).env("GIT_WORK_TREE", workspace()).env_remove("GIT_INDEX_FILE");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").args(["-c", "user.name=lab", "-c", "user.email=lab@localhost"]);
        run(git.current_dir(workspace()).args(args));
    };
    git(&["init"]);
    git(&["add", "--all"]);
    git(&["commit", "--allow-empty", "--message=Snapshot"]);
    install(target, &["--git", url::Url::from_file_path(&repository).unwrap().as_str(), "tflatch"])
}

/// The packaged lock file expects the backend crates from a registry. Here they are unpacked beside it instead: each
/// must have the checksum that it names, and `--locked` holds every other line of it.
fn from_packages(target: &Path, crates: &[&str]) -> PathBuf {
    let package = ["package", "--workspace", "--exclude=tflatch-lab", "--locked", "--no-verify", "--allow-dirty"];
    run(cargo().args(package).stderr(Stdio::inherit()));
    let dir = scratch_dir("packages");
    let archive = |name: &str| target.join(format!("package/{name}-{VERSION}.crate"));
    let unpacked = |name: &str| dir.join(format!("{name}-{VERSION}"));
    for name in crates {
        run(Command::new("tar").arg("-xf").arg(archive(name)).current_dir(&dir));
        let licence = fs::read(unpacked(name).join("LICENSE")).ok();
        assert!(licence == fs::read(workspace().join("LICENSE")).ok(), "the package {name} lacks the licence");
    }

    let root = unpacked("tflatch");
    let [mut manifest, mut lock] =
        ["Cargo.toml", "Cargo.lock"].map(|file| fs::read_to_string(root.join(file)).unwrap());
    manifest += "\n[patch.crates-io]\n";
    for name in crates.iter().filter(|name| **name != "tflatch") {
        manifest += &format!("{name} = {{ path = \"../{name}-{VERSION}\" }}\n");
        let sum = digest(&SHA256, &fs::read(archive(name)).unwrap());
        let sum: String = sum.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        let (before, after) = lock
            .split_once(&format!("\nchecksum = \"{sum}\""))
            .unwrap_or_else(|| panic!("the packaged lock file names another {name} than the one packaged"));
        lock = format!("{}{after}", before.rsplit_once("\nsource = ").unwrap().0);
    }
    fs::write(root.join("Cargo.toml"), manifest).unwrap();
    fs::write(root.join("Cargo.lock"), lock).unwrap();
    // `install --locked` would quietly mend a lock file that does not fit. This fails on one.
    run(cargo().args(["tree", "--locked", "--manifest-path"]).arg(root.join("Cargo.toml")));
    install(target, &["--path", root.to_str().unwrap()])
}

fn install(target: &Path, source: &[&str]) -> PathBuf {
    let root = scratch_dir("installed");
    // Cargo would take an earlier build of our crates for this one's, wherever that came from. It keeps what each
    // wrapper builds apart, so a new one that changes nothing has them built afresh, and only them.
    let wrapper = root.join("env");
    std::os::unix::fs::symlink("/usr/bin/env", &wrapper).unwrap();
    let mut install = cargo();
    install.env("RUSTC_WORKSPACE_WRAPPER", wrapper).env("CARGO_INCREMENTAL", "0");
    install.args(["install", "--locked", "--debug"]).args(source).arg("--root").arg(&root);
    run(install.arg("--target-dir").arg(target).stderr(Stdio::inherit()));
    root.join("bin/tflatch")
}

fn clears_a_lock(how: &str, binary: &Path) {
    let azure = Azure::create();
    let project = azure.project(&Machine::new(), Tool::Terraform, "prod");
    assert!(!project.dir.starts_with(workspace()), "set TMPDIR to a directory outside the checkout");
    project.hold().kill();
    project.plan_is_blocked();
    let report = project.command(binary).args(["unlock", "--yes", "--json"]).run().exits(0).json();
    assert_eq!(report["outcome"], "cleared");
    project.plan().exits(0);
    println!("Installed {how}, tflatch cleared a stranded lock.");
}
