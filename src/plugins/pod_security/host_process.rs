//! `securityContext.windowsOptions.hostProcess` of the pod and of a container: absent or false.

use super::{Report, Subject};

pub(super) fn check(subject: &Subject<'_>, report: &mut Report) {
    for security in subject.of_pod_and_containers() {
        if security.json.get("windowsOptions").get("hostProcess") == true {
            report.add(security.path("windowsOptions.hostProcess"), "must not be true");
        }
    }
}
