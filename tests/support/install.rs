//! poolgate as the chart installs it: its RBAC, its ServiceAccount's token and its arguments, with
//! local processes for pods and a relay for the Service.

use std::{
    collections::HashMap,
    fs,
    ops::Deref,
    path::PathBuf,
    process::Command,
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{BINARY, Cluster, Http, Relay, Reply, Server, equal, eventually, holds, object, pool, text, with};

pub const HOME: &str = "poolgate-system";

/// The chart's objects, by its values.
static RENDERED: LazyLock<Mutex<HashMap<Value, Vec<Value>>>> = LazyLock::new(Mutex::default);

pub struct Install {
    pub replicas: Vec<Server>,
    /// The arguments of the next replica.
    pub args: Vec<String>,
    pub program: PathBuf,
    pub balancer: Relay,
    pub cluster: Arc<Cluster>,
}

impl Deref for Install {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Install {
    /// One replica, registered, on a control plane with no controllers.
    pub fn start(values: Value) -> Self {
        // With no one to take over, a short Lease could only be lost, on a machine that is busy.
        Self::helm(Cluster::reuse(&[]), with(json!({"extraArgs": []}), values)).with_replicas(1)
    }

    /// Installs the chart, and starts no replica yet.
    pub fn helm(cluster: Cluster, mut values: Value) -> Self {
        if values["extraArgs"].is_null() {
            values["extraArgs"] = json!(["--lease-duration=4s"]);
        }
        let file = cluster.file(&values);
        let chart = ["poolgate", "manifests/chart", "-n", HOME, "-f", &file];
        cluster.create(&object("v1", "Namespace", "", HOME)).unwrap();
        if cluster.is_reused() {
            // Helm takes seconds to read the API server's schemas.
            let render = || serde_saphyr::from_multiple(&cluster.helm(&[&["template"], &chart[..]].concat()).ok());
            let objects = RENDERED.lock().entry(values).or_insert_with(|| render().unwrap()).clone();
            cluster.create_all(&objects);
            cluster.await_rbac();
        } else {
            cluster.helm(&[&["install"], &chart[..]].concat()).ok();
        }
        Self::adopt(cluster)
    }

    /// For a cluster that the manifests have been applied to.
    pub fn adopt(cluster: Cluster) -> Self {
        if !cluster.is_reused() {
            cluster.kubectl("create --validate=false -f manifests/crds").ok();
        }
        Self::adopt_without_pools(cluster)
    }

    /// It leaves the CRD of SandboxPool out.
    pub fn adopt_without_pools(cluster: Cluster) -> Self {
        if !cluster.is_reused() {
            cluster.await_crds();
        }
        // There is no kube-proxy, and the API server must dial nothing but loopback.
        let mut service = object("v1", "Service", HOME, "poolgate");
        cluster.delete(&service).unwrap();
        service["spec"] = json!({"type": "ExternalName", "externalName": "localhost"});
        cluster.create(&service).unwrap();

        let balancer = Relay::start();
        let deployment = cluster.get(&object("apps/v1", "Deployment", HOME, "poolgate")).unwrap();
        let rendered =
            deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap().iter().skip(1);
        let args = rendered.filter_map(|arg| {
            let arg = arg.as_str().unwrap();
            Some(match arg.split('=').next().unwrap() {
                "--listen" | "--ops-listen" => return None,
                "--in-cluster" => {
                    format!("--kubeconfig={}", cluster.file(cluster.kubeconfig_of(HOME, "poolgate", &cluster.address)))
                }
                "--webhook-service" => format!("--webhook-service=poolgate:{}", balancer.port),
                "--config" => {
                    let map = cluster.get(&object("v1", "ConfigMap", HOME, "poolgate")).unwrap();
                    fs::write(cluster.path("config.yaml"), map["data"]["config.yaml"].as_str().unwrap()).unwrap();
                    format!("--config={}", cluster.path("config.yaml"))
                }
                _ => arg.replace("$(POD_NAMESPACE)", HOME),
            })
        });
        Self {
            replicas: Vec::new(),
            args: args.collect(),
            program: BINARY.into(),
            balancer,
            cluster: Arc::new(cluster),
        }
    }

    pub fn set_flag(&mut self, flag: &str, value: &str) {
        self.args.retain(|arg| !arg.starts_with(&format!("{flag}=")));
        self.args.push(format!("{flag}={value}"));
    }

    /// The next replicas reach the API server through this relay.
    pub fn relay_api(&mut self) -> Relay {
        let relay = Relay::start();
        relay.add(&self.address, None);
        let kubeconfig = self.file(self.kubeconfig_of(HOME, "poolgate", &format!("127.0.0.1:{}", relay.port)));
        self.set_flag("--kubeconfig", &kubeconfig);
        relay
    }

    /// Starts replicas all at once, and waits until both phases are in force.
    pub fn with_replicas(mut self, count: usize) -> Self {
        self.add_replicas(count);
        self.await_in_force();
        self
    }

    pub fn add_replicas(&mut self, count: usize) {
        let spawn = |_| {
            Server::spawn_in(tempfile::tempdir().unwrap(), Command::new(&self.program).arg("serve").args(&self.args))
        };
        for server in (0..count).map(spawn).collect::<Vec<_>>() {
            self.balancer.add(server.address(), Some(server.ops_address()));
            self.replicas.push(server);
        }
    }

    pub fn await_in_force(&self) {
        let calls = || {
            self.replicas
                .iter()
                .map(|server| server.try_metric("poolgate_requests_total{endpoint=\"validate\"").unwrap_or(0.0))
                .sum::<f64>()
        };
        let before = calls();
        eventually(|| holds(self.replicas.iter().map(Server::log).collect::<String>(), "registered. In scope"));
        eventually(|| {
            let refusal = self.refusal(&pool("default", "canary", 0, json!({})));
            if calls() > before { Ok(()) } else { Err(refusal) }
        });
    }

    /// The path that the API server calls for the plugins of `Mutating` or `Validating`.
    pub fn secret_path(&self, phase: &str) -> String {
        let configuration = self.get(&Self::configuration(phase)).unwrap();
        text(&configuration["webhooks"][0]["clientConfig"]["service"]["path"]).to_owned()
    }

    /// Sends a review to one replica, past the API server.
    pub fn post(&self, replica: usize, path: &str, review: &Value) -> Reply {
        let url = format!("https://{}{path}", self.replicas[replica].address());
        Http::unverified().send("POST", &url, &[], review.to_string().as_bytes()).unwrap()
    }

    /// As the API server would, for an object that it then does not store.
    pub fn validate(&self, replica: usize, review: &Value) -> Value {
        self.post(replica, &self.secret_path("Validating"), review).json()["response"].take()
    }

    pub fn leader(&self) -> usize {
        eventually(|| {
            self.replicas.iter().position(|server| server.metric("poolgate_leader") == 1.0).ok_or("no leader")
        })
    }

    /// `kill -9`, with the balancer told at once.
    pub fn kill(&mut self, replica: usize) {
        let server = self.replicas.remove(replica);
        self.balancer.remove(server.address());
        assert_permitted(&server);
    }

    /// SIGTERM. The balancer has only `/readyz` to go by.
    pub fn stop(&mut self, replica: usize) {
        self.replicas[replica].terminate();
        assert_eq!(self.replicas[replica].exit_code(), Some(0));
        self.kill(replica);
    }

    /// `Mutating` or `Validating`.
    pub fn configuration(phase: &str) -> Value {
        object("admissionregistration.k8s.io/v1", &format!("{phase}WebhookConfiguration"), "", "poolgate")
    }

    /// Replaces the config file, as the kubelet does for a ConfigMap.
    pub fn reconfigure(&self, plugins: Value) {
        let reloads = |server: &Server| server.metric("poolgate_config_reloads_total");
        let before: Vec<_> = self.replicas.iter().map(reloads).collect();
        fs::rename(self.file(json!({"plugins": plugins})), self.path("config.yaml")).unwrap();
        eventually(|| equal(self.replicas.iter().zip(&before).all(|(server, before)| reloads(server) > *before), true));
    }
}

/// The chart's RBAC must be enough for all that any test does.
fn assert_permitted(server: &Server) {
    let log = server.log();
    let refused = log
        .lines()
        .find(|line| line.contains("(Forbidden)") && line.contains("serviceaccount:poolgate-system:poolgate"));
    assert_eq!(refused, None);
}

impl Drop for Install {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.replicas.iter().for_each(assert_permitted);
        }
    }
}
