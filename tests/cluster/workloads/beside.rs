//! poolgate beside other projects' programs. Each test runs the real one if the environment names it, and else a
//! stand-in. Its assertions are the same for both.

mod agent_sandbox;
mod gatekeeper;
mod kueue;
mod program;

use std::{
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use self::program::{Program, Release};
use super::{
    quota::{FULL, await_used, limit},
    team::{held_by, millis},
    *,
};

const INVALID: &str = "InvalidSpec";

/// With the controller manager, and the built-in chain with `preflight` enforced. It has no replica yet.
fn install(release: Option<&Release>) -> Install {
    let cluster =
        if release.is_some() { Cluster::start(&["--controllers"]) } else { Cluster::reuse(&["--controllers"]) };
    let mut config: Value = serde_saphyr::from_str(&poolgate(&["print", "config"]).ok()).unwrap();
    config["plugins"].as_array_mut().unwrap().iter_mut().find(|own| own["name"] == "preflight").unwrap()["mode"] =
        "enforce".into();
    let config = json!({"workloads": [rollouts()], "plugins": config["plugins"]});
    let site = Install::helm(cluster, json!({"config": config, "extraArgs": []}));
    site.namespace(TEAM, json!({"team": "a"}));
    site
}

/// Runs a stand-in's pass again and again, until it is dropped.
struct Controller(Option<(mpsc::Sender<()>, thread::JoinHandle<()>)>);

impl Controller {
    fn start(cluster: &Arc<Cluster>, pass: fn(&Cluster)) -> Self {
        let (cluster, (stop, stopped)) = (cluster.clone(), mpsc::channel());
        let run = move || {
            while stopped.recv_timeout(Duration::from_millis(200)) == Err(mpsc::RecvTimeoutError::Timeout) {
                pass(&cluster);
            }
        };
        Self(Some((stop, thread::spawn(run))))
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn pods(site: &Install) -> Vec<Value> {
    site.list(&object("v1", "Pod", TEAM, ""))
}

/// Waits for so many pods, and for the quota's `running` to be what they hold. Returns that, in thousandths of a CPU.
#[track_caller]
fn await_running(site: &Install, count: usize) -> u64 {
    eventually(|| {
        let pods = pods(site);
        let status = site.get(&own("SandboxQuota", "", "team-a", json!({}))).unwrap()["status"].take();
        let held = held_by(&pods);
        equal((pods.len(), millis(&status["running"]["requests.cpu"])), (count, held)).map(|()| held)
    })
}

/// The kinds of the requests that poolgate has refused, but for its own dry runs and the test's canary. A test lists
/// its own, so that none is left for a controller's.
fn refused_kinds(site: &Install) -> Vec<String> {
    let log = site.replicas[0].log();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let is_real = |name: &str| name != "canary" && !name.contains("-0000000000-");
    let refusals = lines.filter(|line| line["verdict"] == "denied" && is_real(text(&line["name"])));
    refusals.map(|line| text(&line["kind"]).to_owned()).collect()
}
