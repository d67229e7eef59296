//! `httpGet.host` and `tcpSocket.host` in the probes and lifecycle handlers of a container: absent
//! or empty. The kubelet makes these requests, from the node's network.

use super::pod_view::{Findings, PodView};

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    for (container, _) in &subject.containers {
        let json = container.view();
        let handlers = [
            ("livenessProbe", json.get("livenessProbe")),
            ("readinessProbe", json.get("readinessProbe")),
            ("startupProbe", json.get("startupProbe")),
            ("lifecycle.postStart", json.get("lifecycle").get("postStart")),
            ("lifecycle.preStop", json.get("lifecycle").get("preStop")),
        ];
        for (field, handler) in handlers {
            for action in
                ["httpGet", "tcpSocket"].into_iter().filter(|action| !handler.get(action).get("host").text().is_empty())
            {
                findings.add(container.path().join(field).key(action).key("host"), "must not be set");
            }
        }
    }
}
