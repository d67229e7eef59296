//! The workloads of a cluster at one moment, and the status that they give a quota.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

use super::{
    book::Book,
    charges::Charges,
    claim::Charge,
    inventory::{Inventory, Items},
    item::{Id, REPLICAS},
    pending::Pending,
    prices,
    prices::Prices,
    resource::{Reservation, SandboxQuota},
    versions::Versions,
};
use crate::{
    engine::Manager,
    objects::{Key, PodSummary, SCITIX, Stored, selector::Labels},
    resources::{Quantity, ResourceList},
    store::{Cache, OwnedPods, Snapshot},
};

/// What the workloads of one quota cost, in each namespace that has any.
pub(crate) type Shares = HashMap<String, ResourceList>;

pub(crate) struct Usage {
    pub(super) snapshot: Snapshot,
    /// By uid, or for pools from files, by namespace and name.
    pools: HashMap<String, Counted>,
    names: HashSet<Key>,
    pub(super) items: Items,
    /// The objects with no owner, and the owners that others name, by namespace.
    groups: BTreeMap<String, BTreeSet<Id>>,
    pods: OwnedPods,
    /// `None` if they could not be read. The namespace then counts in every quota.
    namespace_labels: HashMap<String, Option<Labels>>,
    now: Timestamp,
}

pub(super) struct Counted {
    stored: Arc<Stored>,
    charge: Charge,
    /// If not, its reservations stay, since they may hold what `charge` lacks.
    is_exact: bool,
    pods: Vec<Arc<PodSummary>>,
}

impl Counted {
    pub fn new(cache: &Cache, stored: &Arc<Stored>, prices: &Prices) -> Self {
        let priced = prices.of(stored);
        Self {
            stored: stored.clone(),
            charge: Charge { labels: stored.labels().clone(), replicas: priced.replicas, price: priced.each },
            is_exact: priced.retry_at.is_none(),
            pods: cache.pods().of_pool(stored.namespace(), stored.name()),
        }
    }

    pub fn labels(&self) -> &Labels {
        &self.charge.labels
    }

    /// The larger of what it asks for and what it has: claimed pods outlive a scale-down.
    pub fn amount(&self, key: &str) -> Quantity {
        let held = self.pods.iter().fold(Quantity::ZERO, |sum, pod| match key {
            REPLICAS => sum + 1.into(),
            _ => sum + pod.cost.by_quota_key(key).unwrap_or_default(),
        });
        self.charge.amount(key).max(held)
    }
}

impl Usage {
    pub async fn take(manager: &Manager, mut snapshot: Snapshot, prices: &mut Prices) -> Self {
        let handle = manager.handle();
        prices.refresh(manager, &snapshot.objects).await;
        let mut pools = HashMap::new();
        for stored in &snapshot.objects {
            pools.insert(prices::id(stored), Counted::new(handle.cache(), stored, prices));
        }

        let items = Inventory::of(handle.cache()).read().clone();
        snapshot.deleted.extend(items.tombstones.iter().map(|uid| uid.to_string()));
        let mut groups = BTreeMap::<String, BTreeSet<Id>>::new();
        for item in items.iter() {
            let group = item.demand.owner.as_ref().map_or(&item.id, |owner| &owner.id);
            groups.entry(item.id.namespace().to_owned()).or_default().insert(group.clone());
        }
        let pods = if groups.is_empty() { OwnedPods::default() } else { OwnedPods::take(handle.cache().pods()) };

        let mut namespace_labels = HashMap::new();
        let of_pools = snapshot.objects.iter().map(|pool| pool.namespace());
        for namespace in groups.keys().map(String::as_str).chain(of_pools).collect::<BTreeSet<_>>() {
            namespace_labels.insert(namespace.to_owned(), handle.namespace_labels(namespace).await.ok());
        }
        let names = snapshot.objects.iter().map(|pool| pool.key()).collect();
        Self { snapshot, pools, names, items, groups, pods, namespace_labels, now: Timestamp::now() }
    }

    /// Whether another count could give more with no change in the cluster.
    pub(super) fn is_exact(&self) -> bool {
        self.pools.values().all(|pool| pool.is_exact) && self.namespace_labels.values().all(Option::is_some)
    }

    /// When the next object gives its room back by itself.
    pub(super) fn next_expiry(&self) -> Option<Timestamp> {
        self.items.iter().filter_map(|item| item.expires_at).filter(|time| *time > self.now).min()
    }

    /// What the quota's workloads cost.
    pub fn used(&self, quota: &SandboxQuota) -> ResourceList {
        total(quota, self.shares(quota).values())
    }

    pub(super) fn shares(&self, quota: &SandboxQuota) -> Shares {
        let keys = quota.keys();
        let mut shares = Shares::new();
        for (namespace, groups) in self.groups.iter().filter(|(namespace, _)| self.is_in(quota, namespace)) {
            shares.insert(namespace.clone(), self.charges(quota, &[]).total(groups, &keys));
        }
        for pool in self.pools.values().filter(|pool| self.selects(quota, pool)) {
            let cost = keys.iter().map(|key| (key, pool.amount(key))).collect();
            shares.entry(pool.stored.namespace().to_owned()).or_default().add(&cost);
        }
        shares
    }

