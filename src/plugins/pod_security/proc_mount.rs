//! `securityContext.procMount` of a container: absent or Default.

use super::pod_view::{Findings, PodView};

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    for security in subject.of_containers() {
        if security.json.get("procMount").as_str().is_some_and(|mount| mount != "Default") {
            findings.add(security.path("procMount"), "must be Default");
        }
    }
}
