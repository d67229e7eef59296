//! `spec.volumes[*]`: only the types that give no direct access to the node or its network.

use super::pod_view::{Findings, PodView};
use crate::json::Path;

const ALLOWED: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    for (index, volume) in subject.spec.get("volumes").items().enumerate() {
        for (kind, source) in volume.entries() {
            // hostPath has a check of its own, so that one exemption covers it at both levels.
            if !source.is_null() && kind != "name" && kind != "hostPath" && !ALLOWED.contains(&kind) {
                findings.add(
                    Path::from("spec.volumes").index(index).key(kind.to_owned()),
                    format!("must not be used; use one of {}", ALLOWED.join(", ")),
                );
            }
        }
    }
}
