//! Sets aside the faults whose verdict hangs on what we cannot know: a controller's account, or an image of its own.

use super::{
    entry::Entry,
    exemption::Offender,
    pass::{Pass, Subject},
};
use crate::{
    framework::{Accounts, Violation},
    json::Segment,
    objects::Pod,
    workloads::PlannedPod,
};

/// What a warning about them begins with.
pub(crate) const CAVEAT: &str = "whether this is refused depends on the controller's account and images";

/// Takes them out of `violations`. Each exemption that this rests on may add a warning of its end.
pub(crate) fn take<S: Subject>(
    entry: &Entry,
    pass: &Pass<'_, S>,
    subject: &S,
    violations: &mut Vec<Violation>,
    warnings: &mut Vec<String>,
) -> Vec<Violation> {
    let call = pass.call;
    let pod = pass.pod_of(subject);
    let mut doubtful = Vec::new();
    let mut take_listed = |accounts, offender: Offender<'_>, violations: &mut Vec<Violation>| {
        for exemption in entry.in_force(call).filter(|exemption| exemption.may_cover(accounts, call, pod)) {
            let mut lists = exemption.lister(offender);
            let before = doubtful.len();
            doubtful.extend(violations.extract_if(.., |violation| lists(violation)));
            if doubtful.len() > before {
                warnings.extend(exemption.record_use(call.now));
            }
        }
    };
    let offender = Offender { object: subject, pod, assumed: &[] };
    let mut unknown = Vec::new();
    if let (Some(planned), Some(pod)) = (pass.planned, pod) {
        // In a container that the controller adds, only a value that we know, and that no exemption can reach, is a fault.
        let mut assumed = take_assumed(planned, pod, violations);
        take_listed(
            &Accounts::ANY_SERVICE_ACCOUNT,
            Offender { assumed: planned.origin.assumed, ..offender },
            &mut assumed,
        );
        unknown
            .extend(assumed.extract_if(.., |violation| planned.origin.is_guess || pod.at(&violation.path).is_null()));
        violations.append(&mut assumed);
    }
    if let Some(accounts) = call.controller {
        take_listed(accounts, offender, violations);
    }
    doubtful.append(&mut unknown);
    doubtful
}

/// Those of the containers that the controller adds.
fn take_assumed(planned: &PlannedPod, pod: &Pod, violations: &mut Vec<Violation>) -> Vec<Violation> {
    let is_assumed = |violation: &mut Violation| {
        if violation.is_of_whole {
            return planned.origin.assumed.iter().any(|name| violation.message.contains(name));
        }
        pod.container_at(&violation.path).is_some_and(|container| planned.origin.assumed.contains(&container.name()))
    };
    let mut assumed: Vec<_> = violations.extract_if(.., is_assumed).collect();
    // Its image stands in for the real one, and is judged where it was written.
    let image = Segment::Key("image".into());
    assumed.retain(|violation| violation.path.0.last() != Some(&image));
    assumed
}
