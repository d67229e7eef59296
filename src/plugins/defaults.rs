//! `defaults`: fills the fields that are absent. It never overrides one, and never makes a valid
//! pod invalid.

mod annotations;
mod conflicts;

use async_trait::async_trait;
use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;
use serde_json::Value;

use super::sidecar::compare::is_closed;
use crate::{
    framework::{Args, BuildError, Context, Error, Hook, Hooks, Plugin},
    json::{JsonBuf, Path, Segment, entries},
    objects::{ContainerKind, Pod, Pool, shape, typed},
    workloads::scitix,
};

/// Objects whose fields exclude one another, and which are therefore filled whole or not at all.
const UNIONS: [&str; 7] =
    ["seccompProfile", "appArmorProfile", "livenessProbe", "readinessProbe", "startupProbe", "postStart", "preStop"];

/// These differ from one container to the next, or depend on the rest of the pod.
const PER_CONTAINER: [&str; 5] = ["name", "ports", "restartPolicy", "volumeMounts", "volumeDevices"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(default)]
    pod: Value,
    #[serde(default)]
    container: Value,
    #[serde(default)]
    pool: Value,
}

/// One field to fill.
struct Field {
    path: Path,
    value: JsonBuf,
}

pub(crate) struct Defaults {
    pod: Vec<Field>,
    container: Vec<Field>,
    pool: Vec<Field>,
}

impl Defaults {
    pub fn new(args: &Args) -> Result<Self, BuildError> {
        let Settings { pod, container, pool } = args.parse()?;
        let under = |key| move |(path, message): (Path, String)| BuildError::new(Path::from(key).join(path), message);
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

    fn fill_containers(&self, cx: &mut Context<'_>, pod: &mut Pod, paths: Vec<Path>) {
        for at in paths {
            for Field { path, value } in &self.container {
                let Some(container) = pod.container_at(&at) else { continue };
                if !container.view().at(path).is_null() {
                    continue;
                }
                let keys = keys(path);
                let is_sidecar = container.kind() != ContainerKind::Ephemeral && cx.is_injected(container.name());
                if (is_sidecar && is_closed(keys[0])) || conflicts::in_container(pod, container, &keys, value.view()) {
                    continue;
                }
                let stale = annotations::in_the_way(pod, Some(container), &keys, value.view());
                pod.set_json(at.clone().join(path.clone()), value.clone());
                remove_annotations(cx, pod, stale);
            }
        }
    }
}

fn remove_annotations(cx: &mut Context<'_>, pod: &mut Pod, keys: Vec<String>) {
    for key in keys {
        cx.warn(format!("the annotation {key} has no effect and is removed; set the profile in securityContext"));
        pod.remove(Path::from("metadata.annotations").key(key));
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

fn keys(path: &Path) -> Vec<&str> {
    path.0
        .iter()
        .filter_map(|segment| if let Segment::Key(key) = segment { Some(key.as_ref()) } else { None })
        .collect()
}

#[async_trait]
impl Plugin for Defaults {
    fn name(&self) -> &'static str {
        "defaults"
    }

    fn hooks(&self) -> Hooks {
        let needed = [
            (Hook::CreatePod, self.pod.len() + self.container.len()),
            (Hook::UpdatePod, self.container.len()),
            (Hook::CreatePool, self.pool.len()),
        ];
        Hooks::mutate(&needed.into_iter().filter(|(_, fields)| *fields > 0).map(|(hook, _)| hook).collect::<Vec<_>>())
    }

    async fn pre_create_pod(&self, cx: &mut Context<'_>, pod: &mut Pod, _: Option<&Pool>) -> Result<(), Error> {
        // Containers go first: they leave alone what the pod's author set for the whole pod.
        if !self.container.is_empty() {
            self.fill_containers(cx, pod, pod.containers().map(|container| container.path()).collect());
        }
        for Field { path, value } in &self.pod {
            let keys = keys(path);
            let is_filled = pod.at(path).is_null()
                && !conflicts::in_pod(pod, &keys, value.view())
                && pod.set_json(path.clone(), value.clone());
            if is_filled {
                remove_annotations(cx, pod, annotations::in_the_way(pod, None, &keys, value.view()));
            }
            // The API server has derived these from having no class, and would refuse a mismatch.
            if is_filled && keys == ["spec", "priorityClassName"] {
                pod.remove("spec.priority");
                pod.remove("spec.preemptionPolicy");
            }
        }
        Ok(())
    }

    async fn pre_update_pod(
        &self,
        cx: &mut Context<'_>,
        pod: &mut Pod,
        old: &Pod,
        _: Option<&Pool>,
    ) -> Result<(), Error> {
        self.fill_containers(cx, pod, pod.added_containers(old).map(|container| container.path()).collect());
        Ok(())
    }

    async fn pre_create_pool(&self, _: &mut Context<'_>, pool: &mut Pool) -> Result<(), Error> {
        let is_owned = pool.has_controller();
        for Field { path, value } in &self.pool {
            let keys = keys(path);
            // An owner would patch its spec back, and half a template is no template.
            let is_off_limits = (is_owned && keys.starts_with(&["spec"]))
                || (keys.starts_with(&["spec", "template"]) && pool.template_view().is_null());
            if !is_off_limits {
                pool.fill(path.clone(), value.view());
            }
        }
        Ok(())
    }
}
