//! `spec.securityContext.sysctls[*].name`: only those that cannot affect another pod.

use super::pod_view::{Findings, PodView, Version};
use crate::json::quote;

const SAFE: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
const SAFE_FROM_1_37: [&str; 2] = ["net.ipv4.tcp_notsent_lowat", "net.ipv4.tcp_slow_start_after_idle"];

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    for (index, sysctl) in subject.shared.json.get("sysctls").items().enumerate() {
        let name = sysctl.get("name").text();
        let is_safe = SAFE.contains(&name) || (subject.version >= Version::V1_37 && SAFE_FROM_1_37.contains(&name));
        if !is_safe {
            findings.add(
                subject.shared.path("sysctls").index(index),
                format!("must not set {}", quote(sysctl.get("name"))),
            );
        }
    }
}
