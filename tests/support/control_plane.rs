//! The processes of a control plane. Most tests take turns on a few of them, since a start costs more than a test.

use std::{any::Any, cell::OnceCell, path::Path, process::Command};

use parking_lot::{Mutex, RwLock};
use tempfile::TempDir;

use super::{Ran, repo, storage::Snapshot};

static MACHINE: RwLock<()> = RwLock::new(());
/// They end with this process, by `CLUSTER_OWNER_PID`.
static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

thread_local! {
    /// A test's hold on the machine, from its first cluster until its thread ends.
    static HOLD: OnceCell<Box<dyn Any>> = const { OnceCell::new() };
}

/// Waits until no other test has a cluster, and lets none take one. For a burst of hundreds of calls,
/// which would outlast their timeouts if other control planes had the cores. Call it first.
pub fn take_the_whole_machine() {
    HOLD.with(|hold| assert!(hold.set(Box::new(MACHINE.write())).is_ok()));
}

fn share_the_machine() {
    HOLD.with(|hold| _ = hold.get_or_init(|| Box::new(MACHINE.read())));
}

pub struct ControlPlane {
    folder: TempDir,
    options: String,
    /// What each test finds, on one that is reused.
    pub snapshot: Option<Snapshot>,
}

impl ControlPlane {
    /// `options` are those of `scripts/cluster up`. One with a value, as in `--a=b`, is a flag of kube-apiserver.
    pub fn start(options: &[&str]) -> Self {
        share_the_machine();
        let folder = tempfile::tempdir().unwrap();
        let mut up = Command::new(repo("scripts/cluster"));
        let (flags, switches): (Vec<&str>, Vec<&str>) = options.iter().partition(|option| option.contains('='));
        if !flags.is_empty() {
            up.env("APISERVER_FLAGS", flags.join(" "));
        }
        up.arg("up").arg(folder.path()).args(switches).env("CLUSTER_OWNER_PID", std::process::id().to_string());
        Ran::of(&mut up).ok();
        Self { folder, options: options.join(" "), snapshot: None }
    }

    pub fn take_idle(options: &[&str]) -> Option<Self> {
        share_the_machine();
        IDLE.lock().extract_if(.., |plane| plane.options == options.join(" ")).next()
    }

    pub fn give_back(self) {
        IDLE.lock().push(self);
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        let _ = Command::new(repo("scripts/cluster")).arg("down").arg(self.folder.path()).output();
    }
}
