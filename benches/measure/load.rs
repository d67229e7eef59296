//! Sends load from one core to a server on the other, and reads what it cost.

use std::{
    fs,
    process::Command,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::support::*;

const ROUNDS: usize = 7;

/// `program`, held to the core that servers get.
pub fn pinned(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", "0"]).arg(program);
    command
}

/// With its logs and metrics on, as always. `None` is the default chain.
pub fn serve(plugins: Option<Value>, objects: &[Value]) -> Server {
    let folder = tempfile::tempdir().unwrap();
    let mut command = pinned(BINARY);
    fs::write(folder.path().join("objects.yaml"), documents(objects)).unwrap();
    command.args(["serve", "--objects=objects.yaml", "--log-format=json"]);
    if let Some(plugins) = plugins {
        fs::write(folder.path().join("config.yaml"), serde_json::json!({"plugins": plugins}).to_string()).unwrap();
        command.arg("--config=config.yaml");
    }
    Server::spawn_in(folder, &mut command).ready()
}

/// What is being loaded.
pub struct Target<'a> {
    pub url: String,
    pub body: String,
    /// The server's processes.
    pub pids: Box<dyn Fn() -> Vec<u32> + 'a>,
}

impl<'a> Target<'a> {
    pub fn of(server: &'a Server, path: &str, review: &Value) -> Self {
        let pids = Box::new(|| server.children().into_iter().chain([server.pid()]).collect());
        Self { url: format!("https://{}{path}", server.address()), body: crate::sample::wire(review), pids }
    }

    pub fn ask(&self) -> Value {
        Http::unverified()
            .send("POST", &self.url, &[("content-type", "application/json")], self.body.as_bytes())
            .unwrap()
            .json()["response"]
            .take()
    }

    fn cpu(&self) -> f64 {
        cpu_seconds((self.pids)())
    }

    /// Microseconds of the server's CPU for each review, and reviews a second.
    fn saturate(&self, seconds: u32) -> (f64, f64) {
        let script = tempfile::NamedTempFile::new().unwrap();
        fs::write(
            &script,
            format!(
                "wrk.method = 'POST'\nwrk.headers['Content-Type'] = 'application/json'\nwrk.body = [==[{}]==]\n",
                self.body
            ),
        )
        .unwrap();
        let before = self.cpu();
        let report = Ran::of(
            Command::new("taskset")
                .args(["-c", "1", "wrk", "-t1", "-c8", &format!("-d{seconds}s"), "-s"])
                .arg(script.path())
                .arg(&self.url),
        )
        .ok();
        assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
        // The workers of requests that wrk cut off are killed, and count only once they are reaped.
        std::thread::sleep(Duration::from_millis(100));
        let reviews: f64 =
            report.split(" requests in").next().unwrap().split_whitespace().last().unwrap().parse().unwrap();
        ((self.cpu() - before) * 1e6 / reviews, reviews / f64::from(seconds))
    }

    /// p50 and p99 in microseconds, each counted from when its request was due.
    pub fn latency(&self, per_second: u32) -> (f64, f64) {
        let http = Http::unverified();
        let start = Instant::now();
        let send = |index| {
            let due = start + Duration::from_secs(1) * index / per_second;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            assert_eq!(http.send("POST", &self.url, &[], self.body.as_bytes()).unwrap().code, 200);
            due.elapsed().as_secs_f64() * 1e6
        };
        let mut times: Vec<_> = (0..3 * per_second).map(send).skip(per_second as usize / 10).collect();
        (quantile(&mut times, 0.5), quantile(&mut times, 0.99))
    }
}

/// With that of the workers that have ended. Linux counts in hundredths.
pub fn cpu_seconds(pids: impl IntoIterator<Item = u32>) -> f64 {
    let ticks = |fields: Vec<String>| fields[11..15].iter().map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>();
    pids.into_iter().filter_map(stat).map(ticks).sum::<f64>() / 100.0
}

/// The median cost and rate of each target. They take turns, so that noise falls on all alike.
pub fn costs(targets: &[&Target<'_>], seconds: u32) -> Vec<(f64, f64)> {
    let rounds: Vec<Vec<_>> =
        (0..ROUNDS).map(|_| targets.iter().map(|target| target.saturate(seconds)).collect()).collect();
    let median = |index: usize| {
        let (mut cpu, mut rate): (Vec<_>, Vec<_>) = rounds.iter().map(|round| round[index]).unzip();
        (quantile(&mut cpu, 0.5), quantile(&mut rate, 0.5))
    };
    (0..targets.len()).map(median).collect()
}

pub fn quantile(values: &mut [f64], at: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * at).round() as usize]
}
