//! A namespace with a quota of its own, and a tenant who has `edit` in it. Many can share a cluster.

mod ceiling;
mod claims;
mod fits;
mod flavors;
mod seeded_tenants;
mod task_pages;
mod users;

use std::{collections::BTreeMap, ops::Deref, sync::Arc, thread};

use serde_json::{Value, json};

use super::{quota::*, *};

/// It takes any pod, and never ends one.
pub const NODE: &str = "node-0";

pub struct Team {
    pub name: String,
    pub admin: Arc<Cluster>,
    tenant: Cluster,
    history: History,
}

impl Deref for Team {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.tenant
    }
}

/// A case, and the name of its team.
pub type Case = (&'static str, fn(&Team));

fn three_replicas(values: Value) -> Install {
    take_machine(Share::Half);
    let site = install(values);
    site.create(&node(NODE, json!({"cpu": 999, "pods": 999}))).unwrap();
    site.with_replicas(3)
}

/// Runs each case beside the others, under a limit of 10 CPUs, and then checks its team's books.
pub fn run_cases(site: &Install, cases: &[Case]) {
    thread::scope(|scope| {
        for &(name, case) in cases {
            let run = move || {
                let team = Team::new(site, name, json!({}));
                case(&team);
                team.assert_never_past_the_ceiling();
            };
            thread::Builder::new().name(name.into()).spawn_scoped(scope, run).unwrap();
        }
    });
}

pub fn millis(amount: &Value) -> u64 {
    let amount = text(amount);
    amount.strip_suffix('m').map_or_else(|| amount.parse::<u64>().unwrap_or(0) * 1000, |millis| millis.parse().unwrap())
}

/// In thousandths of a CPU.
pub fn price(spec: &Value) -> u64 {
    items(&spec["containers"]).iter().map(|container| millis(&container["resources"]["requests"]["cpu"])).sum()
}

/// A kubelet would have killed a pod with a grace period of one second, but here its object stays. One with no
/// grace period has ended too, though the API server takes a second write to remove it.
pub fn held_by<'a>(pods: impl IntoIterator<Item = &'a Value>) -> u64 {
    let has_ended = |pod: &Value| {
        matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
            || matches!(pod["metadata"]["deletionGracePeriodSeconds"].as_u64(), Some(0 | 1))
    };
    pods.into_iter().filter(|pod| !has_ended(pod)).map(|pod| price(&pod["spec"])).sum()
}

/// A pod that is bound to a node stays while it is terminating.
pub fn lingering() -> Value {
    json!({"spec": {"nodeName": NODE, "terminationGracePeriodSeconds": 365 * 24 * 3600, "tolerations": [{"operator": "Exists"}]}})
}

impl Team {
    /// `spec` is added to that of its quota.
    pub fn new(site: &Install, name: &str, spec: Value) -> Self {
        site.namespace(name, json!({"team": name, "poolgate.dev/enforce": "true"}));
        Self::within(site, name, spec)
    }

