//! What the API server does to a pod around the mutating webhooks, as far as it changes the price.

use serde_json::json;

use crate::{
    framework::{Error, Handle},
    json::{Json, JsonBuf, Path},
    objects::{ContainerKind, Kind, Pod},
    resources::PodResources,
};

/// Where a LimitRange gives each list its defaults from. After the first, they are what the API server
/// fills in when it stores a LimitRange.
const LIMIT_RANGE_DEFAULTS: [(&str, &[&str]); 2] =
    [("limits", &["default", "max"]), ("requests", &["defaultRequest", "default", "max", "min"])];

/// Requests from limits, and then the namespace's LimitRanges.
pub(super) fn before_webhooks(handle: &Handle, namespace: &str, pod: &mut Pod) {
    let containers = pod.containers().filter(|container| container.kind() != ContainerKind::Ephemeral);
    let paths: Vec<_> = containers.map(|container| container.path().key("resources")).collect();
    for path in &paths {
        let limits = pod.at(path).get("limits").to_buf();
        fill_all(pod, &path.clone().key("requests"), limits.view());
    }
    default_pod_level_requests(pod);

    let ranges = handle.cache().list(Kind::LIMIT_RANGE, Some(namespace));
    for range in ranges.iter().filter_map(|range| range.object().ok()) {
        let items = range.view().get("spec").get("limits").items().rev();
        for item in items.filter(|item| item.get("type") == "Container") {
            for (list, sources) in LIMIT_RANGE_DEFAULTS {
                for source in sources {
                    for path in &paths {
                        fill_all(pod, &path.clone().key(list), item.get(source));
                    }
                }
            }
        }
    }
}

/// The same defaults again, and then the RuntimeClass.
pub(super) async fn after_webhooks(handle: &Handle, namespace: &str, pod: &mut Pod) -> Result<(), Error> {
    before_webhooks(handle, namespace, pod);
    if let Some(name) = pod.runtime_class()
        && let Some(class) = handle.get(Kind::RUNTIME_CLASS, "", name).await?
    {
        let scheduling = class.view().get("scheduling");
        pod.set("spec.overhead", class.view().get("overhead").get("podFixed"));
        fill_all(pod, &"spec.nodeSelector".into(), scheduling.get("nodeSelector"));
        for toleration in scheduling.get("tolerations").items() {
            pod.push("spec.tolerations", toleration);
        }
    }
    Ok(())
}

/// With pod-level limits, a missing pod-level request is the containers' total, or else the limit.
fn default_pod_level_requests(pod: &mut Pod) {
    let limits = pod.spec_view().get("resources").get("limits").to_buf();
    if limits.view().is_empty() {
        return;
    }
    let containers =
        JsonBuf::object(["containers", "initContainers"].map(|list| (list, pod.spec_view().get(list).to_buf())));
    let total = PodResources::of(containers.view()).cost();
    for name in ["cpu", "memory"] {
        pod.fill(Path::from("spec.resources.requests").key(name), json!(total.requests.get(name)));
    }
    fill_all(pod, &"spec.resources.requests".into(), limits.view());
}

fn fill_all(pod: &mut Pod, map: &Path, values: Json<'_>) {
    for (key, value) in values.entries() {
        if pod.at(map).get(key).is_null() {
            pod.set_json(map.clone().key(key.to_owned()), value.to_buf());
        }
    }
}
