//! A machine of a test's own. tflatch judges a holder by every process it can see, so tests must not see each other's.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use crate::{Cmd, Env, closed_port, env, scratch_dir, tools, unique};

/// Pid 1. A shell that waits for a child reaps every orphan meanwhile. When `cat` ends, with our end of its pipe,
/// the kernel kills everything in the namespace.
const INIT: &str = r#"hostname "$1" && echo ready && cat; exit"#;

/// PID, mount, host name and IPC namespaces, in which commands run as root. Everything inside is killed when the last
/// clone is dropped; projects and processes hold one.
#[derive(Clone)]
pub struct Machine(Arc<Inner>);

struct Inner {
    home: PathBuf,
    /// `unshare`, which is in every namespace of the machine but the PID one. `None` for the host.
    keeper: Option<Child>,
    private_network: bool,
}

impl Machine {
    /// A machine on the host's network, where the shared servers are.
    #[expect(clippy::new_without_default, reason = "it starts processes")]
    pub fn new() -> Self {
        Self::boot(None, false)
    }

    /// As [`Self::new`], or else why this system makes no namespaces.
    pub fn try_new() -> Result<Self, String> {
        Self::try_boot(None, false)
    }

    /// A machine with a network of its own, which has only loopback.
    pub fn isolated() -> Self {
        Self::boot(None, true)
    }

    /// The real machine, with a cleared environment and a home of its own.
    pub fn host() -> Self {
        Self(Arc::new(Inner { home: scratch_dir("home"), keeper: None, private_network: false }))
    }

    /// Another machine on this one's network stack: it has the same addresses, but other processes.
    pub fn neighbour(&self) -> Self {
        Self::boot(Some(self), false)
    }

    /// Another isolated machine, on a cable to this isolated one. This one's end is `10.0.subnet.1`, and the new one's
    /// is `10.0.subnet.2` on `eth0`. Returns it, and this one's address.
    pub fn cabled(&self, subnet: u8) -> (Self, Ipv4Addr) {
        assert!(self.0.private_network, "only an isolated machine can take a cable");
        let other = Self::boot(Some(self), true);
        let (port, peer) = (unique("lan"), other.0.keeper.as_ref().unwrap().id().to_string());
        // Outside the PID namespace, where `peer` names the other machine.
        let mut link = self.network_entry();
        link.push(tools::program("ip").into());
        let add = ["link", "add", &port, "type", "veth", "peer", "name", "eth0", "netns", &peer];
        Self::host().command(&link[0]).args(&link[1..]).args(add).run().exits(0);
        for (machine, device, host) in [(self, port.as_str(), 1), (&other, "eth0", 2)] {
            machine.ip(&["address", "add", &format!("10.0.{subnet}.{host}/24"), "dev", device]);
            machine.ip(&["link", "set", device, "up"]);
        }
        (other, Ipv4Addr::new(10, 0, subnet, 1))
    }

    /// Runs `ip` on an isolated machine. `["link", "set", "eth0", "down"]` pulls its cable.
    pub fn ip(&self, args: &[&str]) {
        assert!(self.0.private_network, "this would change the host's network");
        self.command(tools::program("ip")).args(args).run().exits(0);
    }

    fn boot(beside: Option<&Self>, new_network: bool) -> Self {
        Self::try_boot(beside, new_network).unwrap_or_else(|cause| {
            panic!(
                "could not make namespaces for a test: {cause}\n\
                 The tests need unshare and nsenter from util-linux. Run them as root (in a container, with \
                 --privileged), or allow user namespaces (on Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0)."
            )
        })
    }