    /// For a namespace that exists, with the label `team: NAME`.
    pub fn within(site: &Install, name: &str, spec: Value) -> Self {
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"});
        let binding =
            json!({"roleRef": role, "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": name}]});
        site.create(&with(object("rbac.authorization.k8s.io/v1", "RoleBinding", name, "edit"), binding)).unwrap();
        eventually(|| site.get(&object("v1", "ServiceAccount", name, "default")));
        let tenant = Cluster::at(site.file(site.kubeconfig_of(name, "default", &site.address)));
        let pods = object("v1", "Pod", name, "");
        eventually(|| tenant.request("GET", &collection(&pods), &Value::Null));

        let own_spec = json!({"namespaceSelector": {"matchLabels": {"team": name}}, "hard": {"requests.cpu": 10}});
        let quota = own("SandboxQuota", "", name, with(own_spec, spec));
        let history = History::record(&site.cluster, &[pods, quota.clone()]);
        site.create(&quota).unwrap();
        let team = Self { name: name.into(), admin: site.cluster.clone(), tenant, history };
        team.await_counted();
        team
    }

    pub fn quota(&self) -> Value {
        self.admin.get(&own("SandboxQuota", "", &self.name, json!({}))).unwrap()
    }

    pub fn edit_quota(&self, spec: Value) {
        self.admin.patch(&self.quota(), "", json!({"spec": spec})).unwrap();
        self.await_counted();
    }

    fn await_counted(&self) {
        eventually(|| {
            let quota = self.quota();
            equal(&quota["status"]["observedGeneration"], &quota["metadata"]["generation"])
                .and(equal(quota["status"]["conditions"][0]["reason"] == "NotRouted", false))
        });
    }

    /// In thousandths of a CPU.
    pub fn status(&self, field: &str) -> u64 {
        millis(&self.quota()["status"][field]["requests.cpu"])
    }

    #[track_caller]
    pub fn await_status(&self, field: &str, millis: u64) {
        eventually(|| equal(self.status(field), millis));
    }

    /// Waits until so much is booked, with nothing reserved.
    #[track_caller]
    pub fn await_settled(&self, used: u64) {
        eventually(|| {
            let status = self.quota()["status"].take();
            equal((millis(&status["used"]["requests.cpu"]), items(&status["reservations"]).len()), (used, 0))
        });
    }

    /// The object, in its namespace.
    pub fn own(&self, object: Value) -> Value {
        with(object, json!({"metadata": {"namespace": self.name}}))
    }

    pub fn app(&self, kind: &str, name: &str, replicas: u64, cpus: &str) -> Value {
        self.own(with(app(kind, name, template(name, cpu(cpus))), json!({"spec": {"replicas": replicas}})))
    }

    pub fn job(&self, name: &str, spec: Value) -> Value {
        self.own(workload("batch/v1", "Job", name, with(job_spec(template(name, cpu("1"))), spec)))
    }

    pub fn pod(&self, name: &str, cpus: &str) -> Value {
        self.own(workload("v1", "Pod", name, pod_spec(cpu(cpus))))
    }

    pub fn all(&self, api_version: &str, kind: &str) -> Vec<Value> {
        let typed = |own| with(own, json!({"apiVersion": api_version, "kind": kind}));
        self.admin.list(&object(api_version, kind, &self.name, "")).into_iter().map(typed).collect()
    }

    pub fn pods(&self) -> Vec<Value> {
        self.all("v1", "Pod")
    }

    #[track_caller]
    pub fn await_pods(&self, count: usize) -> Vec<Value> {
        eventually(|| Some(self.pods()).filter(|pods| pods.len() == count).ok_or_else(|| self.pods().len()))
    }

    /// Waits until every replica of a Deployment or a StatefulSet is of its latest template, and ready.
    #[track_caller]
    pub fn await_rollout(&self, workload: &Value) {
        within(2 * PATIENCE, || {
            let live = self.get(workload).unwrap();
            let counts = ["replicas", "updatedReplicas", "readyReplicas"]
                .map(|field| live["status"][field].as_u64().unwrap_or(0));
            equal(&live["status"]["observedGeneration"], &live["metadata"]["generation"])
                .and(equal(counts, [live["spec"]["replicas"].as_u64().unwrap(); 3]))
                .map_err(|fault| format!("{fault}: {}", self.quota()["status"]))
        });
    }

    /// Waits for poolgate's Event on a workload.
    #[track_caller]
    pub fn await_event(&self, workload: &Value, part: &str) {
        eventually(|| {
            let events = self.all("events.k8s.io/v1", "Event");
            let own = events
                .iter()
                .filter(|event| event["reason"] == FULL && event["regarding"]["uid"] == workload["metadata"]["uid"]);
            holds(own.map(|event| text(&event["note"])).collect::<String>(), part)
        });
    }

    /// The warnings of a merge patch that is admitted.
    pub fn warnings_of_patch(&self, object: &Value, patch: Value) -> String {
        let reply = self.send("PATCH", &url(object), &patch);
        assert_eq!(reply.code, 200, "{}", reply.body);
        reply.warnings.join("\n")
    }

    /// Returns the most that its pods have held. It first waits for `running` to equal them.
    #[track_caller]
    pub fn assert_never_past_the_ceiling(&self) -> u64 {
        let sums = |objects: &BTreeMap<String, Value>| {
            let quota =
                objects.values().find(|own| own["kind"] == "SandboxQuota" && own["metadata"]["name"] == self.name);
            let ceiling = quota.map_or(0, |quota| millis(&quota["status"]["ceiling"]["requests.cpu"]));
            (held_by(objects.values().filter(|own| own["kind"] == "Pod")), ceiling)
        };
        let all = eventually(|| {
            let (all, held) = (self.history.replay(sums), held_by(&self.pods()));
            let live = (held, self.status("ceiling"));
            equal((self.status("running"), all.last()), (held, Some(&live))).map(|()| all.clone())
        });
        assert_eq!(all.iter().find(|(held, ceiling)| held > ceiling), None, "{}: {all:?}", self.name);
        all.iter().map(|(held, _)| *held).max().unwrap()
    }
}
