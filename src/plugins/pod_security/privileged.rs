//! `securityContext.privileged` of a container: absent or false.

use super::{Report, Subject};

pub(super) fn check(subject: &Subject<'_>, report: &mut Report) {
    for security in subject.of_containers().filter(|security| security.json.get("privileged") == true) {
        report.add(security.path("privileged"), "must not be true");
    }
}
