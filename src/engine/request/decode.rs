//! Takes the objects of a request, and refuses those that are too large or that no plugin could read correctly.
//!
//! Invariant: an object that is already stored can always be annotated, scaled down, freed of its
//! finalizers and deleted, however deep, large or mistyped it is.

use super::dispatch::Target;
use crate::{
    engine::{chain::inherited::Inherited, refusal::Refusal},
    framework::{Error, Violation},
    json::{JsonBuf, Object, Segment},
    objects::{Outline, Pool, limits, shape},
    review::{Operation, Parsed, Request, Review},
    workloads::{WorkloadKind, Workloads},
};

pub(crate) struct Objects {
    pub new: Object,
    pub old: Option<Object>,
}

/// The objects of a CREATE or UPDATE, or `None` for a harmless update of one that is past a limit.
pub(crate) fn decode(
    workloads: &Workloads,
    target: Target<'_>,
    review: &Review<'_, Parsed>,
    request: &Request<'_, Parsed>,
) -> Result<Option<Objects>, Refusal> {
    let new = within_limits(target, request.object.as_ref());
    let old = (request.operation == Operation::Update).then(|| within_limits(target, request.old_object.as_ref()));
    let new = match new {
        Ok(new) => new,
        Err(_) if matches!(old, Some(Err(_))) && is_harmless(target, review) => return Ok(None),
        Err(error) => return Err(Refusal::own(error)),
    };
    let old = old.map(|old| old.unwrap_or_else(|_| blank(workloads, &new, review)));

    let mut violations = structural_faults(target, &new);
    if let Some(old) = &old
        && !violations.is_empty()
        && replicas(target, &new) <= replicas(target, old)
    {
        Inherited::new(&structural_faults(target, old), old, None).excuse(&mut violations, &new, None);
    }
    Refusal::unless_none(violations)?;
    Ok(Some(Objects { new, old }))
}

pub(crate) fn within_limits(target: Target<'_>, object: Option<&Parsed>) -> Result<Object, Error> {
    let object = object.ok_or_else(|| Error::invalid_spec("request.object: is required"))?;
    let object = object.as_ref().map_err(|error| Error::invalid_spec(error.to_string()))?;
    if !object.view().is_object() {
        let given = object.view().type_name();
        return Err(Error::invalid_spec(format!("request.object: must be an object, not {given}")));
    }
    let checked = match target {
        Target::Pod | Target::Scale(_) => limits::check(object.view()),
        Target::Pool(workload) => workload.check_limits(object.view()),
    };
    Error::violations(checked.err().map(Violation::too_large))?;
    Ok(Object::of(object.clone()))
}

/// For a pool that no review brought. Its replicas may be about to be replaced, so they are left out.
pub(crate) fn check_stored(workload: &WorkloadKind, pool: &Pool) -> Result<(), Refusal> {
    let mut violations = match workload.check_limits(pool.view()) {
        Ok(()) => structural_faults(Target::Pool(workload), &pool.with_replicas(0)),
        Err(excess) => vec![Violation::too_large(excess)],
    };
    for Violation { path, message, .. } in &mut violations {
        pool.sources().trace(path, message);
    }
    Refusal::unless_none(violations)
}

/// Mistyped fields, and whatever else is wrong under any policy.
fn structural_faults(target: Target<'_>, object: &Object) -> Vec<Violation> {
    let faults = match target {
        Target::Pod => shape::POD.check(object.view()),
        Target::Scale(_) => shape::SCALE.check(object.view()),
        Target::Pool(workload) => workload.check_types(object.view()),
    };
    let mut violations: Vec<_> = faults.into_iter().map(|(path, fault)| Violation::new("type", path, fault)).collect();
    if let Target::Pool(workload) = target {
        violations.extend(workload.controller.faults(&workload.pool(object.clone())));
    }
    violations
}

fn replicas(target: Target<'_>, object: &Object) -> u32 {
    match target {
        Target::Pool(workload) => workload.pool(object.clone()).replicas(),
        Target::Pod | Target::Scale(_) => object.view().get("spec").get("replicas").as_count(),
    }
}

/// Stands in for an old object that is past a limit. It excuses nothing and has paid for nothing, but
/// keeps its labels, so that being too large is no way out of a pool or a scope.
fn blank(workloads: &Workloads, new: &Object, review: &Review<'_, Parsed>) -> Object {
    let [_, old] = review.object_texts();
    let old = old.and_then(Outline::of).unwrap_or_default();
    let labels = old.labels().unwrap_or_else(|| {
        let pool_labels = workloads.iter().filter_map(|workload| workload.pool_label);
        JsonBuf::object(pool_labels.filter_map(|key| Some((key, old.label(key)?.as_str().into()))))
    });
    let identity = ["name", "namespace", "uid", "resourceVersion"].map(|field| (field, new.meta(field).into()));
    let metadata = JsonBuf::object(identity.into_iter().chain([("labels", labels)]));
    Object::of(JsonBuf::object([("metadata", metadata)]))
}

fn is_harmless(target: Target<'_>, review: &Review<'_, Parsed>) -> bool {
    let path = if let Target::Pool(workload) = target { workload.layout.count.path.as_ref() } else { None };
    let count = match path.map(|path| path.0.as_slice()) {
        Some([_, Segment::Key(field)]) => field,
        _ => "replicas",
    };
    match review.object_texts().map(|text| text.and_then(Outline::of)) {
        [Some(new), Some(old)] => new.adds_nothing_to(&old, count),
        _ => false,
    }
}
