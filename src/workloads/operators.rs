//! What the controllers of the catalogue's kinds add to a template, as they do with their default settings.

use serde_json::{Value, json};

use super::planned::PlannedPod;
use crate::{
    json::{Json, JsonBuf, Path, Segment},
    objects::{PodSet, Pool},
};

const RAY_WAIT: &str = "wait-gcs-ready";
const PYTORCH_WAIT: &str = "init-pytorch";

/// `None` if the set has no template.
pub(super) fn pod(pool: &Pool, namespace: &str, set: &PodSet) -> Option<PlannedPod> {
    let kind = pool.kind();
    match (kind.group(), kind.name) {
        ("ray.io", "RayCluster") => ray(pool, namespace, set, "spec".into()),
        ("ray.io", "RayJob") => ray(pool, namespace, set, "spec.rayClusterSpec".into()),
        ("ray.io", "RayService") => ray(pool, namespace, set, "spec.rayClusterConfig".into()),
        ("kubeflow.org", "PyTorchJob") => pytorch(pool, namespace, set),
        ("kubeflow.org", "Notebook") => {
            let mut planned = PlannedPod::of_set(pool, namespace, set)?;
            planned.inherit(pool, "labels");
            Some(planned)
        }
        _ => PlannedPod::of_set(pool, namespace, set),
    }
}

fn ray(pool: &Pool, namespace: &str, set: &PodSet, cluster: Path) -> Option<PlannedPod> {
    let head = cluster.clone().join("headGroupSpec.template");
    let image = first_container(pool.at(&head)).get("image");
    let submitter = || {
        let resources = resources(["500m", "200Mi"], ["1", "1Gi"]);
        json!({"name": "ray-job-submitter", "image": image, "resources": resources})
    };
    if set.template == "spec.submitterPodTemplate".into() {
        let default = || {
            let template = JsonBuf::from(&json!({"spec": {"containers": [submitter()], "restartPolicy": "Never"}}));
            PlannedPod::of_template(pool, namespace, set, template.view()).filter(|_| set.pods > 0 && !image.is_null())
        };
        return PlannedPod::of_set(pool, namespace, set).or_else(default);
    }

    let mut planned = PlannedPod::of_set(pool, namespace, set)?;
    if set.template != head {
        let own = first_container(pool.at(&set.template));
        let resources = resources(["200m", "256Mi"], ["200m", "256Mi"]);
        let context = own.get("securityContext");
        let wait =
            json!({"name": RAY_WAIT, "image": own.get("image"), "securityContext": context, "resources": resources});
        add_optional_init_container(&mut planned, wait, &[RAY_WAIT]);
        return Some(planned);
    }
    if pool.at(&cluster).get("enableInTreeAutoscaling") == true {
        let written_at = cluster.key("autoscalerOptions");
        let resources = resources(["500m", "512Mi"], ["500m", "512Mi"]);
        let mut autoscaler = json!({"name": "autoscaler", "image": image, "resources": resources});
        for field in ["image", "imagePullPolicy", "securityContext", "resources", "env", "envFrom", "volumeMounts"] {
            let given = pool.at(&written_at).get(field);
            if !given.is_null() {
                autoscaler[field] = json!(given);
            }
        }
        add(&mut planned, "spec.containers", autoscaler, written_at);
    }
    if pool.spec_view().get("submissionMode") == "SidecarMode" {
        add(&mut planned, "spec.containers", submitter(), "spec.submissionMode".into());
    }
    Some(planned)
}

/// The others wait for the master, if there is one.
fn pytorch(pool: &Pool, namespace: &str, set: &PodSet) -> Option<PlannedPod> {
    let mut planned = PlannedPod::of_set(pool, namespace, set)?;
    let is_master = |role: &str| role.eq_ignore_ascii_case("master");
    let has_master = pool.spec_view().get("pytorchReplicaSpecs").entries().any(|(role, _)| is_master(role));
    if has_master && matches!(set.template.0.get(2), Some(Segment::Key(role)) if !is_master(role)) {
        let resources = resources(["50m", "10Mi"], ["100m", "20Mi"]);
        let wait = json!({"name": PYTORCH_WAIT, "image": "alpine:3.10", "resources": resources});
        add_optional_init_container(&mut planned, wait, &[PYTORCH_WAIT]);
    }
    Some(planned)
}

fn first_container(template: Json<'_>) -> Json<'_> {
    template.get("spec").get("containers").item(0)
}

/// Each is a CPU and a memory.
fn resources(requests: [&str; 2], limits: [&str; 2]) -> Value {
    let list = |[cpu, memory]: [&str; 2]| json!({"cpu": cpu, "memory": memory});
    json!({"requests": list(requests), "limits": list(limits)})
}

/// The operator's own settings can change it or leave it out. So it is priced, and its faults only warn.
fn add_optional_init_container(planned: &mut PlannedPod, container: Value, name: &'static [&'static str]) {
    let written_at = planned.origin.template.clone().join("spec.initContainers");
    add(planned, "spec.initContainers", container, written_at.key(format!("name={}", name[0])));
    planned.origin.assumed = name;
    planned.origin.is_guess = true;
}

fn add(planned: &mut PlannedPod, list: &'static str, mut container: Value, written_at: Path) {
    container.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    let list = Path::from(list);
    let index = planned.pod.at(&list).items().len();
    if planned.pod.push(list.clone(), container) {
        planned.origin.sources.add(list.index(index), written_at);
    }
}
