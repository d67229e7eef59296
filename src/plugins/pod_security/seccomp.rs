//! `securityContext.seccompProfile.type` of the pod and of a container.
//!
//! Baseline: absent, RuntimeDefault or Localhost. Restricted: every container has one, of its own
//! or from the pod. Before 1.19, annotations took the place of these fields.

use super::pod_view::{Findings, PodView};
use crate::json::Path;

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    if subject.minor < 19 {
        return check_annotations(subject, findings);
    }
    let needs_own = subject.is_restricted_linux(19) && subject.shared.json.get("seccompProfile").is_null();
    for security in subject.of_pod_and_containers() {
        let profile = security.json.get("seccompProfile");
        if profile.is_null() {
            if needs_own && security.owner.is_some() {
                findings.add(
                    security.path("seccompProfile.type"),
                    "must be RuntimeDefault or Localhost, here or for the whole pod",
                );
            }
        } else if !matches!(profile.get("type").text(), "RuntimeDefault" | "Localhost") {
            findings.add(security.path("seccompProfile.type"), "must be RuntimeDefault or Localhost");
        }
    }
}

fn check_annotations(subject: &PodView<'_>, findings: &mut Findings) {
    let of_containers = subject
        .containers
        .iter()
        .map(|(own, _)| format!("container.seccomp.security.alpha.kubernetes.io/{}", own.name()));
    for key in of_containers.chain(["seccomp.security.alpha.kubernetes.io/pod".into()]) {
        let is_allowed =
            |value: &str| matches!(value, "runtime/default" | "docker/default") || value.starts_with("localhost/");
        if !subject.pod.annotation(&key).is_none_or(is_allowed) {
            findings.add(Path::from("metadata.annotations").key(key), "must be runtime/default or localhost/NAME");
        }
    }
}
