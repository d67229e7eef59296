//! `sidecar`: insists on containers, volumes, mounts and env entries, item by item.
//!
//! It trusts no "already injected" marker. An item that is missing is added, and one that has the
//! right name and other contents is replaced.

pub(super) mod compare;

use async_trait::async_trait;
use compare::{is_container, satisfies};
use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    api::{ContainerKind, Pod, Pool, shape, typed},
    framework::{Args, BuildError, Context, Error, Hook, Hooks, Phase, Plugin, Violation},
    json::{Path, items, quote, text},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Sidecar {
    init_containers: Vec<Value>,
    containers: Vec<Value>,
    volumes: Vec<Value>,
    /// For the pod's own containers, as is `env`.
    volume_mounts: Vec<Value>,
    env: Vec<Value>,
}

impl Sidecar {
    pub fn new(args: &Args) -> Result<Self, BuildError> {
        let sidecar: Self = args.parse()?;
        check::<core::Container>("initContainers", &sidecar.init_containers, &["name", "image"], &[])?;
        check::<core::Container>("containers", &sidecar.containers, &["name", "image"], &sidecar.init_containers)?;
        check::<core::Volume>("volumes", &sidecar.volumes, &["name"], &[])?;
        check::<core::VolumeMount>("volumeMounts", &sidecar.volume_mounts, &["mountPath", "name"], &[])?;
        check::<core::EnvVar>("env", &sidecar.env, &["name"], &[])?;
        let pod = json!({"spec": {"initContainers": sidecar.init_containers, "containers": sidecar.containers}});
        match shape::POD.check(&pod).into_iter().next() {
            Some((path, fault)) => Err(BuildError::new(Path(path.0[1..].to_vec()), fault)),
            None => Ok(sidecar),
        }
    }

    fn sidecars(&self) -> impl Iterator<Item = (ContainerKind, &Value)> {
        let init = self.init_containers.iter().map(|container| (ContainerKind::Init, container));
        init.chain(self.containers.iter().map(|container| (ContainerKind::App, container)))
    }

    /// Gives one of the pod's own containers its env entries and mounts.
    fn equip(&self, pod: &mut Pod, container: &Path, kind: ContainerKind) {
        for entry in &self.env {
            ensure(pod, container.clone().key("env"), "name", entry, usize::MAX, satisfies);
        }
        for mount in &self.volume_mounts {
            let has_volume = items(&pod.spec()["volumes"]).iter().any(|volume| volume["name"] == mount["name"]);
            // The API server allows no subPath in an ephemeral container.
            let is_allowed =
                kind != ContainerKind::Ephemeral || (mount["subPath"].is_null() && mount["subPathExpr"].is_null());
            if has_volume && is_allowed {
                ensure(pod, container.clone().key("volumeMounts"), "mountPath", mount, usize::MAX, satisfies);
            }
        }
    }
}