    fn try_boot(beside: Option<&Self>, new_network: bool) -> Result<Self, String> {
        let mut words = beside.map(Self::network_entry).unwrap_or_default();
        let in_user_namespace = !words.is_empty();
        words.extend(["unshare", "--pid", "--fork", "--mount-proc", "--uts", "--ipc"].map(Into::into));
        if !is_root() && !in_user_namespace {
            words.extend(["--user", "--map-root-user"].map(Into::into));
        }
        if new_network {
            words.push("--net".into());
        }
        let mut keeper = Command::new(&words[0])
            .args(&words[1..])
            .args(["sh", "-c", INIT, "init", &unique(&format!("lab-{}-", std::process::id()))])
            .env_clear()
            .env("PATH", tools::system_path())
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .map_err(|error| error.to_string())?;
        let mut line = String::new();
        BufReader::new(keeper.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        if line != "ready\n" {
            return Err(String::from_utf8_lossy(&keeper.wait_with_output().unwrap().stderr).trim().to_owned());
        }
        let private_network = new_network || beside.is_some_and(|other| other.0.private_network);
        let machine = Self(Arc::new(Inner { home: scratch_dir("home"), keeper: Some(keeper), private_network }));
        if new_network {
            machine.ip(&["link", "set", "lo", "up"]);
        }
        Ok(machine)
    }

    pub fn home(&self) -> &Path {
        &self.0.home
    }

    /// Where tflatch keeps its audit log unless told otherwise.
    pub fn audit_log(&self) -> PathBuf {
        self.home().join(".local/state/tflatch/audit.jsonl")
    }

    pub fn hostname(&self) -> String {
        self.command("uname").arg("-n").run().exits(0).stdout.trim().to_owned()
    }

    pub fn set_hostname(&self, name: &str) {
        assert!(self.0.keeper.is_some(), "this would rename the host");
        self.command("hostname").arg(name).run().exits(0);
    }

    /// Puts a shell script first on this machine's `PATH`, to stand in for `az` or `gh`.
    pub fn install_script(&self, name: &str, body: &str) -> PathBuf {
        let file = self.home().join("bin").join(name);
        tools::write_script(&file, body);
        file
    }

    /// A command that starts in the machine's home, with none of this process's environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Cmd {
        Cmd::new(self.clone(), program.as_ref()).envs(self.env())
    }

    /// As [`Self::command`], for a server that refuses to run as root. It runs as `nobody`, yet reaches our files
    /// wherever they are.
    pub fn unprivileged(&self, program: impl AsRef<OsStr>) -> Cmd {
        if self.0.keeper.is_none() && !is_root() {
            return self.command(program);
        }
        let mapped = self.command("unshare").args(["--user", "--map-user=65534", "--map-group=65534"]);
        if mapped.clone().arg("true").run().code == 0 {
            return mapped.arg(program);
        }
        // An ordinary container allows no user namespace, but root there can pass on its way past file modes.
        self.command("setpriv")
            .args(["--reuid=65534", "--regid=65534", "--clear-groups", "--securebits=+no_setuid_fixup"])
            .args(["--inh-caps=+dac_override", "--ambient-caps=+dac_override"])
            .arg(program)
    }

    fn env(&self) -> Env {
        let home = self.home().display();
        let nowhere = format!("http://127.0.0.1:{}", closed_port());
        env([
            ("HOME", home.to_string()),
            ("XDG_STATE_HOME", format!("{home}/.local/state")),
            ("PATH", format!("{home}/bin:{}", tools::system_path().display())),
            ("TZ", "UTC".into()),
            ("CHECKPOINT_DISABLE", "1".into()),
            // Keeps a request that no gateway expects from leaving the machine.
            ("HTTP_PROXY", nowhere.clone()),
            ("HTTPS_PROXY", nowhere),
            ("NO_PROXY", "127.0.0.1,localhost".into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ])
    }

    /// The words that make a command run on this machine.
    pub(crate) fn entry(&self) -> Vec<OsString> {
        let mut words = self.network_entry();
        if let Some(keeper) = &self.0.keeper {
            let pid = format!("--pid=/proc/{}/ns/pid_for_children", keeper.id());
            words.extend(["--mount", "--uts", &pid].map(Into::into));
        }
        words
    }

    /// The words that give a command this machine's network and privileges, and nothing else of it.
    fn network_entry(&self) -> Vec<OsString> {
        let Some(keeper) = &self.0.keeper else { return Vec::new() };
        let mut words: Vec<OsString> = vec!["nsenter".into(), format!("--target={}", keeper.id()).into()];
        words.extend(["--user", "--preserve-credentials"].into_iter().filter(|_| !is_root()).map(Into::into));
        words.extend(self.0.private_network.then(|| "--net".into()));
        // nsenter wants at least one namespace, and a new machine replaces this one.
        words.push("--ipc".into());
        words
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Some(keeper) = &mut self.keeper {
            // Waiting closes its standard input first.
            let _ = keeper.wait();
        }
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
