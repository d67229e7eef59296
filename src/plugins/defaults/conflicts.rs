//! The defaults that a given pod must go without, because the API server or the kubelet would
//! refuse the result, or because they would override what the pod says elsewhere.

use serde_json::Value;

use crate::{
    api::{Container, ContainerKind, Pod},
    json::{entries, items},
    resources::{Quantity, can_overcommit},
};

/// Set on a container, these override the pod's setting of the same name.
const INHERITED: [&str; 7] = [
    "runAsUser",
    "runAsGroup",
    "runAsNonRoot",
    "seccompProfile",
    "appArmorProfile",
    "seLinuxOptions",
    "windowsOptions",
];

pub(super) fn in_container(pod: &Pod, container: Container<'_>, keys: &[&str], value: &Value) -> bool {
    let json = container.json();
    let (own, shared) = (&json["securityContext"], &pod.spec()["securityContext"]);
    let is_ephemeral = container.kind() == ContainerKind::Ephemeral;
    match *keys {
        ["resources" | "resizePolicy", ..] if is_ephemeral => true,
        ["resources", list @ ("requests" | "limits"), name] => {
            sets_resource(&pod.spec()["resources"], name) || breaks_bounds(&json["resources"], list, name, value)
        }
        ["livenessProbe" | "readinessProbe" | "startupProbe" | "lifecycle" | "resizePolicy", ..] => {
            is_ephemeral || (container.kind() == ContainerKind::Init && json["restartPolicy"] != "Always")
        }
        ["securityContext", field, ..]
            if suits_another_os(pod, field) || (INHERITED.contains(&field) && !shared[field].is_null()) =>
        {
            true
        }
        ["securityContext", "allowPrivilegeEscalation"] => {
            value == false && (own["privileged"] == true || has_sys_admin(&own["capabilities"]["add"]))
        }
        ["securityContext", "privileged"] => value == true && own["allowPrivilegeEscalation"] == false,
        ["securityContext", "capabilities", "add"] => has_sys_admin(value) && own["allowPrivilegeEscalation"] == false,
        ["securityContext", "runAsNonRoot"] => value == true && effective(pod, container, "runAsUser") == 0,
        ["securityContext", "runAsUser"] => value == 0 && effective(pod, container, "runAsNonRoot") == true,
        ["securityContext", "procMount"] => value == "Unmasked" && pod.spec()["hostUsers"] != false,
        ["securityContext", "seccompProfile"] => has_annotation(pod, "seccomp.security.alpha.kubernetes.io/"),
        ["securityContext", "appArmorProfile"] => has_annotation(pod, "apparmor.security.beta.kubernetes.io/"),
        _ => false,
    }
}

pub(super) fn in_pod(pod: &Pod, keys: &[&str], value: &Value) -> bool {
    let spec = pod.spec();
    let ["spec", keys @ ..] = keys else { return false };
    let inheriting =
        |field| pod.containers().filter(move |container| container.json()["securityContext"][field].is_null());
    match *keys {
        ["securityContext", field, ..] if suits_another_os(pod, field) => true,
        [field @ ("hostUsers" | "hostPID" | "hostIPC" | "shareProcessNamespace" | "resources"), ..]
            if suits_another_os(pod, field) =>
        {
            true
        }
        ["securityContext", "runAsNonRoot"] => {
            value == true && inheriting("runAsNonRoot").any(|container| effective(pod, container, "runAsUser") == 0)
        }
        ["securityContext", "runAsUser"] => {
            value == 0 && inheriting("runAsUser").any(|container| effective(pod, container, "runAsNonRoot") == true)
        }
        ["securityContext", "seccompProfile"] => has_annotation(pod, "seccomp.security.alpha.kubernetes.io/pod"),
        ["securityContext", "appArmorProfile"] => has_annotation(pod, "apparmor.security.beta.kubernetes.io/"),
        ["securityContext", "sysctls"] => spec["hostNetwork"] == true || spec["hostIPC"] == true,
        ["hostUsers"] => {
            value == false && ["hostNetwork", "hostPID", "hostIPC"].iter().any(|field| spec[field] == true)
        }
        ["hostNetwork" | "hostIPC"] => value == true && spec["hostUsers"] == false,
        ["hostPID"] => value == true && (spec["hostUsers"] == false || spec["shareProcessNamespace"] == true),
        ["shareProcessNamespace"] => value == true && spec["hostPID"] == true,
        ["resources", list, name] => {
            pod.containers().any(|container| sets_resource(&container.json()["resources"], name))
                || breaks_bounds(&spec["resources"], list, name, value)
        }
        _ => false,
    }
}

/// A resource in `resources` that must have equal request and limit, and does not.
pub(super) fn unpaired_resource(resources: &Value) -> Option<&str> {
    let is_unpaired = |name: &str, request| {
        !can_overcommit(name) && Quantity::from_json(request) != Quantity::from_json(&resources["limits"][name])
    };
    entries(&resources["requests"]).find(|(name, request)| is_unpaired(name, request)).map(|(name, _)| name.as_str())
}

fn breaks_bounds(resources: &Value, list: &str, name: &str, value: &Value) -> bool {
    let (request, limit) =
        if list == "requests" { (value, &resources["limits"][name]) } else { (&resources["requests"][name], value) };
    match (Quantity::from_json(request), Quantity::from_json(limit)) {
        (Ok(request), Ok(limit)) => request > limit || (request != limit && !can_overcommit(name)),
        _ => false,
    }
}

fn sets_resource(resources: &Value, name: &str) -> bool {
    !resources["requests"][name].is_null() || !resources["limits"][name].is_null()
}

fn effective<'a>(pod: &'a Pod, container: Container<'a>, field: &str) -> &'a Value {
    Some(&container.json()["securityContext"][field])
        .filter(|own| !own.is_null())
        .unwrap_or(&pod.spec()["securityContext"][field])
}

fn suits_another_os(pod: &Pod, field: &str) -> bool {
    match pod.spec()["os"]["name"].as_str() {
        Some("windows") => field != "windowsOptions" && field != "runAsNonRoot",
        Some(_) => field == "windowsOptions",
        None => false,
    }
}

fn has_sys_admin(capabilities: &Value) -> bool {
    items(capabilities).iter().any(|capability| capability == "CAP_SYS_ADMIN" || capability == "SYS_ADMIN")
}

/// A profile's old annotation must agree with its field.
fn has_annotation(pod: &Pod, part: &str) -> bool {
    entries(&pod.json()["metadata"]["annotations"]).any(|(key, _)| key.contains(part))
}
