//! The commonest reasons for which the API server finds a pod invalid.
//!
//! These are checked on the pod that a workload would make, since a controller or a plugin may add a volume to it.

use std::collections::HashSet;

use crate::{
    framework::Violation,
    json::{Json, Path, quote},
    objects::{Container, ContainerKind, Pod},
    resources::{PodResources, ResourceList},
};

const CHECK: &str = "template";
const FOR_LONG_RUNNERS: [&str; 4] = ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle"];

/// `class` is the pod's RuntimeClass, if it has one that is known.
pub(super) fn check(pod: &Pod, class: Option<Json<'_>>) -> Vec<Violation> {
    let mut violations = Vec::new();
    let volumes = pod.spec_view().get("volumes").items().map(|volume| volume.get("name").text()).collect();
    for container in pod.containers() {
        check_mounts(container, &volumes, &mut violations);
        check_ports(container, &mut violations);
        let image = container.image();
        if image != image.trim() && !image.trim().is_empty() {
            let message = "must not begin or end with a space";
            violations.push(Violation::new(CHECK, container.path().key("image"), message));
        }
        if container.kind() == ContainerKind::Init && container.view().get("restartPolicy") != "Always" {
            for field in FOR_LONG_RUNNERS.into_iter().filter(|field| !container.view().get(field).is_null()) {
                let message = "must not be set in an init container, unless its restartPolicy is Always";
                violations.push(Violation::new(CHECK, container.path().key(field), message));
            }
        }
    }
    check_pod_level_requests(pod, &mut violations);
    if pod.runtime_class().is_none() || class.is_some() {
        check_runtime_class(pod, class.unwrap_or(Json::NULL), &mut violations);
    }
    violations
}

fn check_mounts(container: Container<'_>, volumes: &HashSet<&str>, violations: &mut Vec<Violation>) {
    let mut paths = HashSet::new();
    for (list, place) in [("volumeMounts", "mountPath"), ("volumeDevices", "devicePath")] {
        for (index, mount) in container.view().get(list).items().enumerate() {
            let mut report = |field: &'static str, message: String| {
                violations.push(Violation::new(CHECK, container.path().key(list).index(index).key(field), message));
            };
            if !volumes.contains(mount.get("name").text()) {
                report("name", format!("{} is not one of the pod's volumes", quote(mount.get("name"))));
            }
            match mount.get(place).text() {
                "" => report(place, "is required".into()),
                path if !paths.insert(path) => report(place, format!("{} is used twice", quote(mount.get(place)))),
                _ => {}
            }
        }
    }
}

fn check_ports(container: Container<'_>, violations: &mut Vec<Violation>) {
    for (index, port) in container.view().get("ports").items().enumerate() {
        let at = |field: &'static str| container.path().key("ports").index(index).key(field);
        let protocol = port.get("protocol");
        if !matches!(protocol.text(), "" | "TCP" | "UDP" | "SCTP") {
            let message = format!("must be TCP, UDP or SCTP, not {}", quote(protocol));
            violations.push(Violation::new(CHECK, at("protocol"), message));
        }
        let number = port.get("containerPort");
        if number.is_null() || number.as_i64().is_some_and(|number| !(1..=65535).contains(&number)) {
            violations.push(Violation::new(CHECK, at("containerPort"), "must be from 1 to 65535"));
        }
    }
}

fn check_pod_level_requests(pod: &Pod, violations: &mut Vec<Violation>) {
    let requests = ResourceList::of(pod.spec_view().get("resources").get("requests")).ceil_milli();
    if requests.is_empty() {
        return;
    }
    let total = PodResources::of(pod.spec_view()).of_containers().requests;
    for (name, request) in requests.iter().filter(|(name, request)| *request < total.amount(name)) {
        let message = format!("must be at least the containers' total of {}, not {request}", total.amount(name));
        violations.push(Violation::new(
            "resources",
            Path::from("spec.resources.requests").key(name.to_owned()),
            message,
        ));
    }
}

fn check_runtime_class(pod: &Pod, class: Json<'_>, violations: &mut Vec<Violation>) {
    let spec = pod.spec_view();
    let overhead = ResourceList::of(spec.get("overhead")).ceil_milli();
    if !overhead.is_empty() && overhead != ResourceList::of(class.get("overhead").get("podFixed")).ceil_milli() {
        violations.push(Violation::new(CHECK, "spec.overhead", "must be left out: only a RuntimeClass sets it"));
    }
    for (key, required) in class.get("scheduling").get("nodeSelector").entries() {
        if spec.get("nodeSelector").get(key) != required {
            let message = format!("must be {}, as the RuntimeClass has it, or be left out", quote(required));
            violations.push(Violation::new(CHECK, Path::from("spec.nodeSelector").key(key.to_owned()), message));
        }
    }
}
