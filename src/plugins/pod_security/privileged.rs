//! `securityContext.privileged` of a container: absent or false.

use super::pod_view::{Findings, PodView};

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    for security in subject.of_containers().filter(|security| security.json.get("privileged") == true) {
        findings.add(security.path("privileged"), "must not be true");
    }
}
