//! `poolgate.dev/enforce=warn`: a namespace in which the policy is being tried.
//!
//! Invariant: the label weakens nothing. What is in scope without it, such as a family with the scope `all`, is
//! enforced as it was.

use super::pass::{Pass, Subject};
use crate::{
    framework::{Handle, Purpose},
    objects::{ENFORCE_LABEL, Enforcement, Kind},
    review::{Parsed, Request},
    workloads::{Scope, Workloads},
};

/// Whether the plugins only warn in this pass. An audit says what enforcing would refuse, so it is no trial.
pub(crate) async fn is_trial<S: Subject>(
    handle: &Handle,
    workloads: &Workloads,
    pass: &Pass<'_, S>,
    subject: &S,
) -> bool {
    if pass.call.purpose == Purpose::Audit || is_in_scope_everywhere(workloads, pass, subject) {
        return false;
    }
    // A namespace that cannot be read is enforced.
    let read = async || {
        let namespace = Box::pin(handle.stored(Kind::NAMESPACE, "", &pass.call.namespace)).await;
        namespace.ok().flatten().and_then(|namespace| Enforcement::of(namespace.labels()))
    };
    *pass.call.lookups.enforcement.get_or_init(read).await == Some(Enforcement::Warn)
}

fn is_in_scope_everywhere<S: Subject>(workloads: &Workloads, pass: &Pass<'_, S>, subject: &S) -> bool {
    let kind = subject.pool().or(pass.pool).map(|pool| pool.kind());
    let pods = [subject.pod(), pass.change.old().and_then(S::pod)];
    workloads.families().filter(|family| family.scope == Scope::All).any(|family| {
        kind.is_some_and(|kind| family.has_kind(kind.group(), kind.name))
            || family.pod_label.is_some_and(|key| pods.iter().flatten().any(|pod| pod.label(key).is_some()))
    })
}

/// For the review of a Namespace whose label has a value that means nothing.
pub(crate) fn label_warning(request: &Request<'_, Parsed>) -> Option<String> {
    let object = request.object.as_ref()?.as_ref().ok()?.view();
    if object.get("kind") != Kind::NAMESPACE.name || object.get("apiVersion") != Kind::NAMESPACE.api_version {
        return None;
    }
    Enforcement::warning(object.get("metadata").get("labels").get(ENFORCE_LABEL).as_str())
}
