//! `securityContext.procMount` of a container: absent or Default.

use super::{Report, Subject};

pub(super) fn check(subject: &Subject<'_>, report: &mut Report) {
    for security in subject.of_containers() {
        if security.json.get("procMount").as_str().is_some_and(|mount| mount != "Default") {
            report.add(security.path("procMount"), "must be Default");
        }
    }
}
