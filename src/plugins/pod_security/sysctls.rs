//! `spec.securityContext.sysctls[*].name`: only those that cannot affect another pod.

use super::pod_view::{Findings, PodView};
use crate::json::quote;

/// Each with the release from which it is allowed.
const SAFE: [(&str, u32); 14] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
    ("net.ipv4.tcp_notsent_lowat", 37),
    ("net.ipv4.tcp_slow_start_after_idle", 37),
];

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    for (index, sysctl) in subject.shared.json.get("sysctls").items().enumerate() {
        let name = sysctl.get("name").text();
        if !SAFE.iter().any(|(safe, since)| *safe == name && *since <= subject.minor) {
            findings.add(
                subject.shared.path("sysctls").index(index),
                format!("must not set {}", quote(sysctl.get("name"))),
            );
        }
    }
}
