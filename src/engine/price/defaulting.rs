//! What the API server does to a pod around the mutating webhooks, as far as a price or a default depends on it.

use serde::Deserialize;
use serde_json::json;

use crate::{
    framework::{Error, Handle},
    json::{Json, JsonBuf, Path},
    objects::{ContainerKind, Kind, Pod, api_defaults},
    resources::PodResources,
};

/// Where a LimitRange gives each list its defaults from. After the first, they are what the API server
/// fills in when it stores a LimitRange.
const LIMIT_RANGE_DEFAULTS: [(&str, &[&str]); 2] =
    [("limits", &["default", "max"]), ("requests", &["defaultRequest", "default", "max", "min"])];

/// The fields that always have a value, requests from limits, and then the namespace's LimitRanges.
pub(crate) fn before_webhooks(handle: &Handle, namespace: &str, pod: &mut Pod) {
    api_defaults::fill(pod);
    default_priority_class(handle, pod);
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
pub(crate) async fn after_webhooks(handle: &Handle, namespace: &str, pod: &mut Pod) -> Result<(), Error> {
    before_webhooks(handle, namespace, pod);
    if let Some(name) = pod.runtime_class()
        && let Some(class) = handle.get(Kind::RUNTIME_CLASS, "", name).await?
    {
        let scheduling = class.view().get("scheduling");
        // The API server refuses a pod that gives another one.
        if pod.spec_view().get("overhead").is_empty() {
            pod.set("spec.overhead", class.view().get("overhead").get("podFixed"));
        }
        fill_all(pod, &"spec.nodeSelector".into(), scheduling.get("nodeSelector"));
        for toleration in scheduling.get("tolerations").items() {
            pod.push("spec.tolerations", toleration);
        }
    }
    Ok(())
}

/// Of several default classes, the lowest wins.
fn default_priority_class(handle: &Handle, pod: &mut Pod) {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Class {
        global_default: bool,
        value: i64,
    }
    if !pod.spec_view().get("priorityClassName").text().is_empty() {
        return;
    }
    let classes = handle.cache().list(Kind::PRIORITY_CLASS, None);
    let defaults = classes.iter().filter_map(|stored| {
        let class = stored.decode::<Class>().ok().filter(|class| class.global_default)?;
        Some((class.value, stored.name()))
    });
    if let Some((_, name)) = defaults.min() {
        pod.set("spec.priorityClassName", name);
    }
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
