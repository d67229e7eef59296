//! Parses the objects of a request, and refuses those that no plugin could read correctly.
//!
//! Invariant: an object that is already stored can always be deleted, scaled down, and have its
//! finalizers removed, however deep or mistyped it is.

use serde::Deserialize;
use serde_json::{json, value::RawValue};

use crate::{
    admission::{Operation, Parsed, Request, Review},
    api::{selector::Labels, shape::Shape},
    framework::{Call, Error, Refusal, Violation, violation::Inherited},
    json::Object,
};

pub(super) struct Objects<T> {
    pub new: T,
    pub old: Option<T>,
}

/// The objects of a CREATE or UPDATE, or `None` for a harmless update of one that cannot be read.
pub(super) fn read<T: From<Object>>(
    review: &Review<'_, Parsed>,
    request: &Request<'_, Parsed>,
    shape: Shape,
    call: &mut Call,
) -> Result<Option<Objects<T>>, Refusal> {
    let invalid = |message: String| Err(Refusal::own(Error::invalid_spec(message)));
    let is_update = request.operation == Operation::Update;
    let new = match &request.object {
        None => return invalid("request.object: is required".into()),
        Some(Ok(new)) if new.view().is_object() => Object::of(new.clone()),
        Some(Ok(other)) => {
            return invalid(format!("request.object: must be an object, not {}", other.view().type_name()));
        }
        Some(Err(_)) if is_update && matches!(request.old_object, Some(Err(_))) && is_harmless(review) => {
            return Ok(None);
        }
        Some(Err(error)) => return invalid(error.to_string()),
    };
    let old = match &request.old_object {
        _ if !is_update => None,
        Some(Ok(old)) if old.view().is_object() => Some(Object::of(old.clone())),
        _ => Some(blank(&new, review.object_texts()[1])),
    };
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

/// The request's namespace wins. Only a review typed by hand lacks one.
pub(super) fn settle_namespace(call: &mut Call, object: &Object) {
    if call.namespace.is_empty() {
        call.namespace = object.namespace().to_owned();
    }
}

/// Stands in for an old object that cannot be read. It excuses nothing and has paid for nothing, but
/// keeps its labels, so that being unreadable is no way out of a pool or a scope.
fn blank(new: &Object, old: Option<&RawValue>) -> Object {
    let identity =
        ["name", "namespace", "uid", "resourceVersion"].map(|field| (field.to_owned(), new.meta(field).into()));
    let mut metadata = serde_json::Map::from_iter(identity);
    let old: Shallow<'_> = old.and_then(|old| serde_json::from_str(old.get()).ok()).unwrap_or_default();
    let labels = old.metadata.get("labels").and_then(|labels| serde_json::from_str::<Labels>(labels.get()).ok());
    metadata.extend(labels.map(|labels| ("labels".to_owned(), json!(labels))));
    Object::new(json!({"metadata": metadata}))
}

type Fields<'a> = std::collections::BTreeMap<String, &'a RawValue>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Shallow<'a> {
    #[serde(borrow)]
    metadata: Fields<'a>,
    #[serde(borrow)]
    spec: Fields<'a>,
}

/// Whether the labels and the spec are the same text as before, but for fewer replicas.
fn is_harmless(review: &Review<'_, Parsed>) -> bool {
    let [Some(new), Some(old)] = review.object_texts() else { return false };
    let parts = |raw| {
        let Shallow { metadata, mut spec } = serde_json::from_str(RawValue::get(raw)).ok()?;
        let replicas: u64 = spec.remove("replicas").map_or(Some(0), |replicas| replicas.get().parse().ok())?;
        let spec: Vec<_> = spec.into_iter().map(|(key, value)| (key, value.get())).collect();
        Some((replicas, (metadata.get("labels").map(|labels| labels.get()), spec)))
    };
    parts(new).zip(parts(old)).is_some_and(|(new, old)| new.0 <= old.0 && new.1 == old.1)
}

pub(super) fn looks_like_pool(text: &str) -> bool {
    serde_json::from_str(text)
        .is_ok_and(|Shallow { spec, .. }| spec.contains_key("replicas") || spec.contains_key("template"))
}
