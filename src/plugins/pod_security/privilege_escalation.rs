//! `securityContext.allowPrivilegeEscalation` of a container: false.

use super::{Report, Subject};

pub(super) fn check(subject: &Subject<'_>, report: &mut Report) {
    for security in subject.of_containers() {
        if subject.is_restricted_linux() && security.json.get("allowPrivilegeEscalation") != false {
            report.add(security.path("allowPrivilegeEscalation"), "must be false");
        }
    }
}
