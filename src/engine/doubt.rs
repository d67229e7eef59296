//! Sets aside the faults whose verdict hangs on what we cannot know: a controller's account, or an image of its own.

use super::{
    entry::Entry,
    pass::{Pass, Subject},
};
use crate::{
    framework::{Accounts, Violation},
    json::Segment,
    objects::Pod,
    workloads::PlannedPod,
};

/// What a warning about them begins with.
pub(super) const CAVEAT: &str = "whether this is refused depends on the controller's account and images";

/// Takes them out of `violations`.
pub(super) fn take<S: Subject>(
    entry: &Entry,
    pass: &Pass<'_, S>,
    subject: &S,
    violations: &mut Vec<Violation>,
) -> Vec<Violation> {
    let pod = pass.pod_of(subject);
    let mut doubtful = Vec::new();
    if let (Some(planned), Some(pod)) = (pass.planned, pod) {
        doubtful = take_from_assumed(entry, pass, planned, pod, violations);
    }
    if let Some(accounts) = pass.call.controller {
        for exemption in entry.exemptions.iter().filter(|exemption| exemption.may_cover(accounts, pass.call, pod)) {
            let mut lists = exemption.lister(pod);
            doubtful.extend(violations.extract_if(.., |violation| lists(violation)));
        }
    }
    doubtful
}

/// In a container that the controller adds, only a value that we know, and that no exemption can reach, is a fault.
fn take_from_assumed<S: Subject>(
    entry: &Entry,
    pass: &Pass<'_, S>,
    planned: &PlannedPod,
    pod: &Pod,
    violations: &mut Vec<Violation>,
) -> Vec<Violation> {
    let is_assumed = |violation: &Violation| {
        if violation.is_of_whole {
            return planned.origin.assumed.iter().any(|name| violation.message.contains(name));
        }
        pod.container_at(&violation.path).is_some_and(|container| planned.origin.assumed.contains(&container.name()))
    };
    // Its image stands in for the real one, and is judged where it was written.
    let image = Segment::Key("image".into());
    violations.retain(|violation| !(is_assumed(violation) && violation.path.0.last() == Some(&image)));

    let may_be_exempt = |violation: &Violation| {
        entry.exemptions.iter().any(|exemption| {
            exemption.has_check(violation) && exemption.may_cover(&Accounts::ANY_SERVICE_ACCOUNT, pass.call, Some(pod))
        })
    };
    let is_doubtful = |violation: &mut Violation| {
        is_assumed(violation)
            && (planned.origin.is_guess || pod.at(&violation.path).is_null() || may_be_exempt(violation))
    };
    violations.extract_if(.., is_doubtful).collect()
}
