//! `securityContext.seLinuxOptions` of the pod and of a container: no `user`, no `role`, and a `type`
//! that is absent or made for containers.

use super::pod_view::{Findings, PodView};

const TYPES: [&str; 4] = ["container_t", "container_init_t", "container_kvm_t", "container_engine_t"];

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    // The last came with 1.31.
    let allowed = &TYPES[..if subject.minor < 31 { 3 } else { 4 }];
    for security in subject.of_pod_and_containers() {
        let options = security.json.get("seLinuxOptions");
        let kind = options.get("type").text();
        if !kind.is_empty() && !allowed.contains(&kind) {
            findings.add(security.path("seLinuxOptions.type"), format!("must be one of {}", allowed.join(", ")));
        }
        for field in ["user", "role"].into_iter().filter(|field| !options.get(field).text().is_empty()) {
            findings.add(security.path("seLinuxOptions").key(field), "must not be set");
        }
    }
}
