//! What the API server drops as it reads an object: nulls, and the empty values of Go's `omitempty` fields.

use serde_json::{Map, Value};

const TEXT_MAPS: [&str; 9] = [
    "annotations",
    "binaryData",
    "data",
    "labels",
    "matchLabels",
    "nodeSelector",
    "options",
    "stringData",
    "volumeAttributes",
];
const QUANTITY_MAPS: [&str; 3] = ["limits", "overhead", "requests"];
/// The booleans of a pod that are no pointers, so that false is the same as absent.
const FLAGS: [&str; 7] = ["hostIPC", "hostNetwork", "hostPID", "readOnly", "stdin", "stdinOnce", "tty"];

/// The texts and numbers that charts often leave empty. Some others are pointers: an empty `storageClassName` has a meaning.
const TEXTS: [&str; 14] = [
    "clusterIP",
    "externalName",
    "host",
    "hostIP",
    "hostname",
    "loadBalancerIP",
    "nodeName",
    "priorityClassName",
    "serviceAccount",
    "serviceAccountName",
    "subPath",
    "subdomain",
    "value",
    "workingDir",
];
const NUMBERS: [&str; 4] = ["hostPort", "initialDelaySeconds", "minReadySeconds", "nodePort"];

/// For an object of a built-in kind, or the metadata of any.
pub(super) fn drop_unset(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_unset),
        Value::Object(fields) => fields.retain(|name, value| {
            match value {
                Value::Object(map) if TEXT_MAPS.contains(&name.as_str()) => replace_nulls(map, ""),
                Value::Object(map) if QUANTITY_MAPS.contains(&name.as_str()) => replace_nulls(map, "0"),
                _ => drop_unset(value),
            }
            !is_unset(name, value)
        }),
        _ => {}
    }
}

/// In a map, a null is the zero of its type.
fn replace_nulls(map: &mut Map<String, Value>, zero: &str) {
    for value in map.values_mut().filter(|value| value.is_null()) {
        *value = zero.into();
    }
}

fn is_unset(name: &str, value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        // An empty struct, such as an `emptyDir`, is kept.
        Value::Object(fields) => fields.is_empty() && (TEXT_MAPS.contains(&name) || QUANTITY_MAPS.contains(&name)),
        Value::Bool(is_set) => !is_set && FLAGS.contains(&name),
        Value::String(text) => text.is_empty() && TEXTS.contains(&name),
        Value::Number(number) => number.as_u64() == Some(0) && NUMBERS.contains(&name),
    }
}
