//! `securityContext.runAsUser` of the pod and of a container: absent, or not 0.
//! From 1.35, waived by `hostUsers: false`.

use super::pod_view::{Findings, PodView};

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    if subject.has_user_namespace_waiver() {
        return;
    }
    for security in subject.of_pod_and_containers().filter(|security| security.json.get("runAsUser") == 0) {
        findings.add(security.path("runAsUser"), "must not be 0");
    }
}
