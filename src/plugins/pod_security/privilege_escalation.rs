//! `securityContext.allowPrivilegeEscalation` of a container: false, from 1.8.

use super::pod_view::{Findings, PodView};

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    for security in subject.of_containers() {
        if subject.is_restricted_linux(8) && security.json.get("allowPrivilegeEscalation") != false {
            findings.add(security.path("allowPrivilegeEscalation"), "must be false");
        }
    }
}
