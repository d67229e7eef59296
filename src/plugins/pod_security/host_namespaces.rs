//! `spec.hostNetwork`, `spec.hostPID` and `spec.hostIPC`: absent or false.

use super::{Report, Subject};
use crate::json::Path;

pub(super) fn check(subject: &Subject<'_>, report: &mut Report) {
    for field in ["hostNetwork", "hostPID", "hostIPC"].into_iter().filter(|field| subject.spec.get(field) == true) {
        report.add(Path::from("spec").key(field), "must not be true");
    }
}
