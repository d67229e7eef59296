//! What a root costs one quota. The leader's count and a request's price are both sums of this.
//!
//! A root has a place for each pod that it asks for. Its dearest pods take its dearest places, each at no less than
//! the price of that place. The pods that find none are its excess.

use std::cmp::Reverse;

use super::{
    graph::{Inventory, Node, controller_of},
    id::{Id, kind_key},
    kinds::KindState,
    meter::Meter,
    workload::Workload,
};
use crate::{
    objects::{KUBERNETES, Kind, PodSummary, Role, selector::Selector},
    quota::resource::{Amounts, Coverage, POOLS, QuotaSnapshot},
    resources::{Quantity, ResourceList},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Cost {
    pub booked: ResourceList,
    pub excess: ResourceList,
    pub running: ResourceList,
    pub terminating: ResourceList,
    /// The part of `booked` that is in pods of controllers which we do not know.
    pub of_unknown_owners: ResourceList,
    pub places: u64,
    /// The price of the dearest place. It does not add up, so [`Self::subtract`] leaves it.
    pub dearest: ResourceList,
}

/// The inventory of one namespace, as one quota counts it.
#[derive(Clone, Copy)]
pub(crate) struct Costing<'a> {
    pub inventory: &'a Inventory,
    pub quota: &'a QuotaSnapshot,
    pub coverage: Coverage,
}

impl Cost {
    pub fn add(&mut self, other: &Self) {
        self.combine(other, ResourceList::add);
        self.places += other.places;
        self.dearest.raise_to(&other.dearest);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, ResourceList::subtract);
        self.places -= other.places;
    }

    pub fn amounts(&self) -> Amounts {
        let mut committed = self.booked.clone();
        committed.add(&self.excess);
        Amounts { booked: self.booked.clone(), committed, running: self.running.clone() }
    }

    /// `other` is the cost of the same pods in other places.
    fn book_at_least(&mut self, other: &Self) {
        self.booked.raise_to(&other.booked);
        let excess = self.excess.iter().map(|(key, amount)| (key, amount.min(other.excess.amount(key))));
        self.excess = excess.filter(|(_, amount)| !amount.is_zero()).collect();
        // A child that grows then adds places, and so has to find room for them.
        self.places += other.places;
        self.dearest.raise_to(&other.dearest);
    }

    fn combine(&mut self, other: &Self, combine: fn(&mut ResourceList, &ResourceList)) {
        combine(&mut self.booked, &other.booked);
        combine(&mut self.excess, &other.excess);
        combine(&mut self.running, &other.running);
        combine(&mut self.terminating, &other.terminating);
        combine(&mut self.of_unknown_owners, &other.of_unknown_owners);
    }
}

