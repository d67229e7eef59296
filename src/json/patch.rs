//! Applies a JSON patch as the API server does, whose library allows more than RFC 6902.
//!
//! An index may count from the end. A field that is absent can be replaced, copied, and tested against
//! null. An operation with no value has null. Each is rewritten as one that json-patch applies.

use json_patch::PatchOperation;
use serde::Deserialize;
use serde_json::{Value, json};

use super::quote::{clip, quote};

#[derive(Deserialize)]
struct Operation {
    op: String,
    path: String,
    from: Option<String>,
    #[serde(default)]
    value: Value,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PatchError {
    #[error("the patches are not a JSON patch: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error("the patch does not apply: operation {index}, {op} at {}: {reason}", quote(path))]
    Failed { index: usize, op: String, path: String, reason: String },
}

pub(crate) fn apply_patch(object: &mut Value, patch: &str) -> Result<(), PatchError> {
    for (index, operation) in serde_json::from_str::<Vec<Operation>>(patch)?.into_iter().enumerate() {
        let op = clip(&operation.op, 16).to_owned();
        let path = operation.path.clone();
        apply(object, operation).map_err(|reason| PatchError::Failed { index, op, path, reason })?;
    }
    Ok(())
}

fn apply(object: &mut Value, Operation { op, path, from, value }: Operation) -> Result<(), String> {
    match op.as_str() {
        "add" if path.is_empty() => Err("the whole object can only be replaced".into()),
        "add" => strictly(object, "add", &resolve(object, &path, true), value),
        "remove" => strictly(object, "remove", &resolve(object, &path, false), value),
        "replace" => {
            let path = resolve(object, &path, false);
            strictly(object, if is_field(object, &path) { "add" } else { "replace" }, &path, value)
        }
        "test" if read(object, &path)? == &value => Ok(()),
        "test" => Err("the value is another".into()),
        "copy" | "move" => {
            let from = from.ok_or("it has no `from`")?;
            let value = read(object, &from)?.clone();
            if op == "move" {
                strictly(object, "remove", &resolve(object, &from, false), Value::Null)?;
            }
            apply(object, Operation { op: "add".into(), path, from: None, value })
        }
        _ => Err("there is no such operation".into()),
    }
}

fn strictly(object: &mut Value, op: &str, path: &str, value: Value) -> Result<(), String> {
    let mut operation = json!({"op": op, "path": path});
    operation["value"] = value;
    let operation: PatchOperation = serde_json::from_value(operation).map_err(|error| error.to_string())?;
    json_patch::patch_unsafe(object, &[operation]).map_err(|error| error.kind.to_string())
}

fn read<'a>(object: &'a Value, path: &str) -> Result<&'a Value, String> {
    let path = resolve(object, path, false);
    let absent = is_field(object, &path).then_some(&Value::Null);
    object.pointer(&path).or(absent).ok_or_else(|| format!("there is no {}", quote(&path)))
}

/// Whether the parent of `path` is an object.
fn is_field(object: &Value, path: &str) -> bool {
    path.rsplit_once('/').and_then(|(parent, _)| object.pointer(parent)).is_some_and(Value::is_object)
}

/// `path` with each index as RFC 6901 writes it. Where a value is added, -1 is past the last item.
fn resolve(object: &Value, path: &str, adds: bool) -> String {
    let mut resolved = String::new();
    let mut parent = Some(object);
    // The API server ignores what comes before the first slash.
    let mut steps = path.split('/').skip(1).peekable();
    while let Some(step) = steps.next() {
        let step = match (parent, step.parse::<i64>()) {
            (Some(Value::Array(items)), Ok(index)) if index < 0 => {
                let places = items.len() + usize::from(adds && steps.peek().is_none());
                format!("/{}", index + places as i64)
            }
            (Some(Value::Array(_)), Ok(index)) => format!("/{index}"),
            _ => format!("/{step}"),
        };
        parent = parent.and_then(|parent| parent.pointer(&step));
        resolved += &step;
    }
    if resolved.is_empty() { path.to_owned() } else { resolved }
}
