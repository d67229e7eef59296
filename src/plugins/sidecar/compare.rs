//! Whether an item in a pod is still the one in the config.
//!
//! Equality would be wrong: between the two phases the API server adds defaults, drops zero values
//! and respells quantities.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    json::{Json, JsonBuf, Type},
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

/// A field of a sidecar that the config may leave to other webhooks.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) enum Open {
    Image,
    ImagePullPolicy,
    Env,
    EnvFrom,
    Resources,
    VolumeMounts,
    SecurityContext,
}

impl Open {
    fn field(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::ImagePullPolicy => "imagePullPolicy",
            Self::Env => "env",
            Self::EnvFrom => "envFrom",
            Self::Resources => "resources",
            Self::VolumeMounts => "volumeMounts",
            Self::SecurityContext => "securityContext",
        }
    }
}

/// Whether adding this field to a sidecar makes it another container.
pub(crate) fn is_closed(field: &str) -> bool {
    field == "env" || field == MESSAGE || CLOSED.contains(&field)
}

pub(super) fn is_container(actual: Json<'_>, wanted: Json<'_>, open: &[Open]) -> bool {
    if !open.is_empty() {
        let [actual, wanted] = [actual, wanted].map(|container| {
            let closed = container.entries().filter(|(key, _)| open.iter().all(|open| open.field() != *key));
            JsonBuf::object(closed.map(|(key, value)| (key, value.to_buf())))
        });
        return is_container(actual.view(), wanted.view(), &[]);
    }
    let extras = |list, key| {
        actual.get(list).items().filter(move |item| wanted.get(list).items().all(|own| own.get(key) != item.get(key)))
    };
    let is_credential = |mount: Json<'_>| {
        mount.get("mountPath").text().strip_prefix(CREDENTIALS).is_some_and(|rest| !rest.contains(".."))
    };
    adds_none(&CLOSED, actual, wanted)
        && (actual.get(MESSAGE) == "/dev/termination-log" || adds_none(&[MESSAGE], actual, wanted))
        && satisfies(actual, wanted)
        && extras("env", "name").next().is_none()
        && extras("volumeMounts", "mountPath").all(is_credential)
}

/// Whether `actual` has every field of `wanted`.
pub(super) fn satisfies(actual: Json<'_>, wanted: Json<'_>) -> bool {
    actual.is_object()
        && adds_none(&CLOSED_IN_ITEM, actual, wanted)
        && wanted.entries().all(|(key, wanted)| field(key, actual.get(key), wanted))
}

fn adds_none(closed: &[&str], actual: Json<'_>, wanted: Json<'_>) -> bool {
    closed.iter().all(|key| is_blank(actual.get(key)) || !is_blank(wanted.get(key)))
}

fn is_blank(value: Json<'_>) -> bool {
    value.is_null() || value.as_str() == Some("") || (value.is_list() && value.is_empty())
}

pub(super) fn field(key: &str, actual: Json<'_>, wanted: Json<'_>) -> bool {
    let by = |id: &str| {
        wanted.items().all(|wanted| {
            let mut namesakes = actual.items().filter(|item| item.get(id) == wanted.get(id)).peekable();
            namesakes.peek().is_some() && namesakes.all(|item| satisfies(item, wanted))
        })
    };
    match (key, wanted.r#type()) {
        (_, Type::Null) => true,
        _ if actual.is_null() && (is_blank(wanted) || (OMITTED.contains(&key) && (wanted == false || wanted == 0))) => {
            true
        }
        ("env", _) => by("name"),
        ("volumeMounts", _) => by("mountPath"),
        ("requests" | "limits", _) => wanted.entries().all(|(name, wanted)| same_amount(actual.get(name), wanted)),
        ("sizeLimit" | "divisor", _) => same_amount(actual, wanted),
        (_, Type::Object) => satisfies(actual, wanted),
        (_, Type::List) => {
            actual.items().len() == wanted.len()
                && actual.items().zip(wanted.items()).all(|(actual, wanted)| field("", actual, wanted))
        }
        _ => actual == wanted,
    }
}

fn same_amount(actual: Json<'_>, wanted: Json<'_>) -> bool {
    let amount = |value| Quantity::from_json(value).map(Quantity::ceil_milli);
    amount(actual) == amount(wanted)
}
