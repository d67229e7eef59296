//! `sidecar`: insists on containers, volumes, mounts and env entries, item by item.
//!
//! It trusts no "already injected" marker. An item that is missing is added, and one that has the
//! right name and other contents is replaced.

pub(super) mod compare;

use async_trait::async_trait;
use compare::{Open, is_container, satisfies};
use k8s_openapi::api::core::v1 as core;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    framework::{Args, BuildError, Context, Error, Hook, Hooks, Phase, Plugin, Violation},
    json::{Json, JsonBuf, Path, quote, text},
    objects::{ContainerKind, Pod, Pool, shape, typed},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct SidecarArgs {
    /// Added to every pod. One with restartPolicy Always is a native sidecar.
    init_containers: Vec<Value>,
    /// Added to every pod.
    containers: Vec<Value>,
    /// Added to every pod.
    volumes: Vec<Value>,
    /// Added to the pod's own containers.
    volume_mounts: Vec<Value>,
    /// Added to the pod's own containers.
    env: Vec<Value>,
    /// The fields of an added container that another webhook may change.
    others_may_change: Vec<Open>,
}

pub(crate) struct Sidecar {
    init_containers: Vec<JsonBuf>,
    containers: Vec<JsonBuf>,
    volumes: Vec<JsonBuf>,
    /// For the pod's own containers, as is `env`.
    volume_mounts: Vec<JsonBuf>,
    env: Vec<JsonBuf>,
    others_may_change: Vec<Open>,
}

impl Sidecar {
    pub fn new(args: &Args) -> Result<Self, BuildError> {
        let SidecarArgs { init_containers, containers, volumes, volume_mounts, env, others_may_change } =
            args.parse()?;
        let sidecar = Self {
            init_containers: check::<core::Container>("initContainers", &init_containers, &["name", "image"], &[])?,
            containers: check::<core::Container>("containers", &containers, &["name", "image"], &init_containers)?,
            volumes: check::<core::Volume>("volumes", &volumes, &["name"], &[])?,
            volume_mounts: check::<core::VolumeMount>("volumeMounts", &volume_mounts, &["mountPath", "name"], &[])?,
            env: check::<core::EnvVar>("env", &env, &["name"], &[])?,
            others_may_change,
        };
        let pod = JsonBuf::from(&json!({"spec": {"initContainers": init_containers, "containers": containers}}));
        match shape::POD.check(pod.view()).into_iter().next() {
            Some((path, fault)) => Err(BuildError::new(Path(path.0[1..].to_vec()), fault)),
            None => Ok(sidecar),
        }
    }

    fn sidecars(&self) -> impl Iterator<Item = (ContainerKind, Json<'_>)> {
        let init = self.init_containers.iter().map(|container| (ContainerKind::Init, container.view()));
        init.chain(self.containers.iter().map(|container| (ContainerKind::App, container.view())))
    }

    /// The fields in which this sidecar may differ from the config. A pod's author is not one of the others.
    fn open_fields(&self, cx: &Context<'_>, sidecar: &JsonBuf) -> &[Open] {
        let is_ours = cx.phase() == Phase::Validate || cx.was_injected_earlier(sidecar.view().get("name").text());
        if is_ours { &self.others_may_change } else { &[] }
    }

    /// Gives the pod's own containers their env entries and mounts.
    fn equip(&self, pod: &mut Pod, containers: Vec<(Path, ContainerKind)>) {
        let volumes = pod.spec_view().get("volumes");
        let has_volume =
            |mount: &&JsonBuf| volumes.items().any(|volume| volume.get("name") == mount.view().get("name"));
        let mounts: Vec<_> = self.volume_mounts.iter().filter(has_volume).collect();
        for (container, kind) in containers {
            let env = container.clone().key("env");
            for (index, entry) in self.env.iter().enumerate() {
                // The entries after it may expand it too, so it goes before whatever expands them.
                let place = first_to_expand(pod.at(&env), &self.env[index..]);
                ensure(pod, env.clone(), "name", entry, place, satisfies);
            }
            for mount in &mounts {
                // The API server allows no subPath in an ephemeral container.
                let has_sub_path = ["subPath", "subPathExpr"].iter().any(|field| !mount.view().get(field).is_null());
                if kind != ContainerKind::Ephemeral || !has_sub_path {
                    ensure(pod, container.clone().key("volumeMounts"), "mountPath", mount, usize::MAX, satisfies);
                }
            }
        }
    }
}

