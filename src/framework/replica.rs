//! A pool is judged, and priced, by the pod that it would make.
//!
//! The scratch pod takes the API server's own path: requests from limits, LimitRange defaults, our
//! mutating hooks, both defaults again, and then the RuntimeClass. No edit of it reaches the pool.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicBool},
};

use serde_json::json;

use super::{
    chain::Pass,
    context::{Call, Purpose},
    error::Error,
    manager::Manager,
    plugin::{Hook, Phase},
    verdict::{Refusal, Report},
    violation::Violation,
};
use crate::{
    crds::policy::Mode,
    json::{Json, JsonBuf, Object, Path, Segment},
    objects::{ContainerKind, Kind, Pod, Pool, limits},
    resources::{PodCost, PodResources},
    review::Reason,
};

/// One pod of a pool, as it would be stored.
#[derive(Debug)]
pub(crate) struct Replica {
    pub pod: Pod,
    pub cost: PodCost,
}

impl Replica {
    fn of(mut pod: Pod) -> Self {
        pod.take_edits();
        Self { cost: cost(pod.spec_view()), pod }
    }
}

/// What one replica of a stored pool costs.
#[derive(Default)]
pub(crate) struct Price {
    pub cost: PodCost,
    /// Why the cost may be too low.
    pub failure: Option<String>,
}

/// A pool's pod before and after a change. There is none for a pool without a template.
#[derive(Debug, Default)]
pub(crate) struct Sizing {
    pub new: Option<Arc<Replica>>,
    pub old: Option<Arc<Replica>>,
    /// Whether the pool takes more of anything than it did.
    pub grows: bool,
    /// For a plugin that does something once in a request, however many counts are tried.
    pub tried: AtomicBool,
}

impl Sizing {
    /// The sizing of an update that leaves the old pool as it was.
    pub(super) fn before(&self) -> Self {
        Self { new: self.old.clone(), old: self.old.clone(), grows: false, tried: true.into() }
    }

    pub fn price(replica: Option<&Arc<Replica>>) -> PodCost {
        replica.map(|replica| replica.cost.clone()).unwrap_or_default()
    }
}

/// Which image the first container has: pods wait on one, and a claim swaps in the other.
#[derive(Clone, Copy, PartialEq)]
enum Image {
    Template,
    Idle,
}

impl Manager {
    /// Runs the pod hooks on the pods of `pool`, and prices them.
    pub(super) async fn size(
        &self,
        call: &Call,
        pool: &Pool,
        old: Option<&Pool>,
        notes: &mut Report,
    ) -> Result<Sizing, Refusal> {
        let call = &Call { dry_run: true, ..call.clone() };
        let inherits = old.is_some_and(|old| pool.replicas() <= old.replicas());
        let mut sizing = Sizing::default();
        for image in [Image::Template, Image::Idle] {
            let mut before = None;
            if let Some(old) = old
                && (image == Image::Template || inherits)
                && let Some(pod) = scratch(old, &call.namespace, image)
            {
                before = Some(self.stored_replica(call, old, pod).await.0);
            }
            let replica = self.judged_replica(call, pool, image, before.as_ref().filter(|_| inherits), notes).await?;
            if image == Image::Template {
                (sizing.new, sizing.old) = (replica.map(Arc::new), before.map(Arc::new));
            }
        }
        let (price, old_price) = (Sizing::price(sizing.new.as_ref()), Sizing::price(sizing.old.as_ref()));
        sizing.grows = old.is_none_or(|old| price.exceeds(pool.replicas(), &old_price, old.replicas()));
        Ok(sizing)
    }

    /// What one replica of a stored pool costs, whatever limits the pool is past.
    pub(crate) async fn price(&self, call: &Call, pool: &Pool) -> Price {
        let mut price = Price::default();
        let Some(pod) = pool.pod(&call.namespace) else { return price };
        for part in parts(&pod) {
            let (replica, failure) = self.stored_replica(call, pool, part).await;
            price.cost.add(&replica.cost);
            price.failure = price.failure.or(failure);
        }
        price
    }

