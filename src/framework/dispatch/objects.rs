//! Takes the objects of a request, and refuses those that are too large or that no plugin could read correctly.
//!
//! Invariant: an object that is already stored can always be annotated, scaled down, freed of its
//! finalizers and deleted, however deep, large or mistyped it is.

use super::outline::Outline;
use crate::{
    framework::{
        context::Call,
        error::Error,
        verdict::Refusal,
        violation::{Inherited, Violation},
    },
    json::{JsonBuf, Object},
    objects::{POOL_LABEL, limits, shape::Shape},
    review::{Operation, Parsed, Request, Review},
};

pub(super) struct Objects<T> {
    pub new: T,
    pub old: Option<T>,
}

/// The objects of a CREATE or UPDATE, or `None` for a harmless update of one that is past a limit.
pub(super) fn read<T: From<Object>>(
    review: &Review<'_, Parsed>,
    request: &Request<'_, Parsed>,
    shape: Shape,
    call: &mut Call,
) -> Result<Option<Objects<T>>, Refusal> {
    let new = within_limits(request.object.as_ref());
    let old = (request.operation == Operation::Update).then(|| within_limits(request.old_object.as_ref()));
    let new = match new {
        Ok(new) => new,
        Err(_) if matches!(old, Some(Err(_))) && is_harmless(review) => return Ok(None),
        Err(error) => return Err(Refusal::own(error)),
    };
    let old = old.map(|old| old.unwrap_or_else(|_| blank(&new, review)));
    settle_namespace(call, &new);

    let faults = |object: &Object| -> Vec<_> {
        shape.check(object.view()).into_iter().map(|(path, fault)| Violation::new("type", path, fault)).collect()
    };
    let mut violations = faults(&new);
    let replicas = |object: &Object| object.view().get("spec").get("replicas").as_u64();
    if let Some(old) = old.as_ref().filter(|old| !violations.is_empty() && replicas(&new) <= replicas(old)) {
        Inherited::new(&faults(old), old, None).excuse(&mut violations, &new, None);
    }
    Error::violations(violations).map_err(Refusal::own)?;
    Ok(Some(Objects { new: new.into(), old: old.map(Into::into) }))
}

pub(super) fn within_limits(object: Option<&Parsed>) -> Result<Object, Error> {
    let object = object.ok_or_else(|| Error::invalid_spec("request.object: is required"))?;
    let object = object.as_ref().map_err(|error| Error::invalid_spec(error.to_string()))?;
    if !object.view().is_object() {
        let given = object.view().type_name();
        return Err(Error::invalid_spec(format!("request.object: must be an object, not {given}")));
    }
    Error::violations(limits::check(object.view()).err().map(Violation::too_large))?;
    Ok(Object::of(object.clone()))
}

/// The request's namespace wins. Only a review typed by hand lacks one.
pub(super) fn settle_namespace(call: &mut Call, object: &Object) {
    if call.namespace.is_empty() {
        call.namespace = object.namespace().to_owned();
    }
}

/// Stands in for an old object that is past a limit. It excuses nothing and has paid for nothing, but
/// keeps its labels, so that being too large is no way out of a pool or a scope.
fn blank(new: &Object, review: &Review<'_, Parsed>) -> Object {
    let [_, old] = review.object_texts();
    let old = old.and_then(Outline::of).unwrap_or_default();
    let labels = old.labels().or_else(|| Some(JsonBuf::object([(POOL_LABEL, old.pool_label()?.as_str().into())])));
    let identity = ["name", "namespace", "uid", "resourceVersion"].map(|field| (field, new.meta(field).into()));
    let metadata = JsonBuf::object(identity.into_iter().chain(labels.map(|labels| ("labels", labels))));
    Object::of(JsonBuf::object([("metadata", metadata)]))
}

fn is_harmless(review: &Review<'_, Parsed>) -> bool {
    match review.object_texts().map(|text| text.and_then(Outline::of)) {
        [Some(new), Some(old)] => new.adds_nothing_to(&old),
        _ => false,
    }
}
