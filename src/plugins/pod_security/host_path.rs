//! `spec.volumes[*].hostPath`: absent.

use super::pod_view::{Findings, PodView};
use crate::json::Path;

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    for (index, volume) in subject.spec.get("volumes").items().enumerate() {
        if !volume.get("hostPath").is_null() {
            findings.add(
                Path::from("spec.volumes").index(index).key("hostPath"),
                "must not be used; use an emptyDir or a claim",
            );
        }
    }
}
