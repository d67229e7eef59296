//! Whether an item in a pod is still the one in the config.
//!
//! Equality would be wrong: between the two phases the API server adds defaults, drops zero values
//! and respells quantities.

use serde_json::Value;

use crate::{
    json::{entries, items, text},
    resources::Quantity,
};

/// These decide what a container runs, so a pod's author may not add them to a sidecar.
const CLOSED: [&str; 11] = [
    "command",
    "args",
    "workingDir",
    "envFrom",
    "restartPolicy",
    "restartPolicyRules",
    "volumeDevices",
    "lifecycle",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
];
/// The API server mounts the token below this, in every container. Any other extra mount, and any
/// extra env entry, could change what a sidecar runs.
const CREDENTIALS: &str = "/var/run/secrets/";
/// The kubelet mounts an empty file at this path of a container, so it counts as a mount.
const MESSAGE: &str = "terminationMessagePath";
/// These change what an env entry or a mount means, so they too must be as configured.
const CLOSED_IN_ITEM: [&str; 4] = ["value", "valueFrom", "subPath", "subPathExpr"];
/// The API server omits these when they are false or zero.
const OMITTED: [&str; 6] = ["readOnly", "stdin", "stdinOnce", "tty", "hostPort", "initialDelaySeconds"];

/// Whether adding this field to a sidecar makes it another container.
pub(crate) fn is_closed(field: &str) -> bool {
    field == "env" || field == MESSAGE || CLOSED.contains(&field)
}

pub(super) fn is_container(actual: &Value, wanted: &Value) -> bool {
    let extras = |list, key| {
        items(&actual[list]).iter().filter(move |item| items(&wanted[list]).iter().all(|own| own[key] != item[key]))
    };
    let is_credential =
        |mount: &Value| text(&mount["mountPath"]).strip_prefix(CREDENTIALS).is_some_and(|rest| !rest.contains(".."));
    adds_none(&CLOSED, actual, wanted)
        && (actual[MESSAGE] == "/dev/termination-log" || adds_none(&[MESSAGE], actual, wanted))
        && satisfies(actual, wanted)
        && extras("env", "name").next().is_none()
        && extras("volumeMounts", "mountPath").all(is_credential)
}

/// Whether `actual` has every field of `wanted`.
pub(super) fn satisfies(actual: &Value, wanted: &Value) -> bool {
    actual.is_object()
        && adds_none(&CLOSED_IN_ITEM, actual, wanted)
        && entries(wanted).all(|(key, wanted)| field(key, &actual[key], wanted))
}

fn adds_none(closed: &[&str], actual: &Value, wanted: &Value) -> bool {
    closed.iter().all(|key| is_blank(&actual[key]) || !is_blank(&wanted[key]))
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

pub(super) fn field(key: &str, actual: &Value, wanted: &Value) -> bool {
    let by = |id: &str| {
        items(wanted).iter().all(|wanted| {
            let mut namesakes = items(actual).iter().filter(|item| item[id] == wanted[id]).peekable();
            namesakes.peek().is_some() && namesakes.all(|item| satisfies(item, wanted))
        })
    };
    match (key, wanted) {
        (_, Value::Null) => true,
        _ if actual.is_null() && (is_blank(wanted) || (OMITTED.contains(&key) && (wanted == false || wanted == 0))) => {
            true
        }
        ("env", _) => by("name"),
        ("volumeMounts", _) => by("mountPath"),
        ("requests" | "limits", _) => entries(wanted).all(|(name, wanted)| same_amount(&actual[name], wanted)),
        ("sizeLimit" | "divisor", _) => same_amount(actual, wanted),
        (_, Value::Object(_)) => satisfies(actual, wanted),
        (_, Value::Array(list)) => {
            items(actual).len() == list.len()
                && items(actual).iter().zip(list).all(|(actual, wanted)| field("", actual, wanted))
        }
        _ => actual == wanted,
    }
}

fn same_amount(actual: &Value, wanted: &Value) -> bool {
    let amount = |value| Quantity::from_json(value).map(Quantity::ceil_milli);
    amount(actual) == amount(wanted)
}
