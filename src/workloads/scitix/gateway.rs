//! The egress gateway: two containers and a volume that the operator adds to each pod.
//!
//! Their image is a flag of the operator, which we cannot see. Where a field is not known, it has the value that
//! no policy objects to.

use serde_json::{Value, json};

use crate::{
    framework::Violation,
    json::{Json, JsonBuf, Path},
    objects::{Elsewhere, Pool, limits},
    workloads::{additions::append, planned::PlannedPod},
};

const INIT: &str = "egress-init";
const PROXY: &str = "egress-proxy";
const VOLUME: &str = "egress-policy";
const PROXY_UID: u64 = 1337;

/// The field that turns the gateway on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Switch {
    Gateway,
    /// Only an older operator acts on this one.
    NetworkPolicy,
}

pub(super) fn switch(pool: &Pool) -> Option<Switch> {
    let spec = pool.spec_view();
    if spec.get("gateway").get("enabled") == true {
        Some(Switch::Gateway)
    } else if spec.get("gateway").is_null() && spec.get("networkPolicy").is_object() {
        Some(Switch::NetworkPolicy)
    } else {
        None
    }
}

pub(super) fn add(planned: &mut PlannedPod, pool: &Pool, idle_image: Option<&str>) {
    let Some(switch) = switch(pool) else { return };
    let field = Path::from(if switch == Switch::Gateway { "spec.gateway" } else { "spec.networkPolicy" });
    let spec = pool.template_view().get("spec");
    let image = idle_image.unwrap_or(spec.get("containers").item(0).get("image").text());
    let init = json!({"runAsUser": 0, "runAsNonRoot": false, "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]}});
    let proxy = json!({"runAsUser": PROXY_UID, "runAsNonRoot": true, "capabilities": {"drop": ["ALL"]}});
    let mut proxy = container(PROXY, image, proxy);
    proxy["restartPolicy"] = "Always".into();

    let additions = [
        ("spec.initContainers", "container", INIT, container(INIT, image, init)),
        ("spec.initContainers", "container", PROXY, proxy),
        ("spec.volumes", "volume", VOLUME, json!({"name": VOLUME, "emptyDir": {"medium": "Memory"}})),
    ];
    // The template's own namesake would pass for the operator's, and share in its benefit of the doubt.
    let has_namesake = planned.pod.containers().any(|own| [INIT, PROXY].contains(&own.name()));
    for (list, what, name, item) in additions {
        let path = append(&mut planned.pod, &list.into(), &item);
        let elsewhere = Elsewhere { field: field.clone(), title: format!("the {what} {name} that the operator adds") };
        planned.origin.sources.add_in(Some(&elsewhere), path, Path::default());
    }
    if !has_namesake {
        planned.origin.assumed = &[INIT, PROXY];
        planned.origin.is_guess = switch == Switch::NetworkPolicy;
    }
    if switch == Switch::Gateway {
        strip_net_admin(planned, pool);
    }
}

/// What would let the sandbox past the proxy, or at its secrets. The operator makes no pod of such a template.
pub(super) fn faults(pool: &Pool) -> Vec<Violation> {
    let spec = pool.template_view().get("spec");
    let at = pool.layout().template.clone().key("spec");
    let containers = |list: &'static str| {
        let list_at = at.clone().key(list);
        spec.get(list).items().enumerate().map(move |(index, own)| (own, list_at.clone().index(index)))
    };
    let all = || containers("initContainers").chain(containers("containers"));
    // The operator leaves a pod alone that has a proxy already.
    if switch(pool) != Some(Switch::Gateway) || all().any(|(own, _)| own.get("name") == PROXY) {
        return Vec::new();
    }
    let mut faults = Vec::new();
    let has_proxy_uid = |owner: Json<'_>| owner.get("securityContext").get("runAsUser").as_u64() == Some(PROXY_UID);
    for (_, path) in
        [(spec, at.clone())].into_iter().chain(containers("containers")).filter(|(own, _)| has_proxy_uid(*own))
    {
        let message = format!("must not be {PROXY_UID}, which the operator keeps for the gateway's proxy");
        faults.push(Violation::new("gateway", path.join("securityContext.runAsUser"), message));
    }
    for (own, path) in all() {
        for (index, _) in own.get("volumeMounts").items().enumerate().filter(|(_, mount)| mount.get("name") == VOLUME) {
            let message = format!("must not be {VOLUME:?}, which holds the gateway's credentials");
            faults.push(Violation::new("gateway", path.clone().key("volumeMounts").index(index).key("name"), message));
        }
    }
    faults
}

fn container(name: &str, image: &str, mut security: Value) -> Value {
    security["allowPrivilegeEscalation"] = false.into();
    let resources = json!({"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}});
    json!({"name": name, "image": image, "resources": resources, "securityContext": security})
}

/// With it, an app container could undo the redirection.
fn strip_net_admin(planned: &mut PlannedPod, pool: &Pool) {
    let containers = pool.template_view().get("spec").get("containers").items().take(limits::MAX_CONTAINERS);
    for (index, container) in containers.enumerate() {
        let added = container.get("securityContext").get("capabilities").get("add");
        let kept: Vec<_> = added.items().enumerate().filter(|(_, capability)| *capability != "NET_ADMIN").collect();
        if kept.len() == added.len() {
            continue;
        }
        let list = Path::from("spec.containers").index(index).join("securityContext.capabilities.add");
        for (position, (written, _)) in kept.iter().enumerate() {
            let written_at = pool.layout().template.clone().join(list.clone()).index(*written);
            planned.origin.sources.add(list.clone().index(position), written_at);
        }
        planned.pod.set_json(list, JsonBuf::list(kept.iter().map(|(_, capability)| capability.to_buf())));
    }
}