/// The place of the first entry of `env` whose value has `$(NAME)` for one of `entries`, or else the end.
fn first_to_expand(env: Json<'_>, entries: &[JsonBuf]) -> usize {
    let references: Vec<_> = entries.iter().map(|entry| format!("$({})", entry.view().get("name").text())).collect();
    let expands = |own: Json<'_>| references.iter().any(|reference| own.get("value").text().contains(reference));
    env.items().position(expands).unwrap_or(usize::MAX)
}

/// Checks one list of the arguments. The first of `required` is the list's key.
fn check<T: DeserializeOwned + Serialize>(
    list: &'static str,
    wanted: &[Value],
    required: &[&'static str],
    taken: &[Value],
) -> Result<Vec<JsonBuf>, BuildError> {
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
    Ok(wanted.iter().map(JsonBuf::from).collect())
}

/// Makes every item of `list` that has the key of `wanted` agree with it, or inserts it at `place`.
/// Returns its index.
fn ensure(
    pod: &mut Pod,
    list: Path,
    key: &str,
    wanted: &JsonBuf,
    place: usize,
    agrees: impl Fn(Json<'_>, Json<'_>) -> bool,
) -> usize {
    let namesakes = pod.at(&list).items().enumerate().filter(|(_, item)| item.get(key) == wanted.view().get(key));
    let found: Vec<_> = namesakes.map(|(index, item)| (index, agrees(item, wanted.view()))).collect();
    for &(index, _) in found.iter().filter(|(_, agrees)| !agrees) {
        pod.set_json(list.clone().index(index), wanted.clone());
    }
    found.first().map(|(index, _)| *index).unwrap_or_else(|| {
        pod.insert_json(list, place, wanted.clone());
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
        self.sidecars().map(|(_, container)| container.get("name").text().to_owned()).collect()
    }

    fn checks(&self) -> Vec<&'static str> {
        vec!["sidecar"]
    }

    async fn pre_create_pod(&self, cx: &mut Context<'_>, pod: &mut Pod, _: Option<&Pool>) -> Result<(), Error> {
        for volume in &self.volumes {
            ensure(pod, "spec.volumes".into(), "name", volume, usize::MAX, satisfies);
        }
        let is_own =
            |name: &str| !cx.is_injected(name) && self.sidecars().all(|(_, wanted)| wanted.get("name") != name);
        let own = pod.containers().filter(|own| is_own(own.name()));
        let own = own.map(|own| (own.path(), own.kind())).collect();
        self.equip(pod, own);
        let misplaced = pod
            .containers()
            .filter(|own| self.sidecars().any(|(kind, wanted)| kind != own.kind() && wanted.get("name") == own.name()));
        let (taken, violations): (Vec<_>, Vec<_>) = misplaced
            .map(|own| {
                let message = format!("{:?} is the name of a sidecar; rename this container", own.name());
                (own.name().to_owned(), Violation::new("sidecar", own.path().key("name"), message))
            })
            .unzip();
        let is_free = |wanted: &&JsonBuf| taken.iter().all(|name| wanted.view().get("name").text() != name);

        // Init containers go first, so that a proxy is up before the pod's own code runs.
        let list = Path::from("spec.initContainers");
        let mut place = 0;
        for container in self.init_containers.iter().filter(is_free) {
            let open = self.open_fields(cx, container);
            let mut index =
                ensure(pod, list.clone(), "name", container, place, |own, ours| is_container(own, ours, open));
            if pod.at(&list).items().take(index).any(|earlier| is_own(earlier.get("name").text())) {
                let late = pod.at(&list).item(index).to_buf();
                pod.remove(list.clone().index(index));
                pod.insert_json(list.clone(), place, late);
                index = place;
            }
            place = place.max(index + 1);
        }
        for container in self.containers.iter().filter(is_free) {
            let open = self.open_fields(cx, container);
            ensure(pod, "spec.containers".into(), "name", container, usize::MAX, |own, ours| {
                is_container(own, ours, open)
            });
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
        let added = pod.added_containers(old).map(|added| (added.path(), added.kind())).collect();
        self.equip(pod, added);
        if cx.phase() == Phase::Mutate {
            return Ok(());
        }
        // An update can change nothing else of a container.
        let mut violations = Vec::new();
        for (_, wanted) in self.sidecars() {
            let named = |pod| Pod::containers(pod).find(|own| wanted.get("name") == own.name());
            let Some(now) = named(pod) else { continue };
            let before = named(old).map_or(Json::NULL, |before| before.view());
            for field in ["image", "resources"] {
                let actual = now.view().get(field);
                if actual != before.get(field) && !compare::field(field, actual, wanted.get(field)) {
                    violations.push(Violation::new(
                        "sidecar",
                        now.path().key(field),
                        format!("must be {} in this sidecar", quote(wanted.get(field))),
                    ));
                }
            }
        }
        Error::violations(violations)
    }
}
