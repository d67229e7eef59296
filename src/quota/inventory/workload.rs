//! What a quota needs to know of one workload, in about half a kilobyte.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;

use super::id::Id;
use crate::{
    engine::Manager,
    metrics::METRICS,
    objects::{Kind, Pod, Pool, Role, Stored, USER_ANNOTATION, is_dns_name, selector::PackedLabels},
    plugins::Placement,
    resources::{PodCost, Volume},
    scheduling,
    store::Cache,
    workloads,
};

/// For the hooks of one workload. Many are priced at once, so those that hang wait together.
const PRICING: Duration = Duration::from_secs(2);
/// A workload with more text than this may take long to price.
const LARGE: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Workload {
    pub id: Id,
    pub uid: Box<str>,
    /// The resourceVersion at which it came to be as it is here.
    pub version: u64,
    pub labels: PackedLabels,
    pub user: Option<Arc<str>>,
    /// What it says of its controller, with the uid. Anyone can write that.
    pub owner: Option<(Id, Box<str>)>,
    /// What it takes its template from.
    pub references: Vec<Id>,
    pub replicas: u32,
    /// Of one replica. A template that it refers to may raise it.
    pub price: PodCost,
    /// Empty if a replica is one pod. Otherwise, how many pods of which price it has.
    pub sets: Box<[(u32, PodCost)]>,
    /// The claim templates of each replica.
    pub volumes: Box<[Volume]>,
    /// In one of its pods.
    pub containers: usize,
    /// Whether it counts under `pools`.
    pub is_pool: bool,
    pub expires_at: Option<Timestamp>,
}

impl Workload {
    /// Whether they are the same but for the version.
    pub fn is_like(&self, other: &Self) -> bool {
        *self == Self { version: self.version, ..other.clone() }
    }

    /// The name of the claim template that a volume claim is from. Controllers name it for both.
    pub(super) fn template_of(&self, claim: &str) -> Option<Box<str>> {
        let names = self.volumes.iter().map(|volume| &volume.name);
        names
            .filter(|name| claim.starts_with(&format!("{name}-{}", self.id.name())))
            .max_by_key(|name| name.len())
            .cloned()
    }

    /// `pod` is one of its pods, as it would be stored. `sets` has the count and the price of each set in a replica.
    pub fn of(pool: &Pool, namespace: &str, pod: Option<&Pod>, mut sets: Vec<(u32, PodCost)>, cache: &Cache) -> Self {
        let mut price = PodCost::default();
        sets.iter().for_each(|(count, each)| price.add(&each.times(*count)));
        if let [(1, only)] = sets.as_slice() {
            price = only.clone();
            sets.clear();
        }
        let layout = pool.layout();
        // Its controller replaces each pod's node affinity with the name of a node.
        if matches!(layout.role, Role::Daemon) {
            price.nodes = price.nodes.and_then(|nodes| nodes.without_affinity()).map(Arc::new);
        }
        let references = (layout.references)(pool.view()).into_iter().filter(|(_, name)| is_dns_name(name));
        let owner = pool.controller().filter(|_| layout.may_have_owner()).map(|owner| {
            let [api_version, kind, name, uid] = ["apiVersion", "kind", "name", "uid"].map(|key| owner.get(key).text());
            (Id::of_reference(namespace, api_version, kind, name), uid.into())
        });
        // The controller of an owner that is being deleted makes nothing more, and its children may be orphaned.
        let is_going = layout.role.has_children() && !pool.meta("deletionTimestamp").is_empty();
        let replicas = match layout.role {
            _ if is_going || pool.pod_sets().iter().all(|set| set.pods == 0) => 0,
            Role::Schedule { .. } => 0,
            Role::Daemon => eligible_nodes(pool, pod, cache),
            _ => pool.replicas(),
        };
        Self {
            id: Id::new(namespace, layout.kind, pool.meta("name")),
            uid: pool.meta("uid").into(),
            version: pool.meta("resourceVersion").parse().unwrap_or(0),
            labels: pool.metadata().get("labels").entries().map(|(key, value)| (key, value.text())).collect(),
            user: pool.annotation(USER_ANNOTATION).filter(|_| !matches!(layout.role, Role::Template)).map(Arc::from),
            owner,
            references: references.map(|(kind, name)| Id::new(namespace, kind, name)).collect(),
            replicas,
            price,
            sets: sets.into(),
            volumes: pool.volumes(),
            containers: pod.map_or(0, |pod| pod.containers().count()),
            // Or else each old revision of an orphaned Deployment would be one.
            is_pool: layout.is_pool
                && !is_going
                && !pool.is_inactive()
                && (replicas > 0 || !matches!(layout.role, Role::Child)),
            expires_at: layout.count.expires_at(pool.view()).filter(|_| replicas > 0),
        }
    }

    /// With whether its price is exact. If a plugin fails, it costs what the others make of it.
    pub async fn of_stored(manager: &Manager, kind: &workloads::WorkloadKind, stored: &Stored) -> (Arc<Self>, bool) {
        let pool = kind.pool(stored.unparsed());
        let mut price = Default::default();
        // A template that it gives beside a reference is one that its controller ignores.
        if !kind.controller.has_references() {
            let pricing = Box::pin(manager.price(&pool, PRICING));
            price =
                if stored.text().len() > LARGE { scheduling::blocking_future(pricing).await } else { pricing.await };
        }
        if let Some(why) = &price.failure {
            METRICS.reconcile_errors.get_or_create(&[("controller", "quota")]).inc();
            let (namespace, name) = (stored.namespace(), stored.name());
            tracing::warn!(kind = pool.kind().name, namespace, name, why, "a workload's price may be too low");
        }
        let workload = Self::of(&pool, stored.namespace(), price.pod.as_ref(), price.sets, manager.handle().cache());
        (Arc::new(workload), price.failure.is_none())
    }
}

/// The controller's own count is taken when it is current, since that follows the nodes as they come and go.
fn eligible_nodes(daemon_set: &Pool, pod: Option<&Pod>, cache: &Cache) -> u32 {
    let status = daemon_set.view().get("status");
    let generation = daemon_set.metadata().get("generation");
    if !generation.is_null() && status.get("observedGeneration") == generation {
        return status.get("desiredNumberScheduled").as_count();
    }
    let are_nodes_known = if cache.is_offline() { cache.len(Kind::NODE) > 0 } else { cache.is_synced(Kind::NODE) };
    let Some(placement) = pod.filter(|_| are_nodes_known).map(Placement::of) else { return 1 };
    cache.nodes().iter().filter(|(name, node)| placement.allows(name, node)).count().try_into().unwrap_or(u32::MAX)
}