    /// The pod of a pool that is in the cluster, whatever today's plugins make of it. If a step fails,
    /// the pod lacks only what that step would have added.
    async fn stored_replica(&self, call: &Call, pool: &Pool, mut pod: Pod) -> (Replica, Option<String>) {
        let maker = Call { purpose: Purpose::Price, ..call.as_operator() };
        let pass = Pass { pool: Some(pool), ..Pass::new(&maker, Phase::Mutate, Hook::CreatePod, None) };
        self.default_resources(call, &mut pod);
        let (given, mut notes) = (pod.clone(), Report::default());
        if let Err(refusal) = self.converge(&pass, &mut pod, &mut notes).await {
            notes.record(&refusal, Mode::Audit);
            pod = given;
        }
        let finished = self.finish(call, &mut pod).await;
        let failed_hook = notes.objections.into_iter().find(|objection| objection.reason == Reason::InternalError);
        let failure = failed_hook.map(|objection| format!("the plugin {} failed", objection.plugin));
        (Replica::of(pod), failure.or(finished.err().map(|error| error.to_string())))
    }

    async fn judged_replica(
        &self,
        call: &Call,
        pool: &Pool,
        image: Image,
        before: Option<&Replica>,
        notes: &mut Report,
    ) -> Result<Option<Replica>, Refusal> {
        let Some(mut pod) = scratch(pool, &call.namespace, image) else { return Ok(None) };
        let blame = |violations: &mut [Violation], pod: &Object| blame(violations, pod, pool, image);
        let old = before.map(|before| &before.pod);
        let pass =
            Pass { pool: Some(pool), blame: Some(&blame), ..Pass::new(call, Phase::Mutate, Hook::CreatePod, old) };
        self.default_resources(call, &mut pod);
        self.converge(&Pass { call: &call.as_operator(), ..pass }, &mut pod, notes).await?;
        // What the plugins add can take a pod past a limit that its template is within.
        if let Err((path, limit)) = limits::check(pod.view())
            && before.is_none_or(|before| limits::check(before.pod.view()).is_ok())
        {
            let excess = (Path::from("spec.template").join(path), format!("{limit}, with what poolgate's config adds"));
            Error::violations([Violation::too_large(excess)]).map_err(Refusal::own)?;
        }
        if let Err(error) = self.finish(call, &mut pod).await {
            self.settle(Refusal::own(error), Mode::Enforce, notes)?;
        }
        let mut replica = Replica::of(pod);
        self.run(&Pass { phase: Phase::Validate, ..pass }, &mut replica.pod, notes).await?;
        if let Some(class) = replica.pod.runtime_class().filter(|_| self.handle.backend().is_some())
            && let Ok(None) = self.handle.stored(Kind::RUNTIME_CLASS, "", class).await
        {
            notes.warn(format!(
                "the RuntimeClass {class:?} does not exist, and until it does the API server refuses this pool's pods"
            ));
        }
        Ok(Some(replica))
    }

    /// What the API server does between the mutating webhooks and the validating ones.
    async fn finish(&self, call: &Call, pod: &mut Pod) -> Result<(), Error> {
        self.default_resources(call, pod);
        if let Some(name) = pod.runtime_class()
            && let Some(class) = self.handle.get(Kind::RUNTIME_CLASS, "", name).await?
        {
            let scheduling = class.view().get("scheduling");
            pod.set("spec.overhead", class.view().get("overhead").get("podFixed"));
            fill_all(pod, &"spec.nodeSelector".into(), scheduling.get("nodeSelector"));
            for toleration in scheduling.get("tolerations").items() {
                pod.push("spec.tolerations", toleration);
            }
        }
        Ok(())
    }

    fn default_resources(&self, call: &Call, pod: &mut Pod) {
        let containers = pod.containers().filter(|container| container.kind() != ContainerKind::Ephemeral);
        let paths: Vec<_> = containers.map(|container| container.path().key("resources")).collect();
        for path in &paths {
            let limits = pod.at(path).get("limits").to_buf();
            fill_all(pod, &path.clone().key("requests"), limits.view());
        }
        default_pod_level_requests(pod);

        let ranges = self.handle.cache().list(Kind::LIMIT_RANGE, Some(&call.namespace));
        for range in ranges.iter().filter_map(|range| range.object().ok()) {
            let limits = range.view().get("spec").get("limits").items().rev();
            for item in limits.filter(|item| item.get("type") == "Container") {
                // The fallbacks are what the API server fills in when it stores a LimitRange.
                let sources = [
                    ("limits", "default"),
                    ("limits", "max"),
                    ("requests", "defaultRequest"),
                    ("requests", "default"),
                    ("requests", "max"),
                    ("requests", "min"),
                ];
                for (list, source) in sources {
                    for path in &paths {
                        fill_all(pod, &path.clone().key(list), item.get(source));
                    }
                }
            }
        }
    }
}