/// Checks one list of the arguments. The first of `required` is the list's key.
fn check<T: DeserializeOwned + Serialize>(
    list: &'static str,
    wanted: &[Value],
    required: &[&'static str],
    taken: &[Value],
) -> Result<(), BuildError> {
    for (index, item) in wanted.iter().enumerate() {
        let fault = |path: Path, message: String| BuildError::new(Path::from(list).index(index).join(path), message);
        typed::check_strictly::<T>(item).map_err(|(path, message)| fault(path, message))?;
        if let Some(&field) = required.iter().find(|field| text(&item[field]).is_empty()) {
            return Err(fault(field.into(), "is required".into()));
        }
        let key = required[0];
        if wanted[..index].iter().chain(taken).any(|earlier| earlier[key] == item[key]) {
            return Err(fault(key.into(), format!("{} is given twice", quote(&item[key]))));
        }
    }
    Ok(())
}

/// Makes every item of `list` that has the key of `wanted` agree with it, or inserts it at `place`.
/// Returns its index.
fn ensure(
    pod: &mut Pod,
    list: Path,
    key: &str,
    wanted: &Value,
    place: usize,
    agrees: fn(&Value, &Value) -> bool,
) -> usize {
    let namesakes = items(pod.get(&list)).iter().enumerate().filter(|(_, item)| item[key] == wanted[key]);
    let found: Vec<_> = namesakes.map(|(index, item)| (index, agrees(item, wanted))).collect();
    for &(index, _) in found.iter().filter(|(_, agrees)| !agrees) {
        pod.set(list.clone().index(index), wanted.clone());
    }
    found.first().map(|(index, _)| *index).unwrap_or_else(|| {
        pod.insert(list, place, wanted.clone());
        place
    })
}

#[async_trait]
impl Plugin for Sidecar {
    fn name(&self) -> &'static str {
        "sidecar"
    }

    fn hooks(&self) -> Hooks {
        let both = [Hook::CreatePod, Hook::UpdatePod];
        let edits_debug_containers = !self.env.is_empty() || !self.volume_mounts.is_empty();
        Hooks::mutate(if edits_debug_containers { &both } else { &both[..1] }) | Hooks::validate(&both)
    }

    fn injected_containers(&self) -> Vec<String> {
        self.sidecars().map(|(_, container)| text(&container["name"]).to_owned()).collect()
    }

    fn checks(&self) -> Vec<&'static str> {
        vec!["sidecar"]
    }

    async fn pre_create_pod(&self, cx: &mut Context<'_>, pod: &mut Pod, _: Option<&Pool>) -> Result<(), Error> {
        for volume in &self.volumes {
            ensure(pod, "spec.volumes".into(), "name", volume, usize::MAX, satisfies);
        }
        let is_own = |name: &str| !cx.is_injected(name) && self.sidecars().all(|(_, wanted)| wanted["name"] != name);
        let own = pod.containers().filter(|own| is_own(own.name()));
        for (path, kind) in own.map(|own| (own.path(), own.kind())).collect::<Vec<_>>() {
            self.equip(pod, &path, kind);
        }
        let misplaced = pod
            .containers()
            .filter(|own| self.sidecars().any(|(kind, wanted)| kind != own.kind() && wanted["name"] == own.name()));
        let (taken, violations): (Vec<_>, Vec<_>) = misplaced
            .map(|own| {
                let message = format!("{:?} is the name of a sidecar; rename this container", own.name());
                (own.json()["name"].clone(), Violation::new("sidecar", own.path().key("name"), message))
            })
            .unzip();
        let is_free = |wanted: &&Value| !taken.contains(&wanted["name"]);

        // Init containers go first, so that a proxy is up before the pod's own code runs.
        let (list, mut place) = (Path::from("spec.initContainers"), 0);
        for container in self.init_containers.iter().filter(is_free) {
            let mut index = ensure(pod, list.clone(), "name", container, place, is_container);
            if items(pod.get(&list)).iter().take(index).any(|earlier| is_own(text(&earlier["name"]))) {
                let late = pod.get(&list)[index].clone();
                pod.remove(list.clone().index(index));
                pod.insert(list.clone(), place, late);
                index = place;
            }
            place = place.max(index + 1);
        }
        for container in self.containers.iter().filter(is_free) {
            ensure(pod, "spec.containers".into(), "name", container, usize::MAX, is_container);
        }
        Error::violations(violations)
    }

    async fn pre_update_pod(
        &self,
        cx: &mut Context<'_>,
        pod: &mut Pod,
        old: &Pod,
        _: Option<&Pool>,
    ) -> Result<(), Error> {
        for path in pod.added_containers(old).map(|added| added.path()).collect::<Vec<_>>() {
            self.equip(pod, &path, ContainerKind::Ephemeral);
        }
        if cx.phase() == Phase::Mutate {
            return Ok(());
        }
        // An update can change nothing else of a container.
        let mut violations = Vec::new();
        for (_, wanted) in self.sidecars() {
            let named = |pod| Pod::containers(pod).find(|own| wanted["name"] == own.name());
            let Some(now) = named(pod) else { continue };
            let before = named(old).map_or(&Value::Null, |before| before.json());
            for field in ["image", "resources"] {
                if now.json()[field] != before[field] && !compare::field(field, &now.json()[field], &wanted[field]) {
                    violations.push(Violation::new(
                        "sidecar",
                        now.path().key(field),
                        format!("must be {} in this sidecar", quote(&wanted[field])),
                    ));
                }
            }
        }
        Error::violations(violations)
    }
}
