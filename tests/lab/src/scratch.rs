//! This process's scratch directory, and the watchdog that clears up however the process ends.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::Signal;

struct Scratch {
    root: PathBuf,
    /// Its standard input closes when this process ends.
    _watchdog: Child,
}

static SCRATCH: LazyLock<Scratch> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("tflatch-lab-").tempdir().expect("a temporary directory").keep();
    let root = root.canonicalize().unwrap();
    fs::create_dir(root.join("groups")).unwrap();
    let watchdog = Command::new("sh")
        .args(["-c", include_str!("watchdog.sh"), "watchdog"])
        .arg(&root)
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // Out of the reach of Ctrl-C, and of a test runner that kills our group.
        .process_group(0)
        .spawn()
        .expect("sh starts");
    Scratch { root, _watchdog: watchdog }
});

/// `prefix` and a number that no other call in this process gives.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("{prefix}{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A new, empty directory that lasts as long as this process.
pub fn scratch_dir(name: &str) -> PathBuf {
    let dir = SCRATCH.root.join(unique(&format!("{name}-")));
    fs::create_dir(&dir).unwrap();
    dir
}

/// While it lives, the watchdog knows of a process group.
pub(crate) struct Watched(PathBuf);

impl Watched {
    pub(crate) fn new(group: u32, signal: Signal) -> Self {
        let file = SCRATCH.root.join("groups").join(group.to_string());
        fs::write(&file, signal.as_raw().to_string()).unwrap();
        Self(file)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
