//! A real controller, under its own RBAC, with a process on loopback in the place of its Deployment.

use std::{
    env, fs,
    fs::File,
    net::TcpListener,
    process::{Child, Command, Stdio},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::support::*;

pub struct Release {
    binary: String,
    pub objects: Vec<Value>,
    /// Of its webhook server.
    pub port: u16,
}

impl Release {
    /// `variable` names the binary, and with the ending `_MANIFESTS` the one file that installs it.
    pub fn from_env(variable: &str) -> Option<Self> {
        let binary = env::var(variable).ok()?;
        let manifests = fs::read_to_string(env::var(format!("{variable}_MANIFESTS")).unwrap()).unwrap();
        let budget = serde_saphyr::options! { budget: None };
        let objects = serde_saphyr::from_multiple_with_options(&manifests, budget).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Some(Self { binary, objects, port })
    }

    /// The first object of this kind.
    pub fn find(&self, kind: &str) -> &Value {
        self.objects.iter().find(|object| object["kind"] == kind).unwrap()
    }

    /// The API server gets to dial nothing but loopback.
    pub fn install(&self, cluster: &Cluster) {
        for mut object in self.objects.iter().cloned() {
            match text(&object["kind"]) {
                "Deployment" | "APIService" => continue,
                "Service" => object["spec"] = json!({"type": "ExternalName", "externalName": "localhost"}),
                _ => {}
            }
            let hooks = (0..items(&object["webhooks"]).len()).map(|index| format!("/webhooks/{index}"));
            for hook in hooks.chain(["/spec/conversion/webhook".into()]) {
                if let Some(service) = object.pointer_mut(&format!("{hook}/clientConfig/service")) {
                    service["port"] = self.port.into();
                }
            }
            cluster.create(&object).unwrap();
        }
        cluster.await_crds();
    }

    /// One that makes its own certificate is to look for it in [`Program::certificates`].
    pub fn run(&self, cluster: &Cluster, args: &[String]) -> Program {
        let account = &self.find("ServiceAccount")["metadata"];
        let namespace = text(&account["namespace"]);
        let kubeconfig = cluster.file(cluster.kubeconfig_of(namespace, text(&account["name"]), &cluster.address));
        let log = cluster.path("program.log");
        let file = File::create(&log).unwrap();
        let mut command = Command::new(&self.binary);
        command.args(args).env("KUBECONFIG", kubeconfig).env("POD_NAMESPACE", namespace).env("POD_NAME", "test");
        let process = command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        let program = Program { process, log };
        self.objects.iter().filter(|object| object["kind"] == "Secret").for_each(|secret| mount(cluster, secret));
        program
    }
}

/// As the kubelet would, once the program has filled it.
fn mount(cluster: &Cluster, secret: &Value) {
    let data = eventually(|| Some(cluster.get(secret).unwrap()["data"].take()).filter(Value::is_object).ok_or("empty"));
    let folder = Program::certificates(cluster);
    fs::create_dir_all(&folder).unwrap();
    for name in ["ca.crt", "tls.key", "tls.crt"] {
        fs::write(format!("{folder}/{name}"), STANDARD.decode(text(&data[name])).unwrap()).unwrap();
    }
}

pub struct Program {
    process: Child,
    log: String,
}

impl Program {
    pub fn certificates(cluster: &Cluster) -> String {
        cluster.path("program-certs")
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        if std::thread::panicking() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            log.lines().skip(log.lines().count().saturating_sub(40)).for_each(|line| eprintln!("{line}"));
        }
    }
}
