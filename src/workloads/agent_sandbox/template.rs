//! From a SandboxTemplate to a Sandbox, and from a Sandbox to its pod.

use serde_json::{Value, json};

use super::kinds::{SANDBOXES, TEMPLATES, own_version_first};
use crate::{
    json::{Json, JsonBuf, Object, Path},
    objects::{Elsewhere, Intermediate, Kind, Pool, SURCHARGE_ANNOTATION, Sources, name_hash},
    workloads::{
        planned::PlannedPod,
        reader::{Unresolved, title},
    },
};

pub(super) const POD_TEMPLATE: &str = "spec.podTemplate";
pub(super) const REFERENCE: &str = "spec.sandboxTemplateRef.name";

/// Every pod has this one.
pub(super) const NAME_LABEL: &str = "agents.x-k8s.io/sandbox-name-hash";
pub(super) const TEMPLATE_LABEL: &str = "agents.x-k8s.io/sandbox-template-ref-hash";
pub(super) const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub(super) const VOLUMES: &str = "spec.volumeClaimTemplates";
/// The controller drops a template's labels and annotations under these.
const RESERVED: [&str; 2] = ["agents.x-k8s.io/", "extensions.agents.x-k8s.io/"];

/// The template that a pool or a claim names.
pub(super) fn references(object: Json<'_>) -> Vec<(Kind, &str)> {
    object.at(&REFERENCE.into()).as_str().map(|name| (TEMPLATES[0], name)).into_iter().collect()
}

/// The Sandbox that has the template of `pool`.
pub(super) fn sandbox(pool: &Pool, labels: Value) -> Intermediate {
    let spec = json!({
        "podTemplate": pool.template_view(),
        "volumeClaimTemplates": pool.at(&VOLUMES.into()),
        "service": pool.spec_view().get("service"),
    });
    let kind = own_version_first(SANDBOXES, pool)[0];
    Intermediate::new(kind, pool.owner_reference(), POD_TEMPLATE, json!({"labels": labels}), spec)
}

/// The pod of a Sandbox that has the template of `pool`.
pub(super) fn sandbox_pod(pool: &Pool, namespace: &str) -> Option<PlannedPod> {
    let mut planned = PlannedPod::of(pool, namespace)?;
    if !SANDBOXES.contains(&pool.kind()) {
        planned.owned_by(SANDBOXES[0], pool.own_name());
    }
    let is_reserved = |key: &str| RESERVED.iter().any(|prefix| key.starts_with(prefix));
    for map in ["labels", "annotations"] {
        let given = pool.template_view().get("metadata").get(map).entries();
        if given.clone().any(|(key, _)| is_reserved(key)) {
            let kept = given.filter(|(key, _)| !is_reserved(key)).map(|(key, value)| (key, value.to_buf()));
            planned.pod.set_json(Path::from("metadata").key(map), JsonBuf::object(kept));
        }
    }
    planned.label(NAME_LABEL, &name_hash(pool.own_name()));
    planned.add_claim_volumes(pool);
    Some(planned)
}

/// What a Sandbox gets only if it is made from a template. `pod_spec` is a path in `object`.
pub(super) fn add_defaults(object: &mut Object, pod_spec: &Path, template_spec: Json<'_>) {
    let field = |name| pod_spec.clone().key(name);
    object.fill(field("automountServiceAccountToken"), false);
    if has_default_network_policy(template_spec) && object.at(&field("dnsPolicy")).text().is_empty() {
        object.set(field("dnsPolicy"), "None");
        object.set(field("dnsConfig"), json!({"nameservers": ["8.8.8.8", "1.1.1.1"]}));
    }
}

pub(super) fn has_default_network_policy(template_spec: Json<'_>) -> bool {
    template_spec.get("networkPolicy").is_null() && template_spec.get("networkPolicyManagement") != "Unmanaged"
}

/// `pool`, with the pod template and the claim templates that its Sandboxes get from `template`, to which its `field` leads.
pub(super) fn adopt(pool: &Pool, template: &Object, field: Path) -> Result<(Object, Sources), Unresolved> {
    let spec = template.view().get("spec");
    let title = title(TEMPLATES[0], template.meta("name"));
    if spec.get("podTemplate").is_null() {
        return Err(Unresolved::Empty { field, title });
    }
    let mut object = Object::of(pool.view().to_buf());
    object.set_json(POD_TEMPLATE.into(), spec.get("podTemplate").to_buf());
    let surcharge = Path::from("metadata.annotations").key(SURCHARGE_ANNOTATION);
    object.set_json(surcharge.clone(), template.at(&surcharge).to_buf());
    object.set_json("spec.service".into(), spec.get("service").to_buf());
    object.set_json(VOLUMES.into(), spec.get("volumeClaimTemplates").to_buf());
    add_defaults(&mut object, &Path::from(POD_TEMPLATE).key("spec"), spec);

    let elsewhere = Elsewhere { field, title };
    let mut sources = Sources::default();
    for path in [POD_TEMPLATE, VOLUMES] {
        sources.add_in(Some(&elsewhere), path, path);
    }
    Ok((object, sources))
}
