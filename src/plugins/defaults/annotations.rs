//! The annotations that set a seccomp or AppArmor profile before there were fields for them.
//!
//! The API server refuses a pod whose annotation and field disagree. The seccomp ones have done nothing
//! since Kubernetes 1.27, so they give way to a default. An AppArmor one still sets its container's profile,
//! unless it is empty.

use crate::{
    json::Json,
    objects::{Container, Pod},
};

const POD_SECCOMP: &str = "seccomp.security.alpha.kubernetes.io/pod";
const CONTAINER_SECCOMP: &str = "container.seccomp.security.alpha.kubernetes.io/";
const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";

pub(super) fn sets_app_armor(pod: &Pod, container: Container<'_>) -> bool {
    pod.annotation(&format!("{APP_ARMOR}{}", container.name())).is_some_and(|profile| !profile.is_empty())
}

/// The annotations that have no effect, and would disagree with `value` in the field at `keys` of
/// `container`, or with none, of the pod.
pub(super) fn in_the_way(pod: &Pod, container: Option<Container<'_>>, keys: &[&str], value: Json<'_>) -> Vec<String> {
    let key = |prefix, container: Container<'_>| format!("{prefix}{}", container.name());
    let candidates = match (keys, container) {
        ([.., "securityContext", "seccompProfile"], None) => vec![POD_SECCOMP.to_owned()],
        ([.., "securityContext", "seccompProfile"], Some(container)) => vec![key(CONTAINER_SECCOMP, container)],
        ([.., "securityContext", "appArmorProfile"], Some(container)) => vec![key(APP_ARMOR, container)],
        ([.., "securityContext", "appArmorProfile"], None) => {
            let inheriting = pod.containers().filter(|&container| !sets_app_armor(pod, container));
            inheriting.map(|container| key(APP_ARMOR, container)).collect()
        }
        _ => Vec::new(),
    };
    let agrees = |profile| profile == "runtime/default" && value.get("type") == "RuntimeDefault";
    candidates.into_iter().filter(|key| pod.annotation(key).is_some_and(|profile| !agrees(profile))).collect()
}
