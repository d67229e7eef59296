//! The defaults that a given pod must go without, because the API server or the kubelet would
//! refuse the result, or because they would override what the pod says elsewhere.

use super::annotations;
use crate::{
    json::Json,
    objects::{Container, ContainerKind, Pod},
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

/// Whether a container of its kind may not have the field at all.
pub(super) fn has_no_such_field(container: Container<'_>, keys: &[&str]) -> bool {
    let is_ephemeral = container.kind() == ContainerKind::Ephemeral;
    match *keys {
        ["resources", ..] => is_ephemeral,
        ["livenessProbe" | "readinessProbe" | "startupProbe" | "lifecycle" | "resizePolicy", ..] => {
            is_ephemeral
                || (container.kind() == ContainerKind::Init && container.view().get("restartPolicy") != "Always")
        }
        _ => false,
    }
}

pub(super) fn in_container(pod: &Pod, container: Container<'_>, keys: &[&str], value: Json<'_>) -> bool {
    let json = container.view();
    let own = json.get("securityContext");
    let shared = pod.spec_view().get("securityContext");
    match *keys {
        _ if has_no_such_field(container, keys) => true,
        ["resources", list @ ("requests" | "limits"), name] => {
            sets_resource(pod.spec_view().get("resources"), name)
                || breaks_bounds(json.get("resources"), list, name, value)
        }
        ["securityContext", field, ..]
            if suits_another_os(pod, field) || (INHERITED.contains(&field) && !shared.get(field).is_null()) =>
        {
            true
        }
        ["securityContext", "allowPrivilegeEscalation"] => {
            value == false && (own.get("privileged") == true || has_sys_admin(own.get("capabilities").get("add")))
        }
        ["securityContext", "privileged"] => value == true && own.get("allowPrivilegeEscalation") == false,
        ["securityContext", "capabilities", "add"] => {
            has_sys_admin(value) && own.get("allowPrivilegeEscalation") == false
        }
        ["securityContext", "runAsNonRoot"] => value == true && effective(pod, container, "runAsUser") == 0,
        ["securityContext", "runAsUser"] => value == 0 && effective(pod, container, "runAsNonRoot") == true,
        ["securityContext", "procMount"] => value == "Unmasked" && pod.spec_view().get("hostUsers") != false,
        ["securityContext", "appArmorProfile"] => annotations::sets_app_armor(pod, container),
        _ => false,
    }
}

pub(super) fn in_pod(pod: &Pod, keys: &[&str], value: Json<'_>) -> bool {
    let spec = pod.spec_view();
    let ["spec", keys @ ..] = keys else { return false };
    let inheriting =
        |field| pod.containers().filter(move |container| container.view().get("securityContext").get(field).is_null());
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
        ["securityContext", "sysctls"] => spec.get("hostNetwork") == true || spec.get("hostIPC") == true,
        ["hostUsers"] => {
            value == false && ["hostNetwork", "hostPID", "hostIPC"].iter().any(|field| spec.get(field) == true)
        }
        ["hostNetwork" | "hostIPC"] => value == true && spec.get("hostUsers") == false,
        ["hostPID"] => value == true && (spec.get("hostUsers") == false || spec.get("shareProcessNamespace") == true),
        ["shareProcessNamespace"] => value == true && spec.get("hostPID") == true,
        ["resources", list, name] => {
            pod.containers().any(|container| sets_resource(container.view().get("resources"), name))
                || breaks_bounds(spec.get("resources"), list, name, value)
        }
        _ => false,
    }
}

/// A resource in `resources` that must have equal request and limit, and does not.
pub(super) fn unpaired_resource(resources: Json<'_>) -> Option<&str> {
    let is_unpaired = |name: &str, request| {
        !can_overcommit(name) && Quantity::from_json(request) != Quantity::from_json(resources.get("limits").get(name))
    };
    resources.get("requests").entries().find(|(name, request)| is_unpaired(name, *request)).map(|(name, _)| name)
}

fn breaks_bounds(resources: Json<'_>, list: &str, name: &str, value: Json<'_>) -> bool {
    let (request, limit) = if list == "requests" {
        (value, resources.get("limits").get(name))
    } else {
        (resources.get("requests").get(name), value)
    };
    match (Quantity::from_json(request), Quantity::from_json(limit)) {
        (Ok(request), Ok(limit)) => request > limit || (request != limit && !can_overcommit(name)),
        _ => false,
    }
}

fn sets_resource(resources: Json<'_>, name: &str) -> bool {
    !resources.get("requests").get(name).is_null() || !resources.get("limits").get(name).is_null()
}

fn effective<'a>(pod: &'a Pod, container: Container<'a>, field: &str) -> Json<'a> {
    Some(container.view().get("securityContext").get(field))
        .filter(|own| !own.is_null())
        .unwrap_or(pod.spec_view().get("securityContext").get(field))
}

fn suits_another_os(pod: &Pod, field: &str) -> bool {
    match pod.spec_view().get("os").get("name").as_str() {
        Some("windows") => field != "windowsOptions" && field != "runAsNonRoot",
        Some(_) => field == "windowsOptions",
        None => false,
    }
}

fn has_sys_admin(capabilities: Json<'_>) -> bool {
    capabilities.items().any(|capability| capability == "CAP_SYS_ADMIN" || capability == "SYS_ADMIN")
}
