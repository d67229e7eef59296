//! `securityContext.seccompProfile.type` of the pod and of a container.
//!
//! Baseline: absent, RuntimeDefault or Localhost. Restricted: every container has one, of its own
//! or from the pod.

use super::pod_view::{Findings, PodView};

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    let needs_own = subject.is_restricted_linux() && subject.shared.json.get("seccompProfile").is_null();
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
