//! The plugin's arguments, checked and taken apart into single fields.

use k8s_openapi::api::core::v1 as core;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::conflicts;
use crate::{
    framework::BuildError,
    json::{JsonBuf, Path, Segment, entries},
    objects::{api_defaults, shape, typed},
    workloads::scitix,
};

/// Objects whose fields exclude one another, and which are therefore filled whole or not at all.
const UNIONS: [&str; 7] =
    ["seccompProfile", "appArmorProfile", "livenessProbe", "readinessProbe", "startupProbe", "postStart", "preStop"];

/// These differ from one container to the next, or depend on the rest of the pod.
const PER_CONTAINER: [&str; 5] = ["name", "ports", "restartPolicy", "volumeMounts", "volumeDevices"];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Objects {
    /// Fields of a pod.
    pub pod: Value,
    /// Fields of each container.
    pub container: Value,
    /// Fields of a SandboxPool.
    pub pool: Value,
}

pub(super) struct Field {
    pub path: Path,
    pub value: JsonBuf,
}

pub(super) struct Fields {
    pub pod: Vec<Field>,
    pub container: Vec<Field>,
    pub pool: Vec<Field>,
}

impl Fields {
    /// `at` is their place in the arguments.
    pub fn new(Objects { pod, container, pool }: Objects, at: &Path) -> Result<Self, BuildError> {
        let under = |key: &'static str| {
            move |(path, message): (Path, String)| BuildError::new(at.clone().key(key).join(path), message)
        };
        let first = |faults: Vec<(Path, String)>| faults.into_iter().next().map_or(Ok(()), Err);
        if !pod.is_null() {
            first(shape::POD.check(JsonBuf::from(&pod).view()))
                .and_then(|()| typed::check_strictly::<core::Pod>(&pod))
                .map_err(under("pod"))?;
        }
        if !pool.is_null() {
            first(scitix::sandbox_pool().check_types(JsonBuf::from(&pool).view())).map_err(under("pool"))?;
        }
        if !container.is_null() {
            first(shape::CONTAINER.check(JsonBuf::from(&container).view()))
                .and_then(|()| typed::check_strictly::<core::Container>(&container))
                .map_err(under("container"))?;
        }
        if let Some(key) = PER_CONTAINER.into_iter().find(|key| !container[key].is_null()) {
            return Err(under("container")((
                key.into(),
                "cannot have a default; the sidecar plugin adds containers and mounts".into(),
            )));
        }
        if let Some(key) =
            ["containers", "initContainers", "ephemeralContainers"].into_iter().find(|key| !pod["spec"][key].is_null())
        {
            return Err(under("pod")((
                Path::from("spec").key(key),
                "cannot have a default; use args.container, or the sidecar plugin".into(),
            )));
        }
        if let Some(name) = conflicts::unpaired_resource(JsonBuf::from(&container["resources"]).view()) {
            let path = Path::from("resources.requests").key(name.to_owned());
            return Err(under("container")((
                path,
                "must equal its limit, as this resource cannot be overcommitted".into(),
            )));
        }
        Ok(Self { pod: fields(&pod), container: fields(&container), pool: fields(&pool) })
    }

    /// Those that no pod lacks by the time that a webhook sees it.
    pub fn filled_by_api_server(&self) -> Vec<String> {
        let is_in_spec =
            |field: &&Field| matches!(keys(&field.path)[..], ["spec", key] if api_defaults::IN_SPEC.contains(&key));
        let is_in_container = |field: &&Field| api_defaults::IN_CONTAINER.contains(&keys(&field.path)[0]);
        let of_pod = self.pod.iter().filter(is_in_spec).map(|field| format!("pod.{}", field.path));
        let of_container =
            self.container.iter().filter(is_in_container).map(|field| format!("container.{}", field.path));
        of_pod.chain(of_container).collect()
    }
}

/// The leaves of `defaults`. A list is a leaf.
fn fields(defaults: &Value) -> Vec<Field> {
    let mut leaves = Vec::new();
    for (key, value) in entries(defaults).filter(|(_, value)| !value.is_null()) {
        let path = Path::default().key(key.clone());
        if value.is_object() && !UNIONS.contains(&key.as_str()) {
            leaves
                .extend(fields(value).into_iter().map(|field| Field { path: path.clone().join(field.path), ..field }));
        } else {
            leaves.push(Field { path, value: value.into() });
        }
    }
    leaves
}

pub(super) fn keys(path: &Path) -> Vec<&str> {
    path.0
        .iter()
        .filter_map(|segment| if let Segment::Key(key) = segment { Some(key.as_ref()) } else { None })
        .collect()
}
