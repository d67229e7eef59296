//! The first stage: what a request is about.

use serde::Deserialize;

use crate::{
    framework::PREFLIGHT_MANAGER,
    objects::Outline,
    review::{Operation, Parsed, Request, Review},
    workloads::{WorkloadKind, Workloads},
};

#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Pod,
    Pool(&'a WorkloadKind),
    Scale(&'a WorkloadKind),
}

/// `None` for a request that no hook is for.
pub(crate) fn dispatch<'a>(
    workloads: &'a Workloads,
    review: &Review<'_, Parsed>,
    request: &Request<'_, Parsed>,
) -> Option<Target<'a>> {
    if request.operation == Operation::Connect {
        return None;
    }
    let resource = &request.resource;
    let target = match (&*resource.resource, &*request.kind.kind) {
        ("", "") => by_object(workloads, review)?,
        ("", kind) => by_kind(workloads, &request.kind.group, &request.kind.version, kind)?,
        ("pods", _) if resource.group.is_empty() => Target::Pod,
        (plural, "Scale") => {
            return workloads.by_resource(&resource.group, &resource.version, plural).map(Target::Scale);
        }
        (plural, _) => Target::Pool(workloads.by_resource(&resource.group, &resource.version, plural)?),
    };
    match (target, request.sub_resource.as_str()) {
        (Target::Pod, "" | "status" | "resize" | "ephemeralcontainers") | (Target::Pool(_), "") => Some(target),
        (Target::Pool(workload), "scale") => Some(Target::Scale(workload)),
        _ => None,
    }
}

/// Whether it is a dry run that a plugin has sent, while the review of its workload waits.
pub(crate) fn is_preflight<O>(request: &Request<'_, O>) -> bool {
    request.dry_run && request.options.field_manager == PREFLIGHT_MANAGER && request.operation == Operation::Create
}

fn by_kind<'a>(workloads: &'a Workloads, group: &str, version: &str, kind: &str) -> Option<Target<'a>> {
    if group.is_empty() && kind == "Pod" {
        return Some(Target::Pod);
    }
    workloads.by_kind(group, version, kind).map(Target::Pool)
}

/// A review typed by hand may say what it is about only in the object. Whatever has no kind at all is
/// judged too, lest it be admitted by accident.
fn by_object<'a>(workloads: &'a Workloads, review: &Review<'_, Parsed>) -> Option<Target<'a>> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Head {
        api_version: String,
        kind: String,
    }
    let [object, old_object] = review.object_texts();
    let text = object.or(old_object);
    let head: Head = text.and_then(|text| serde_json::from_str(text.get()).ok()).unwrap_or_default();
    if !head.kind.is_empty() {
        let (group, version) = head.api_version.split_once('/').unwrap_or(("", &head.api_version));
        return by_kind(workloads, group, version, &head.kind);
    }
    let is_pool = text.and_then(Outline::of).is_some_and(|object| object.looks_like_pool());
    Some(if is_pool { Target::Pool(workloads.fallback()) } else { Target::Pod })
}
