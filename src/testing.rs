//! What the unit tests share: a chain over a few objects, and the API server's part of a request.

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::core::{ApiResource, GroupVersionKind};
use proptest::test_runner::{Config as Cases, RngSeed};
use serde_json::{Value, json};

use crate::{
    app::chain,
    config::Config,
    engine::Manager,
    framework::{Handle, Phase, Purpose, Registry},
    replay,
    replay::{OfflineAdmission, Outcome},
};

/// The same cases on every run.
pub(crate) fn seeded(cases: u32) -> Cases {
    Cases { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Cases::default() }
}

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(work)
}

pub(crate) fn yaml(text: &str) -> Value {
    crate::manifest::documents("test", text.as_bytes()).unwrap().remove(0).value
}

/// `base` with a merge patch, written in YAML.
pub(crate) fn with(base: &Value, patch: &str) -> Value {
    let mut merged = base.clone();
    json_patch::merge(&mut merged, &yaml(patch));
    merged
}

pub(crate) fn pod(spec: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "ns"}, "spec": yaml(spec)})
}

pub(crate) fn pool(replicas: u32, pod_spec: &str) -> Value {
    let metadata = json!({"name": "pool", "namespace": "ns", "uid": "u", "resourceVersion": "1"});
    let spec = json!({"replicas": replicas, "template": {"spec": yaml(pod_spec)}});
    json!({"apiVersion": "agents.navix.sh/v1alpha1", "kind": "SandboxPool", "metadata": metadata, "spec": spec})
}

pub(crate) struct Gate(pub Manager);

/// The end of a request that went through both phases.
#[derive(Debug, Default)]
pub(crate) struct Verdict {
    pub object: Value,
    pub patch: Vec<Value>,
    pub warnings: String,
    /// `Reason: message`.
    pub denial: Option<String>,
}

impl Gate {
    /// `plugins` is the YAML of the config's list.
    pub fn new(plugins: &str) -> Self {
        Self::over(plugins, [])
    }

    pub fn over(plugins: &str, objects: impl IntoIterator<Item = Value>) -> Self {
        Self::build(&Registry::builtin(), &format!("plugins: {plugins}"), objects)
    }

    pub fn build(registry: &Registry, config: &str, objects: impl IntoIterator<Item = Value>) -> Self {
        let config = Config::parse(None, config.as_bytes()).unwrap();
        Self(block_on(chain::start(&config, registry, &Handle::with_objects(objects).unwrap())).unwrap())
    }

    pub fn create(&self, object: &Value) -> Verdict {
        self.request(&[Phase::Mutate, Phase::Validate], json!({"operation": "CREATE", "object": object}))
    }

    pub fn update(&self, old: &Value, object: &Value) -> Verdict {
        self.request(
            &[Phase::Mutate, Phase::Validate],
            json!({"operation": "UPDATE", "object": object, "oldObject": old}),
        )
    }

    /// As this user, and with the record that a quota may ask for.
    pub fn write_as(&self, user: &str, old: Option<&Value>, object: &Value) -> Verdict {
        let workloads = &self.0.chain.workloads;
        let review = replay::review(object.clone(), old.cloned(), &replay::requester(Some(user), &[]), workloads);
        let admission = OfflineAdmission { manager: &self.0, admissions: None, purpose: Purpose::DryRun };
        let Outcome { object, denial, warnings, .. } = block_on(admission.run(review)).unwrap();
        let denial = denial.map(|own| format!("{}: {}", own.reason.as_str(), own.message));
        Verdict { object, denial, warnings: warnings.join("\n"), patch: Vec::new() }
    }

    /// Scales the pool that [`pool`] makes.
    pub fn scale(&self, from: i64, to: i64) -> Verdict {
        let scale = |replicas| json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": "pool", "namespace": "ns", "resourceVersion": "1"}, "spec": {"replicas": replicas}});
        let resource = json!({"group": "agents.navix.sh", "version": "v1alpha1", "resource": "sandboxpools"});
        let request = json!({"operation": "UPDATE", "resource": resource, "subResource": "scale", "object": scale(to), "oldObject": scale(from)});
        self.request(&[Phase::Mutate, Phase::Validate], request)
    }

    pub fn request(&self, phases: &[Phase], mut request: Value) -> Verdict {
        request["uid"] = "1".into();
        name_resource(&mut request);
        let mut verdict = Verdict::default();
        for &phase in phases {
            let response = block_on(self.0.review(phase, &json!({"request": request}))).unwrap()["response"].take();
            verdict.warnings.extend(
                crate::json::items(&response["warnings"])
                    .iter()
                    .map(|warning| format!("{}\n", crate::json::text(warning))),
            );
            if let Some(patch) = response["patch"].as_str().map(|patch| STANDARD.decode(patch).unwrap()) {
                verdict.patch = serde_json::from_slice(&patch).unwrap();
                json_patch::patch(
                    &mut request["object"],
                    &serde_json::from_slice::<json_patch::Patch>(&patch).unwrap(),
                )
                .unwrap();
            }
            if response["allowed"] != true {
                let part = |field| crate::json::text(&response["status"][field]);
                verdict.denial = Some(format!("{}: {}", part("reason"), part("message")));
                break;
            }
        }
        Verdict { object: request["object"].take(), ..verdict }
    }
}

/// Fills in what the API server says of every request, so that a test is dispatched as a real one is.
fn name_resource(request: &mut Value) {
    let object = &request[if request["object"].is_null() { "oldObject" } else { "object" }];
    let api_version = object["apiVersion"].as_str().unwrap_or("v1");
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let kind = object["kind"].as_str().unwrap();
    let mut whole = json!({
        "kind": {"group": group, "version": version, "kind": kind},
        "resource": {"group": group, "version": version, "resource": ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)).plural},
        "name": object["metadata"]["name"],
        "namespace": object["metadata"]["namespace"],
    });
    for (key, given) in request.as_object_mut().unwrap() {
        whole[key] = given.take();
    }
    *request = whole;
}

impl Verdict {
    /// The object as it would be stored.
    #[track_caller]
    pub fn admitted(&self) -> &Value {
        assert_eq!(self.denial, None);
        &self.object
    }

    #[track_caller]
    pub fn denied(&self, reason: &str, part: &str) {
        let denial = self.denial.as_deref().unwrap_or("admitted");
        assert!(denial.starts_with(reason) && denial.contains(part), "expected {reason} with {part:?}, got {denial}");
    }

    #[track_caller]
    pub fn invalid(&self, part: &str) {
        self.denied("InvalidSpec", part);
    }

    #[track_caller]
    pub fn short(&self, part: &str) {
        self.denied("InsufficientResources", part);
    }
}
