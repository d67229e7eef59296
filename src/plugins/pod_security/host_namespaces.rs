//! `spec.hostNetwork`, `spec.hostPID` and `spec.hostIPC`: absent or false.

use super::pod_view::{Findings, PodView};
use crate::json::Path;

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    for field in ["hostNetwork", "hostPID", "hostIPC"].into_iter().filter(|field| subject.spec.get(field) == true) {
        findings.add(Path::from("spec").key(field), "must not be true");
    }
}
