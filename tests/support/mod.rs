//! Real processes on loopback, for the integration tests and the benchmarks.
#![allow(dead_code, unused_imports, reason = "each binary uses a part of this")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a test fails by panicking")]

mod cluster;
mod control_plane;
mod crds;
mod folder;
mod history;
pub mod hostile;
mod http;
mod install;
mod kubelet;
mod machine;
mod manual;
mod objects;
mod proxy;
mod relay;
mod server;
mod storage;
mod traffic;

use std::{
    fmt::Debug,
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

pub use cluster::{Cluster, Refusal, collection, tool, url};
pub use crds::{crd, install_crds};
pub use folder::{Folder, stream};
pub use history::History;
pub use http::{Http, Reply};
pub use install::{HOME, Install};
pub use kubelet::Kubelet;
pub use machine::{Share, take_machine};
pub use manual::{commands, shell};
pub use objects::*;
pub use proxy::Proxy;
pub use relay::Relay;
pub use server::{Server, memory, stat};
pub use traffic::{Call, Traffic, bad_pod, good_pod};

pub const BINARY: &str = env!("CARGO_BIN_EXE_poolgate");
/// For conditions that have no deadline of their own. It is long, for a machine that is busy.
pub const PATIENCE: u64 = 60;

/// How much of something a test does: `quick` as a rule, and `soak` under `tests/soak`.
pub fn amount<T>(quick: T, soak: T) -> T {
    if std::env::var_os("POOLGATE_SOAK").is_some() { soak } else { quick }
}

/// The binary of `puppet.rs`. `cargo test --test NAME` alone would not build it.
pub fn puppet() -> &'static Path {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        let build = ["build", "--quiet", "--locked", "--example", "kube_puppet"];
        Ran::of(cargo().args(build)).ok();
        Path::new(BINARY).parent().unwrap().with_file_name("debug/examples/kube_puppet")
    });
    &BUILT
}

/// The binary of the last release, built from the repository's history.
pub fn last_release() -> &'static Path {
    static BUILT: LazyLock<PathBuf> =
        LazyLock::new(|| Ran::of(&mut builder(repo("scripts/last-release"))).ok().trim().into());
    &BUILT
}

pub fn cargo() -> Command {
    builder(env!("CARGO").into())
}

/// Without the variables that cargo gives a test, which would make it build ring and all above it again.
fn builder(program: PathBuf) -> Command {
    let mut cargo = Command::new(program);
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(repo(""));
    cargo
}

pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Polls until `check` is `Ok`, and fails with its last error after `seconds`. It slows down, to leave the cores to
/// what it waits for.
#[track_caller]
pub fn within<T, E: Debug>(seconds: u64, mut check: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    let mut pause = Duration::from_millis(30);
    loop {
        pause = (pause * 4 / 3).min(Duration::from_millis(400));
        match check() {
            Ok(value) => return value,
            Err(error) if Instant::now() > deadline => panic!("not within {seconds} s: {error:?}"),
            Err(_) => thread::sleep(pause),
        }
    }
}

#[track_caller]
pub fn eventually<T, E: Debug>(check: impl FnMut() -> Result<T, E>) -> T {
    within(PATIENCE, check)
}

/// Fails if `check` is ever an error during `seconds`. For showing that something does not happen.
#[track_caller]
pub fn throughout<E: Debug>(seconds: u64, mut check: impl FnMut() -> Result<(), E>) {
    let end = Instant::now() + Duration::from_secs(seconds);
    while Instant::now() < end {
        check().unwrap();
        thread::sleep(Duration::from_millis(100));
    }
}

pub fn equal<A: PartialEq<B> + Debug, B: Debug>(actual: A, expected: B) -> Result<(), String> {
    if actual == expected { Ok(()) } else { Err(format!("{actual:?} is not {expected:?}")) }
}

pub fn holds(text: impl AsRef<str>, part: &str) -> Result<(), String> {
    if text.as_ref().contains(part) { Ok(()) } else { Err(format!("{part:?} is not in: {}", text.as_ref())) }
}

/// Ends the threads that watch the flag, also when the test fails.
pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        Self {
            code: status.code(),
            out: String::from_utf8_lossy(&stdout).into(),
            err: String::from_utf8_lossy(&stderr).into(),
        }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.out, self.err);
        self.out
    }

    /// Its standard output, whatever its exit code.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {}{}", self.out, self.err))
    }

    /// Its standard error, once it has ended with `code`.
    #[track_caller]
    pub fn failed(self, code: i32) -> String {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.err);
        self.err
    }
}

/// Runs `poolgate` in the repository's root.
pub fn poolgate(args: &[&str]) -> Ran {
    Ran::of(Command::new(BINARY).args(args).current_dir(repo("")))
}

/// Runs `work` on every item, `threads` at a time, and keeps their order.
pub fn in_parallel<I: Send, T: Send>(
    threads: usize,
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    let queue = std::sync::Mutex::new(items.into_iter().enumerate().collect::<Vec<_>>().into_iter());
    let take = || queue.lock().unwrap().next();
    let mut results: Vec<_> = thread::scope(|scope| {
        let worker =
            || scope.spawn(|| std::iter::from_fn(take).map(|(index, item)| (index, work(item))).collect::<Vec<_>>());
        let workers: Vec<_> = (0..threads).map(|_| worker()).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
