//! `spec.volumes[*]`: only the types that give no direct access to the node or its network.

use super::{Report, Subject};
use crate::json::{Path, entries, items};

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

pub(super) fn check(subject: &Subject<'_>, report: &mut Report) {
    for (index, volume) in items(&subject.spec["volumes"]).iter().enumerate() {
        for (kind, source) in entries(volume) {
            // hostPath has a check of its own, so that one exemption covers it at both levels.
            if !source.is_null() && kind != "name" && kind != "hostPath" && !ALLOWED.contains(&kind.as_str()) {
                report.add(
                    Path::from("spec.volumes").index(index).key(kind.clone()),
                    format!("must not be used; use one of {}", ALLOWED.join(", ")),
                );
            }
        }
    }
}
