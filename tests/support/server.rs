//! One `poolgate serve` process.

use std::{
    ffi::OsStr,
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::OnceLock,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::{BINARY, Http, Reply, eventually};

pub struct Server {
    process: Child,
    folder: TempDir,
    addresses: OnceLock<(String, String)>,
    client: OnceLock<Http>,
}

impl Server {
    /// Starts it in an empty folder, on free ports, and does not wait.
    pub fn spawn(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self::spawn_in(tempfile::tempdir().unwrap(), Command::new(BINARY).arg("serve").args(args))
    }

    pub fn spawn_in(folder: TempDir, command: &mut Command) -> Self {
        let log = File::create(folder.path().join("log")).unwrap();
        let command = command
            .env("POOLGATE_LISTEN", "127.0.0.1:0")
            .env("POOLGATE_OPS_LISTEN", "127.0.0.1:0")
            // As the image does.
            .env("MIMALLOC_PURGE_DELAY", "10")
            .current_dir(folder.path());
        let process = command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        Self { process, folder, addresses: OnceLock::new(), client: OnceLock::new() }
    }

    pub fn start(args: &[&str]) -> Self {
        Self::spawn(args).ready()
    }

    /// Starts it on these files of its own folder: `config.yaml` and `objects.yaml`.
    pub fn with(config: &str, objects: &str) -> Self {
        Self::with_program(&mut Command::new(BINARY), config, objects)
    }

    pub fn with_program(program: &mut Command, config: &str, objects: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("config.yaml"), config).unwrap();
        fs::write(folder.path().join("objects.yaml"), objects).unwrap();
        Self::spawn_in(folder, program.args(["serve", "--config=config.yaml", "--objects=objects.yaml"])).ready()
    }

    pub fn ready(self) -> Self {
        self.address();
        self
    }

    fn addresses(&self) -> &(String, String) {
        self.addresses.get_or_init(|| {
            eventually(|| {
                let log = self.log();
                assert!(!log.contains("panicked"), "{log}");
                let line = log.lines().find(|line| line.contains("ops_address")).ok_or(log.clone())?;
                let mut found =
                    line.split(['=', '"', ' ']).filter(|word| word.starts_with("127.0.0.1:")).map(String::from);
                found.next().zip(found.next()).ok_or(log.clone())
            })
        })
    }

    pub fn address(&self) -> &str {
        &self.addresses().0
    }

    pub fn ops_address(&self) -> &str {
        &self.addresses().1
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.file("log")).unwrap()
    }

    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Reply {
        let client =
            self.client.get_or_init(|| Http::trusting(&fs::read_to_string(self.file("certs/ca.crt")).unwrap(), None));
        client.send("POST", &format!("https://{}{path}", self.address()), &[], body.as_ref()).unwrap()
    }

    /// The `response` of a review that must be answered properly.
    #[track_caller]
    pub fn review(&self, path: &str, review: &Value) -> Value {
        let mut answer = self.post(path, review.to_string()).json();
        assert_eq!(answer["response"]["uid"], review["request"]["uid"]);
        answer["response"].take()
    }

    pub fn ops(&self, path: &str) -> Reply {
        Http::unverified().get(&format!("http://{}{path}", self.ops_address())).unwrap()
    }

    /// The sum of the series that start with `prefix`, of which there must be one.
    #[track_caller]
    pub fn metric(&self, prefix: &str) -> f64 {
        self.try_metric(prefix).unwrap()
    }

    /// For a series that appears only when something has happened, or goes when its object does.
    pub fn try_metric(&self, prefix: &str) -> Result<f64, String> {
        let text = self.ops("/metrics").body;
        let series = text.lines().filter(|line| line.starts_with(prefix));
        let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|sum, value| sum + value).ok_or(format!("no series starts with {prefix}"))
    }

    /// The worker processes that are alive.
    pub fn children(&self) -> Vec<u32> {
        let is_child =
            |pid: &u32| stat(*pid).is_some_and(|fields| fields[1] == self.pid().to_string() && fields[0] != "Z");
        fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter(is_child)
            .collect()
    }

    /// `VmRSS` or `VmHWM`, workers included, in MiB.
    pub fn memory(&self, field: &str) -> f64 {
        memory(&[self.children(), vec![self.pid()]].concat(), field)
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
    }

    /// As a node under pressure does.
    pub fn freeze_for(&self, time: std::time::Duration) {
        kill_process(Pid::from_child(&self.process), Signal::STOP).unwrap();
        std::thread::sleep(time);
        kill_process(Pid::from_child(&self.process), Signal::CONT).unwrap();
    }

    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        eventually(|| self.process.try_wait().unwrap().ok_or("still running")).code()
    }
}

/// The sum of `VmRSS` or `VmHWM` over processes, in MiB.
pub fn memory(pids: &[u32], field: &str) -> f64 {
    let kilobytes = |pid| {
        fs::read_to_string(format!("/proc/{pid}/status"))
            .ok()?
            .lines()
            .find(|line| line.starts_with(field))?
            .split_whitespace()
            .nth(1)?
            .parse::<f64>()
            .ok()
    };
    pids.iter().filter_map(kilobytes).sum::<f64>() / 1024.0
}

/// The fields of `/proc/PID/stat` from the state on.
pub fn stat(pid: u32) -> Option<Vec<String>> {
    Some(
        fs::read_to_string(format!("/proc/{pid}/stat"))
            .ok()?
            .rsplit_once(") ")?
            .1
            .split(' ')
            .map(String::from)
            .collect(),
    )
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> =
                log.lines().filter(|line| !line.contains("verdict") || line.contains("error")).collect();
            eprintln!("--- the log of {}\n{}", self.pid(), lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}
