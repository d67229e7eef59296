//! The one cluster that the tests share.

use std::{ops::Deref, sync::Arc, time::Duration};

use serde_json::{Value, json};

use crate::support::*;

/// The node is emulated.
pub const SLOW: u64 = 300;
pub const PAUSE: Duration = Duration::from_millis(300);
pub const TEAM: &str = "team";

pub struct Site(pub Arc<Cluster>);

impl Deref for Site {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl Site {
    /// With nothing left of an earlier test.
    pub fn empty() -> Self {
        let site = Self(Arc::new(Cluster::at(std::env::var_os("KUBECONFIG").unwrap())));
        site.helm(&["uninstall", "poolgate", "-n", HOME, "--ignore-not-found"]).ok();
        site.await_unregistered();
        site.kubectl(&format!("delete namespace {HOME} {TEAM} strict research --ignore-not-found --timeout={SLOW}s"))
            .ok();
        site.kubectl("delete -f manifests/chart/crds --ignore-not-found").ok();

        site.kubectl("apply -f manifests/crds").ok();
        site.namespace(HOME, json!({"pod-security.kubernetes.io/enforce": "restricted"}));
        site.namespace(TEAM, json!({"poolgate.dev/enforce": "true", "team": "a"}));
        site
    }

    /// A file of values for the image that the node has, with the pool controller on.
    pub fn values(&self, more: Value) -> String {
        let values =
            json!({"image": {"repository": "registry.example/poolgate"}, "controllers": {"pools": {"enabled": true}}});
        self.file(with(values, more))
    }

    pub fn install(&self, chart: &str, values: &str) {
        self.helm(&["upgrade", "--install", "poolgate", chart, "-n", HOME, "-f", values]).ok();
        self.await_rollout();
        within(SLOW, || good_pod(self).and(bad_pod(self)));
    }

    /// Until every replica is new and ready, and the old ones have gone.
    pub fn await_rollout(&self) {
        self.kubectl(&format!("rollout status deployment/poolgate -n {HOME} --timeout={}s", 2 * SLOW)).ok();
        let is_leaving = |pod: &Value| !pod["metadata"]["deletionTimestamp"].is_null();
        within(SLOW, || equal(self.pods(HOME).iter().any(is_leaving), false));
        for pod in self.pods(HOME) {
            assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0);
        }
    }

    pub fn await_unregistered(&self) {
        within(SLOW, || {
            ["Mutating", "Validating"].iter().try_for_each(|phase| self.is_gone(&Install::configuration(phase)))
        });
    }

    pub fn pods(&self, namespace: &str) -> Vec<Value> {
        self.list(&object("v1", "Pod", namespace, ""))
    }

    /// `command` is split at spaces.
    pub fn exec(&self, pod: &Value, command: &str) -> Ran {
        let metadata = &pod["metadata"];
        self.kubectl(&format!("exec -n {} {} -- {command}", text(&metadata["namespace"]), text(&metadata["name"])))
    }

    /// A pool of two pods, once they run.
    pub fn run_pool(&self) -> Value {
        let quick = json!({"template": {"spec": {"terminationGracePeriodSeconds": 1}}});
        let pool = self.create(&managed(pool(TEAM, "agents", 2, cpu("10m")), quick)).unwrap();
        within(SLOW, || equal(&self.get(&pool).unwrap()["status"]["phase"], "Ready"));
        pool
    }
}

/// The state of poolgate's pods, which is all that tells why a test has failed.
impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.kubectl("get pods -A -o wide").out);
            let logs = self.kubectl(&format!("logs -n {HOME} -l app.kubernetes.io/name=poolgate --prefix --tail=2000"));
            let is_of_note = |line: &&str| !line.contains("verdict") || line.contains("InternalError");
            logs.out.lines().filter(is_of_note).for_each(|line| eprintln!("{line}"));
        }
    }
}

pub fn uids(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(|object| text(&object["metadata"]["uid"])).collect()
}