/// With pod-level limits, a missing pod-level request is the containers' total, or else the limit.
fn default_pod_level_requests(pod: &mut Pod) {
    let limits = pod.spec_view().get("resources").get("limits").to_buf();
    if limits.view().is_empty() {
        return;
    }
    let containers =
        JsonBuf::object(["containers", "initContainers"].map(|list| (list, pod.spec_view().get(list).to_buf())));
    let total = cost(containers.view());
    for name in ["cpu", "memory"] {
        pod.fill(Path::from("spec.resources.requests").key(name), json!(total.requests.get(name)));
    }
    fill_all(pod, &"spec.resources.requests".into(), limits.view());
}

fn fill_all(pod: &mut Pod, map: &Path, values: Json<'_>) {
    for (key, value) in values.entries() {
        if pod.at(map).get(key).is_null() {
            pod.set_json(map.clone().key(key.to_owned()), value.to_buf());
        }
    }
}

fn cost(spec: Json<'_>) -> PodCost {
    PodResources::of(spec).cost()
}

/// A pod with too many containers to edit at once, as several pods that share them out. Together they cost
/// no less than it does.
fn parts(pod: &Pod) -> impl Iterator<Item = Pod> + Send {
    let spec = pod.spec_view();
    let longest = ContainerKind::ALL.map(|kind| spec.get(kind.field()).len()).into_iter().max().unwrap_or(0);
    (0..longest.max(1)).step_by(limits::MAX_CONTAINERS).map(move |first| {
        let mut part = pod.clone();
        for list in ContainerKind::ALL.map(ContainerKind::field) {
            let containers = spec.get(list);
            if longest > limits::MAX_CONTAINERS && containers.is_list() {
                let own =
                    (first..containers.len()).take(limits::MAX_CONTAINERS).map(|index| containers.item(index).to_buf());
                part.set_json(Path::from("spec").key(list), JsonBuf::list(own));
            }
        }
        part.take_edits();
        part
    })
}

fn scratch(pool: &Pool, namespace: &str, image: Image) -> Option<Pod> {
    let mut pod = pool.pod(namespace)?;
    if image == Image::Idle {
        pod.set(first_image(), pool.idle_image()?).then_some(())?;
    }
    Some(pod)
}

fn first_image() -> Path {
    Path::from("spec.containers").index(0).key("image")
}

/// Rewrites paths in the scratch pod as paths in the pool. Hooks add and remove containers and
/// volumes, so those are found again by name.
fn blame(violations: &mut [Violation], pod: &Object, pool: &Pool, image: Image) {
    let template = pool.template().get("spec");
    let mut positions = HashMap::new();
    for list in ["initContainers", "containers", "ephemeralContainers", "volumes"] {
        for (index, item) in template.get(list).items().enumerate().rev() {
            positions.insert((list, item.get("name").text()), index);
        }
    }
    for Violation { path, message, .. } in violations {
        if let [Segment::Key(_), Segment::Key(list), Segment::Index(index), ..] = path.0.as_mut_slice()
            && let Some(name) = pod.view().get("spec").get(list).item(*index).get("name").as_str()
            && template.get(list).item(*index).get("name") != name
        {
            match positions.get(&(list.as_ref(), name)) {
                Some(position) => *index = *position,
                None => {
                    message.push_str(" (poolgate's config adds this; it is not in the template)");
                    path.0[2] = Segment::Key(format!("name={name}").into());
                }
            }
        }
        let is_idle_image = image == Image::Idle && *path == first_image();
        *path = if is_idle_image { "spec.idleImage".into() } else { Path::from("spec.template").join(path.clone()) };
    }
}
