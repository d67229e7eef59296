//! The objects that controllers would create on the way from a workload to its pod, and who would send each.

use serde_json::{Value, json};

use crate::{
    engine::Made,
    json::{items, text},
    objects::{Intermediate, Kind, Pool},
    replay,
    review::User,
};

const VOLUME_CLAIM: Kind = Kind::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");

/// The accounts in kube-system that create what these kinds own.
const CONTROLLERS: [(&str, &str, &str); 7] = [
    ("apps/v1", "Deployment", "deployment-controller"),
    ("apps/v1", "ReplicaSet", "replicaset-controller"),
    ("apps/v1", "StatefulSet", "statefulset-controller"),
    ("apps/v1", "DaemonSet", "daemon-set-controller"),
    ("batch/v1", "Job", "job-controller"),
    ("batch/v1", "CronJob", "cronjob-controller"),
    ("v1", "ReplicationController", "replication-controller"),
];

pub(super) struct Created {
    pub kind: Kind,
    pub object: Value,
    /// `None` unless the controller is one of Kubernetes' own.
    pub user: Option<User>,
}

pub(super) fn all(workload: &Pool, made: &Made) -> Vec<Created> {
    let owned =
        |kind, object: Value| Created { kind, user: controller_of(&object["metadata"]["ownerReferences"][0]), object };
    let intermediate = made.intermediate.iter().map(|own| owned(own.kind, with_metadata(own, workload)));
    let claims = items(&workload.spec()["volumeClaimTemplates"]).iter().map(|template| Created {
        kind: VOLUME_CLAIM,
        object: volume_claim(template, workload),
        user: controller_of(&workload.owner_reference()),
    });
    intermediate.chain(claims).chain([owned(Kind::POD, made.pod.json().clone())]).collect()
}

fn volume_claim(template: &Value, workload: &Pool) -> Value {
    let name = format!("{}-{}-0", text(&template["metadata"]["name"]), workload.own_name());
    let mut metadata = json!({"name": name, "namespace": workload.namespace()});
    if let labels @ Value::Object(_) = &workload.spec()["selector"]["matchLabels"] {
        metadata["labels"] = labels.clone();
    }
    let mut claim = template.clone();
    let own = json!({"apiVersion": VOLUME_CLAIM.api_version, "kind": VOLUME_CLAIM.name, "metadata": metadata});
    json_patch::merge(&mut claim, &own);
    claim
}

fn with_metadata(intermediate: &Intermediate, workload: &Pool) -> Value {
    let mut object = intermediate.object.json().clone();
    let metadata = json!({
        "generateName": format!("{}-", workload.own_name()),
        "namespace": workload.namespace(),
        "ownerReferences": [intermediate.owner],
    });
    json_patch::merge(&mut object["metadata"], &metadata);
    object
}

fn controller_of(owner: &Value) -> Option<User> {
    let (.., account) = CONTROLLERS.iter().find(|known| owner["apiVersion"] == known.0 && owner["kind"] == known.1)?;
    Some(replay::requester(Some(&format!("system:serviceaccount:kube-system:{account}")), &[]))
}
