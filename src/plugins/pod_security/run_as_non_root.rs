//! `securityContext.runAsNonRoot`: false nowhere, and true for every container, on itself or on the pod.
//! From 1.35, waived by `hostUsers: false`.

use super::pod_view::{Findings, PodView};

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    if subject.has_user_namespace_waiver() {
        return;
    }
    let needs_own = subject.shared.json.get("runAsNonRoot").is_null();
    for security in subject.of_pod_and_containers() {
        match security.json.get("runAsNonRoot").as_bool() {
            Some(false) => findings.add(security.path("runAsNonRoot"), "must be true"),
            None if needs_own && security.owner.is_some() => {
                findings.add(security.path("runAsNonRoot"), "must be true, here or for the whole pod")
            }
            _ => {}
        }
    }
}
