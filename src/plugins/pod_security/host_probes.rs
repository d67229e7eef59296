//! `httpGet.host` and `tcpSocket.host` in the probes and lifecycle handlers of a container: absent
//! or empty. The kubelet makes these requests, from the node's network.

use super::{Report, Subject};
use crate::json::text;

pub(super) fn check(subject: &Subject<'_>, report: &mut Report) {
    for (container, _) in &subject.containers {
        let json = container.json();
        let handlers = [
            ("livenessProbe", &json["livenessProbe"]),
            ("readinessProbe", &json["readinessProbe"]),
            ("startupProbe", &json["startupProbe"]),
            ("lifecycle.postStart", &json["lifecycle"]["postStart"]),
            ("lifecycle.preStop", &json["lifecycle"]["preStop"]),
        ];
        for (field, handler) in handlers {
            for action in
                ["httpGet", "tcpSocket"].into_iter().filter(|action| !text(&handler[action]["host"]).is_empty())
            {
                report.add(container.path().join(field).key(action).key("host"), "must not be set");
            }
        }
    }
}
