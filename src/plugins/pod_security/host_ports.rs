//! `ports[*].hostPort` of a container: absent or 0.

use super::pod_view::{Findings, PodView};

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    // On the host's network the API server copies containerPort to hostPort, which a template has
    // not been through yet.
    let on_host = subject.spec.get("hostNetwork") == true;
    for (container, _) in &subject.containers {
        for (index, port) in container.view().get("ports").items().enumerate() {
            if on_host || port.get("hostPort").as_i64().is_some_and(|port| port != 0) {
                findings.add(
                    container.path().key("ports").index(index).key("hostPort"),
                    "must not open a port on the host",
                );
            }
        }
    }
}