impl<'a> Costing<'a> {
    pub fn total<'i>(self, ids: impl IntoIterator<Item = &'i Id>) -> Cost {
        let mut total = Cost::default();
        ids.into_iter().filter_map(|id| self.of(id)).for_each(|cost| total.add(&cost));
        total
    }

    /// `None` unless `id` is a root that the quota counts.
    pub fn of(self, id: &Id) -> Option<Cost> {
        if self.inventory.root_of(id) != id {
            return None;
        }
        match self.inventory.get(id)? {
            Node::Workload(root) => self.counts(&root).then(|| self.of_workload(&root)),
            Node::Pod(pod) => self.counts_pod(id, &pod).then(|| self.of_pod(id, &pod)),
        }
    }

    pub fn meter(self, key: &'a str) -> Meter<'a> {
        Meter::new(self.quota, key)
    }

    /// What a new replica would cost.
    pub fn place_price(self, workload: &Workload, meter: Meter<'_>) -> Quantity {
        if !workload.sets.is_empty() {
            return workload.sets.iter().fold(Quantity::ZERO, |sum, (count, each)| sum + meter.pod(each) * *count);
        }
        let lineage = self.inventory.lineage(workload);
        let planned = lineage.iter().map(|own| own.containers).max().unwrap_or(0);
        // What takes its template from another has no node selector of its own.
        let written = lineage.iter().filter(|own| own.containers > 0 || planned == 0).map(|own| meter.pod(&own.price));
        // If every pod has more containers than the template, a webhook injects them, and will again.
        let injected = lineage.iter().filter_map(|own| {
            let pods = self.inventory.pods_of(&own.id).iter().filter(|pods| !pods.is_terminating);
            pods.map(|pods| (pods.containers > planned).then(|| meter.pod(&pods.price))).min().flatten()
        });
        written.chain(injected).max().unwrap_or_default()
    }

    /// The roots that a new workload would adopt: those of `kind` with no controller, whose labels it selects.
    pub fn orphans(self, namespace: &'a str, kind: &'a str, selector: &'a Selector) -> impl Iterator<Item = &'a Id> {
        self.inventory.of_kind_in(namespace, kind).filter(move |id| match self.inventory.get(id) {
            Some(Node::Workload(own)) => own.owner.is_none() && own.labels.match_with(selector),
            Some(Node::Pod(own)) => own.owner.is_none() && own.labels.match_with(selector),
            None => false,
        })
    }

    /// Whether the warm pool of a claim has a pod to give it.
    pub fn has_stock_for(self, claim: &Workload) -> bool {
        claim.references.iter().any(|pool| self.active_pods(pool) > 0)
    }

    /// Those of a root that are not terminating.
    pub fn active_pods(self, root: &Id) -> u32 {
        self.inventory.pods_of(root).iter().filter(|pods| !pods.is_terminating).map(|pods| pods.count).sum()
    }

    /// Whether it names an owner that should book for it, but which has just gone or is about to be seen.
    pub fn is_stray(self, id: &Id) -> bool {
        let should_have_owner = match self.inventory.get(id) {
            Some(Node::Workload(own)) => {
                matches!(self.inventory.owner_role(&own), Some(Role::Owner { .. } | Role::Claim { .. }))
            }
            Some(Node::Pod(own)) => own.owner.is_some() && self.inventory.parent_of_pod(id).is_some(),
            None => false,
        };
        should_have_owner && self.inventory.is_complete && self.inventory.root_of(id) == id
    }

    /// Whether its owner has pod sets, or a template of the same price, which was judged in its place.
    pub fn is_copy(self, workload: &Workload) -> bool {
        let owner = workload.owner.as_ref().and_then(|(id, _)| self.inventory.workload(id));
        let planned =
            |own, key| self.inventory.lineage(own).iter().map(|own| Meter::new(self.quota, key).pod(&own.price)).max();
        owner.is_some_and(|owner| {
            !owner.sets.is_empty() || self.quota.keys().all(|key| planned(owner, key) == planned(workload, key))
        })
    }

    fn of_workload(self, root: &Workload) -> Cost {
        let mut cost = match self.inventory.sandbox_of(root) {
            // A claim that has been served follows its Sandbox, which may be suspended, or of an older template.
            Some(sandbox) => {
                self.fill(&root.id, &[root.replicas.min(sandbox.replicas)], |_, meter| meter.pod(&sandbox.price))
            }
            None if self.is_stray(&root.id) => return self.fill(&root.id, &[], |_, _| Quantity::ZERO),
            None if root.sets.is_empty() => {
                self.fill(&root.id, &[root.replicas], |_, meter| self.place_price(root, meter))
            }
            None => self.fill_sets(&root.id, [root]),
        };
        if self.may_be_outgrown(root) {
            cost.book_at_least(&self.fill_sets(&root.id, self.inventory.children_of(root)));
        }
        if root.is_pool && self.quota.spec.hard.get(POOLS).is_some() {
            cost.booked.set(POOLS, 1.into());
        }
        cost
    }

    /// Whether its children can ask for more than it says, and for good: it has no template, or they have pod sets,
    /// which their own controller scales. What other children ask for beyond their owner is a rollout's surge.
    fn may_be_outgrown(self, root: &Workload) -> bool {
        let Some(Role::Owner { children, .. }) = self.kind(&root.id).map(|kind| kind.role) else { return false };
        let has_sets = |child: &Kind| self.inventory.kinds.get(&kind_key(*child)).is_some_and(|kind| kind.has_pod_sets);
        (root.containers == 0 && root.references.is_empty()) || children.iter().any(has_sets)
    }

    /// With a place for each pod of these workloads.
    fn fill_sets<'w>(self, root: &Id, workloads: impl IntoIterator<Item = &'w Workload>) -> Cost {
        let sets = workloads.into_iter().flat_map(|own| {
            let only = own.sets.is_empty().then_some((own.replicas, &own.price));
            own.sets.iter().map(|(count, price)| (count.saturating_mul(own.replicas), price)).chain(only)
        });
        let (places, prices): (Vec<_>, Vec<_>) = sets.unzip();
        self.fill(root, &places, |set, meter| meter.pod(prices[set]))
    }

    fn of_pod(self, id: &Id, pod: &PodSummary) -> Cost {
        let places = u32::from(!pod.is_terminating && !self.is_stray(id));
        let mut cost = self.fill(id, &[places], |_, _| Quantity::ZERO);
        if pod.owner.is_some() {
            cost.of_unknown_owners = cost.booked.clone();
        }
        cost
    }

    /// `places` has a count for each pod set, and `place_price` takes the index of one.
    fn fill(self, root: &Id, places: &[u32], place_price: impl Fn(usize, Meter<'_>) -> Quantity) -> Cost {
        let mut cost = Cost { places: places.iter().copied().map(u64::from).sum(), ..Cost::default() };
        let mut pods: Vec<_> = self.inventory.pods_of(root).iter().collect();
        let mut vacant = Vec::new();
        for key in self.quota.keys().filter(|key| *key != POOLS) {
            let meter = self.meter(key);
            let sets = places.iter().enumerate().filter(|(_, count)| **count > 0);
            vacant.extend(sets.map(|(set, count)| (place_price(set, meter), *count)));
            vacant.sort_unstable();
            let [mut booked, mut excess, mut running, mut terminating] = [Quantity::ZERO; 4];
            let mut dearest = vacant.last().map_or(Quantity::ZERO, |(price, _)| *price);
            pods.sort_by_key(|pods| Reverse(meter.pod(&pods.price)));
            for group in &pods {
                let price = meter.pod(&group.price);
                running = running + price * group.count;
                if group.is_terminating {
                    terminating = terminating + price * group.count;
                    continue;
                }
                let mut unplaced = group.count;
                while unplaced > 0
                    && let Some((least, count)) = vacant.last_mut()
                {
                    let placed = unplaced.min(*count);
                    booked = booked + price.max(*least) * placed;
                    dearest = dearest.max(price);
                    unplaced -= placed;
                    *count -= placed;
                    vacant.pop_if(|(_, count)| *count == 0);
                }
                excess = excess + price * unplaced;
            }
            let booked = vacant.drain(..).fold(booked, |sum, (least, count)| sum + least * count);
            for (list, amount) in [
                (&mut cost.booked, booked),
                (&mut cost.excess, excess),
                (&mut cost.running, running),
                (&mut cost.terminating, terminating),
                (&mut cost.dearest, dearest),
            ] {
                if !amount.is_zero() {
                    list.set(key, amount.storable());
                }
            }
        }
        cost
    }

    fn counts(self, root: &Workload) -> bool {
        let Some(kind) = self.kind(&root.id) else { return false };
        // The ReplicaSets of a Rollout are of the family `kubernetes`.
        let mut children = kind.role.children().iter().filter_map(|child| self.inventory.kinds.get(&kind_key(*child)));
        if !self.counts_kind(kind) && !children.any(|child| self.counts_kind(child)) {
            return false;
        }
        let Some(selector) = &self.quota.spec.pool_selector else { return true };
        // A claim also goes by the labels of its warm pool, and a Job by those of its CronJob.
        let sources = root.references.iter().chain(root.owner.iter().map(|(id, _)| id));
        let sources = sources.filter(|id| self.kind(id).is_some_and(|kind| kind.role.has_children()));
        sources.filter_map(|id| self.inventory.workload(id)).chain([root]).any(|own| own.labels.match_with(selector))
    }

    fn counts_pod(self, id: &Id, pod: &PodSummary) -> bool {
        let owners = [self.inventory.parent_of_pod(id).cloned(), controller_of(id, pod)];
        let is_counted =
            owners.iter().flatten().filter_map(|owner| self.kind(owner)).any(|kind| self.counts_kind(kind))
                || (self.coverage == Coverage::Whole && self.quota.counts_family(KUBERNETES));
        is_counted && self.quota.spec.pool_selector.as_ref().is_none_or(|selector| pod.labels.match_with(selector))
    }

    fn counts_kind(self, kind: &KindState) -> bool {
        kind.is_counted_by(self.quota) && (self.coverage == Coverage::Whole || kind.is_global)
    }

    fn kind(self, id: &Id) -> Option<&'a KindState> {
        self.inventory.kinds.get(id.kind_key())
    }
}
