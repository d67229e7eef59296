//! `securityContext.windowsOptions.hostProcess` of the pod and of a container: absent or false.

use super::pod_view::{Findings, PodView};

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    for security in subject.of_pod_and_containers() {
        if security.json.get("windowsOptions").get("hostProcess") == true {
            findings.add(security.path("windowsOptions.hostProcess"), "must not be true");
        }
    }
}