    /// Gives the quota its usage, and takes away the reservations that this covers or whose ids are `released`.
    pub fn count(&self, book: &Book, used: &ResourceList, released: &HashSet<String>) -> SandboxQuota {
        let before = book.quota();
        let mut quota = before.clone();
        let status = quota.status.get_or_insert_default();
        status.used = used.clone();
        status.withheld = ResourceList::default();
        status.observed_generation = before.metadata.generation;
        status.reservations.retain(|reservation| {
            let is_gone = self.snapshot.deleted.contains(&reservation.uid) || released.contains(&reservation.id);
            !is_gone && !self.counts_result_of(before, reservation)
        });
        if status.reservations.is_empty() {
            status.reserved_versions = Versions::default();
        }
        let withheld = self.withheld(book, &Book::from(quota.clone()));
        quota.status.get_or_insert_default().withheld = withheld;
        quota
    }

    /// For `status.countedVersions`.
    pub fn versions(&self, quota: &SandboxQuota) -> Versions {
        let counted = quota.status.as_ref().map(|status| status.counted_versions.clone()).unwrap_or_default();
        counted.raised(self.items.versions(quota), quota.version())
    }

    /// A request may have been admitted into a place that its owner paid for, or at a price that has risen since.
    /// This is what the pending ones would add now, beyond what they have reserved.
    fn withheld(&self, before: &Book, after: &Book) -> ResourceList {
        let quota = after.quota();
        let keys = quota.keys();
        let pending = [after.pending()];
        let with_pending = self.charges(quota, &pending);
        let groups = with_pending.groups_of(after.pending().ids());
        let mut withheld = with_pending.total(&groups, &keys);
        withheld.subtract(&self.charges(quota, &[]).total(&groups, &keys));
        let of_items = quota.reservations().iter().filter(|reservation| reservation.workload.is_some());
        of_items.for_each(|reservation| withheld.subtract(&reservation.amount));

        // The ledger was enough as it stood. To need more than that only shows that our watches are behind.
        if before.quota().is_counted() {
            let total = |book: &Book, key| book.quota().used(key) + book.reserved().amount(key);
            withheld.lower_to(&keys.iter().map(|key| (key, total(before, key) - total(after, key))).collect());
        }
        withheld.nonzero()
    }

    /// Whether the object is stored in a later version than the one that the reservation's request changes.
    pub(super) fn has_priced_result_of(&self, reservation: &Reservation) -> bool {
        match reservation.request() {
            Some(request) => self.items.get(&request.proposal.id).is_some_and(|item| request.is_decided_by(item)),
            None => self.pool_of(reservation).is_some(),
        }
    }

    /// Whether the reservation's name belongs to another object than its own.
    pub(super) fn has_namesake_of(&self, reservation: &Reservation) -> bool {
        if let Some(proposal) = &reservation.workload {
            return self.items.get(&proposal.id).is_some_and(|item| *item.uid != *reservation.uid);
        }
        !self.pools.contains_key(&reservation.uid)
            && self.names.contains(&(reservation.namespace.clone(), reservation.name.clone()))
    }

    /// If the result is not selected, our view of its namespace may be the one that is behind.
    fn counts_result_of(&self, quota: &SandboxQuota, reservation: &Reservation) -> bool {
        if reservation.workload.is_some() {
            return self.has_priced_result_of(reservation) && self.is_in(quota, &reservation.namespace);
        }
        self.pool_of(reservation).is_some_and(|pool| self.selects(quota, pool))
    }

    fn pool_of(&self, reservation: &Reservation) -> Option<&Counted> {
        self.pools.get(&reservation.uid).filter(|pool| pool.is_exact && follows(&pool.stored, reservation))
    }

    fn selects(&self, quota: &SandboxQuota, pool: &Counted) -> bool {
        quota.counts(SCITIX) && self.is_in(quota, pool.stored.namespace()) && quota.selects_pool(&pool.charge.labels)
    }

    fn is_in(&self, quota: &SandboxQuota, namespace: &str) -> bool {
        self.namespace_labels.get(namespace).and_then(Option::as_ref).is_none_or(|own| quota.selects_namespace(own))
    }

    fn charges<'a>(&'a self, quota: &'a SandboxQuota, pending: &'a [&'a Pending]) -> Charges<'a> {
        Charges { quota, items: &self.items, pending, pods: Some(&self.pods), now: self.now }
    }
}

/// With every key of the quota.
pub(super) fn total<'a>(quota: &SandboxQuota, shares: impl IntoIterator<Item = &'a ResourceList>) -> ResourceList {
    let mut sum = ResourceList::default();
    shares.into_iter().for_each(|share| sum.add(share));
    quota.keys().into_iter().map(|key| (key, sum.amount(key).storable())).collect()
}

/// Whether `object` is a later version than the one that the reservation's request set out to change.
pub(super) fn follows(object: &Stored, reservation: &Reservation) -> bool {
    object.uid() == reservation.uid && object.version() > reservation.old_version()
}
