//! Parses the objects of a request, and refuses those that no plugin could read correctly.
//!
//! Invariant: an object that is already stored can always be deleted, scaled down, and have its
//! finalizers removed, however deep or mistyped it is.

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::{
    admission::{Operation, Request},
    api::{selector::Labels, shape::Shape},
    framework::{Call, Error, Refusal, Violation, violation::Inherited},
    json::{self, Object},
};

pub(super) struct Objects<T> {
    pub new: T,
    pub old: Option<T>,
}

/// The objects of a CREATE or UPDATE, or `None` for a harmless update of one that cannot be read.
pub(super) fn read<T: From<Object>>(
    request: &Request<'_>,
    shape: Shape,
    call: &mut Call,
) -> Result<Option<Objects<T>>, Refusal> {
    let parsed = request.parsed.lock().take();
    let Some((new, old)) = parsed.map_or_else(|| parse(request), |parsed| Ok(Some(parsed)))? else { return Ok(None) };
    let old = old.filter(|old| old.is_object() && request.operation == Operation::Update).map(Object::new);
    let new = Object::new(new);
    let old = old.or_else(|| (request.operation == Operation::Update).then(|| blank(&new, request.old_object)));
    settle_namespace(call, &new);

    let faults = |object: &Object| -> Vec<_> {
        shape.check(object.json()).into_iter().map(|(path, fault)| Violation::new("type", path, fault)).collect()
    };
    let mut violations = faults(&new);
    let replicas = |object: &Object| object.json()["spec"]["replicas"].as_u64();
    if let Some(old) = old.as_ref().filter(|old| !violations.is_empty() && replicas(&new) <= replicas(old)) {
        Inherited::new(&faults(old), old, None).excuse(&mut violations, &new, None);
    }
    Error::violations(violations).map_err(Refusal::own)?;
    Ok(Some(Objects { new: new.into(), old: old.map(Into::into) }))
}

fn parse(request: &Request<'_>) -> Result<Option<(Value, Option<Value>)>, Refusal> {
    let invalid = |message: String| Err(Refusal::own(Error::invalid_spec(message)));
    let Some(raw) = request.object else { return invalid("request.object: is required".into()) };
    let old = request.old_object.filter(|_| request.operation == Operation::Update);
    match json::parse(raw.get()) {
        Ok(new) if new.is_object() => Ok(Some((new, old.and_then(|old| json::parse(old.get()).ok())))),
        Ok(other) => invalid(format!("request.object: must be an object, not {}", json::type_name(&other))),
        Err(_) if old.is_some_and(|old| json::parse(old.get()).is_err() && is_harmless(raw, old)) => Ok(None),
        Err(error) => invalid(error.to_string()),
    }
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
fn is_harmless(new: &RawValue, old: &RawValue) -> bool {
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
