//! `defaults`: fills the fields that are absent, and never makes a valid pod invalid by that. Its `overrides` are set
//! whatever the object says.

mod annotations;
mod conflicts;
mod fields;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use self::fields::{Field, Fields, Objects, keys};
use super::sidecar::compare::is_closed;
use crate::{
    framework::{Args, BuildError, Context, Error, Hook, Hooks, Plugin},
    json::Path,
    objects::{ContainerKind, Pod, Pool},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DefaultsArgs {
    /// Fields that a pod gets if it has not set them.
    pod: Value,
    /// Fields that each container gets if it has not set them.
    container: Value,
    /// Fields that a SandboxPool gets if it has not set them.
    pool: Value,
    /// Fields that are set whatever the object says.
    overrides: Option<Objects>,
}

pub(crate) struct Defaults {
    defaults: Fields,
    overrides: Fields,
}

impl Defaults {
    pub fn new(args: &Args) -> Result<Self, BuildError> {
        let DefaultsArgs { pod, container, pool, overrides } = args.parse()?;
        let defaults = Fields::new(Objects { pod, container, pool }, &Path::default())?;
        let fields = defaults.filled_by_api_server().join(", ");
        if !fields.is_empty() {
            tracing::warn!(
                fields,
                "the API server fills these before `defaults` sees a pod; move them to args.overrides"
            );
        }
        Ok(Self { defaults, overrides: Fields::new(overrides.unwrap_or_default(), &"overrides".into())? })
    }

    /// A sidecar must stay as its own config has it.
    fn override_containers(&self, cx: &mut Context<'_>, pod: &mut Pod, paths: &[Path]) {
        for at in paths {
            for Field { path, value } in &self.overrides.container {
                let Some(container) = pod.container_at(at) else { continue };
                let keys = keys(path);
                let is_sidecar = container.kind() != ContainerKind::Ephemeral && cx.is_injected(container.name());
                let is_taken = is_closed(keys[0]) || !container.view().at(path).is_null();
                if (is_sidecar && is_taken) || conflicts::has_no_such_field(container, &keys) {
                    continue;
                }
                let stale = annotations::in_the_way(pod, Some(container), &keys, value.view());
                pod.set_json(at.clone().join(path.clone()), value.clone());
                remove_annotations(cx, pod, stale);
            }
        }
    }

    fn fill_containers(&self, cx: &mut Context<'_>, pod: &mut Pod, paths: Vec<Path>) {
        for at in paths {
            for Field { path, value } in &self.defaults.container {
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

/// Sets a field of the pod itself, and takes away what would then disagree with it.
fn set_in_pod(cx: &mut Context<'_>, pod: &mut Pod, Field { path, value }: &Field) {
    if !pod.set_json(path.clone(), value.clone()) {
        return;
    }
    let keys = keys(path);
    remove_annotations(cx, pod, annotations::in_the_way(pod, None, &keys, value.view()));
    // The API server has derived these from the class that the pod had, and would refuse a mismatch.
    if keys == ["spec", "priorityClassName"] {
        pod.remove("spec.priority");
        pod.remove("spec.preemptionPolicy");
    }
}

/// An owner would patch its spec back, and half a template is no template.
fn is_off_limits(pool: &Pool, path: &Path) -> bool {
    let keys = keys(path);
    (pool.has_controller() && keys.starts_with(&["spec"]))
        || (keys.starts_with(&["spec", "template"]) && pool.template_view().is_null())
}

#[async_trait]
impl Plugin for Defaults {
    fn name(&self) -> &'static str {
        "defaults"
    }

    fn hooks(&self) -> Hooks {
        let Self { defaults, overrides } = self;
        let for_containers = defaults.container.len() + overrides.container.len();
        let needed = [
            (Hook::CreatePod, defaults.pod.len() + overrides.pod.len() + for_containers),
            (Hook::UpdatePod, for_containers),
            (Hook::CreatePool, defaults.pool.len() + overrides.pool.len()),
            (Hook::UpdatePool, overrides.pool.len()),
        ];
        Hooks::mutate(&needed.into_iter().filter(|(_, fields)| *fields > 0).map(|(hook, _)| hook).collect::<Vec<_>>())
    }

    async fn pre_create_pod(&self, cx: &mut Context<'_>, pod: &mut Pod, _: Option<&Pool>) -> Result<(), Error> {
        // Containers go first: their defaults leave alone what the pod's author set for the whole pod.
        if !self.defaults.container.is_empty() || !self.overrides.container.is_empty() {
            let containers: Vec<_> = pod.containers().map(|container| container.path()).collect();
            self.override_containers(cx, pod, &containers);
            self.fill_containers(cx, pod, containers);
        }
        for field in &self.overrides.pod {
            set_in_pod(cx, pod, field);
        }
        for field in &self.defaults.pod {
            if pod.at(&field.path).is_null() && !conflicts::in_pod(pod, &keys(&field.path), field.value.view()) {
                set_in_pod(cx, pod, field);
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
        let added: Vec<_> = pod.added_containers(old).map(|container| container.path()).collect();
        self.override_containers(cx, pod, &added);
        self.fill_containers(cx, pod, added);
        Ok(())
    }

    async fn pre_create_pool(&self, _: &mut Context<'_>, pool: &mut Pool) -> Result<(), Error> {
        for Field { path, value } in &self.overrides.pool {
            if !is_off_limits(pool, path) {
                pool.set_json(path.clone(), value.clone());
            }
        }
        for Field { path, value } in &self.defaults.pool {
            if !is_off_limits(pool, path) {
                pool.fill(path.clone(), value.view());
            }
        }
        Ok(())
    }

    /// Only a field that the update changes is overridden, so that no routine update starts a rollout.
    async fn pre_update_pool(&self, _: &mut Context<'_>, pool: &mut Pool, old: &Pool) -> Result<(), Error> {
        for Field { path, value } in &self.overrides.pool {
            if pool.at(path) != old.at(path) && !is_off_limits(pool, path) {
                pool.set_json(path.clone(), value.clone());
            }
        }
        Ok(())
    }
}
