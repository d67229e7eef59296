//! How much work a review may be, as far as can be told before it is judged.

use super::dispatch::{Target, dispatch};
use crate::{
    engine::chain::Chain,
    json::{JsonBuf, Object},
    objects::{Role, limits},
    review::{Parsed, Request, Review},
    workloads::WorkloadKind,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effort {
    Small,
    /// It is small, but what it refers to may be of any size.
    Unknown,
    /// It may take milliseconds.
    Costly,
}

pub(crate) fn effort(chain: &Chain, review: &Review<'_, Parsed>) -> Effort {
    let Ok(request) = &review.request else { return Effort::Small };
    let mut objects = [&request.object, &request.old_object].into_iter().flatten().flatten();
    match dispatch(&chain.workloads, review, request) {
        Some(Target::Pod) if objects.any(|pod| limits::is_costly(pod, [pod.view()])) => Effort::Costly,
        Some(Target::Pool(workload)) if objects.any(|pool| workload.is_costly(pool)) => Effort::Costly,
        Some(Target::Pool(workload)) if reads_others(workload, request) => match workload.layout.role {
            // It may have any number of members.
            Role::Blueprint => Effort::Costly,
            _ => Effort::Unknown,
        },
        Some(Target::Scale(_)) => Effort::Unknown,
        _ => Effort::Small,
    }
}

fn reads_others(workload: &WorkloadKind, request: &Request<'_, Parsed>) -> bool {
    if !workload.controller.has_references() {
        return false;
    }
    let pool = |object: &JsonBuf| workload.pool(Object::of(object.clone()));
    match (&request.object, &request.old_object) {
        (Some(Ok(new)), Some(Ok(old))) => !workload.is_routine(&pool(new), &pool(old)),
        (new, _) => new.is_some(),
    }
}
