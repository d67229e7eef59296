//! The egress gateway: two containers and a volume that the operator adds to each pod.
//!
//! Their image is a flag of the operator, which we cannot see. Where a field is not known, it has the value that
//! no policy objects to.

use serde_json::{Value, json};

use crate::{
    json::{JsonBuf, Path},
    objects::{Elsewhere, Pool, limits},
    workloads::{additions::append, planned::PlannedPod},
};

const INIT: &str = "egress-init";
const PROXY: &str = "egress-proxy";
const VOLUME: &str = "egress-policy";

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
    let proxy = json!({"runAsUser": 1337, "runAsNonRoot": true, "capabilities": {"drop": ["ALL"]}});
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
