//! `securityContext.capabilities` of a container.
//!
//! Baseline: `add` holds only what container runtimes grant by default, less NET_RAW.
//! Restricted, from 1.22: `add` holds only NET_BIND_SERVICE, and `drop` holds ALL.

use super::pod_view::{Findings, PodView};
use crate::json::quote;

const BASELINE: &[&str] = &[
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const RESTRICTED: &[&str] = &["NET_BIND_SERVICE"];

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    let is_restricted = subject.is_restricted_linux(22);
    let allowed = if is_restricted { RESTRICTED } else { BASELINE };
    for security in subject.of_containers() {
        let capabilities = security.json.get("capabilities");
        for (index, added) in capabilities.get("add").items().enumerate() {
            if !allowed.contains(&added.text()) {
                findings.add(security.path("capabilities.add").index(index), format!("must not add {}", quote(added)));
            }
        }
        if is_restricted && !capabilities.get("drop").items().any(|dropped| dropped == "ALL") {
            findings.add(security.path("capabilities.drop"), "must include \"ALL\"");
        }
    }
}
