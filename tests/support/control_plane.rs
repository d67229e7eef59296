//! The processes of a control plane. Most tests take turns on a few of them, since a start costs more than a test.

use std::{path::Path, process::Command};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::{Ran, Share, repo, storage::Snapshot, take_machine};

/// They end with this process, by `CLUSTER_OWNER_PID`.
static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

pub struct ControlPlane {
    folder: TempDir,
    options: String,
    /// What each test finds, on one that is reused.
    pub snapshot: Option<Snapshot>,
}

impl ControlPlane {
    /// `options` are those of `scripts/cluster up`. One with a value, as in `--a=b`, is a flag of kube-apiserver.
    pub fn start(options: &[&str]) -> Self {
        take_machine(Share::Ordinary);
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
        take_machine(Share::Ordinary);
        let mut idle = IDLE.lock();
        let index = idle.iter().rposition(|plane| plane.options == options.join(" "));
        // Even an idle one takes CPU, so a spare one of another sort ends to make room for the new one.
        let spare = (index.is_none() && idle.len() > 1).then(|| idle.remove(0));
        let found = index.map(|index| idle.remove(index));
        drop(idle);
        drop(spare);
        found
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
