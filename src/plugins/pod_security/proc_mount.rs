//! `securityContext.procMount` of a container: absent or Default.
//! From 1.35, waived at baseline by `hostUsers: false`.

use super::pod_view::{Findings, Level, PodView};

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    if subject.level == Level::Baseline && subject.has_user_namespace_waiver() {
        return;
    }
    for security in subject.of_containers() {
        if security.json.get("procMount").as_str().is_some_and(|mount| mount != "Default") {
            findings.add(security.path("procMount"), "must be Default");
        }
    }
}
