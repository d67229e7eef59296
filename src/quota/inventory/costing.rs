//! Which roots a quota counts, and what each costs it.
//!
//! A root has a place for each pod that it asks for, and for each claim of those pods. It books its volumes for as long
//! as they exist, and before that from their templates.

use std::collections::BTreeMap;

use super::{
    claim_index::{ClaimGroup, Use},
    cost::Cost,
    graph::Inventory,
    id::{Id, kind_key},
    kinds::{KindState, POD_KEY},
    meter::Meter,
    node::Node,
    places::{Filled, Holders, fill},
    workload::Workload,
};
use crate::{
    objects::{KUBERNETES, Kind, PodSummary, Role, selector::Selector},
    quota::resource::{Coverage, POOLS, QuotaSnapshot},
    resources::{PodCost, Quantity, Volume},
};

/// The inventory of one namespace, as one quota counts it.
#[derive(Clone, Copy)]
pub(crate) struct Costing<'a> {
    pub inventory: &'a Inventory,
    pub quota: &'a QuotaSnapshot,
    pub coverage: Coverage,
}

/// What a root asks for.
#[derive(Default)]
struct Plan<'a> {
    /// So many pods of each set.
    pods: Vec<(u32, &'a PodCost)>,
    /// So many claims from each template, by its name.
    volumes: BTreeMap<&'a str, (u32, &'a Volume)>,
}

impl<'a> Costing<'a> {
    /// `None` unless `id` is a root that the quota counts.
    pub fn of(self, id: &Id) -> Option<Cost> {
        if self.inventory.root_of(id) != id {
            return None;
        }
        match self.inventory.get(id)? {
            Node::Workload(root) => self.counts(&root).then(|| self.of_workload(&root)),
            node if !self.counts_unowned(id, &node) => None,
            Node::Pod(pod) => Some(self.of_pod(id, &pod)),
            Node::Claim(_) => Some(self.of_claim(id)),
        }
    }

    pub fn meter(self, key: &'a str) -> Meter<'a> {
        Meter::new(self.quota, key, &self.inventory.classes)
    }

    /// What a new replica of an object would cost, with its claims.
    pub fn replica_price(self, id: &Id, node: &Node, meter: Meter<'_>) -> Quantity {
        let workload = match node {
            Node::Workload(workload) => workload,
            Node::Pod(pod) => return meter.pod_with_claims(&pod.cost, id.namespace()),
            Node::Claim(claim) => return meter.claim(&claim.price.requests, None),
        };
        let Plan { pods, volumes } = self.plan_of(workload, 1);
        let claims = pods.iter().map(|(count, pod)| meter.claims_of(pod, id.namespace()).sum::<Quantity>() * *count);
        let volumes = volumes.values().map(|(_, volume)| meter.volume(volume));
        self.place_price(workload, meter) + claims.chain(volumes).sum()
    }

    /// The roots that a new workload would adopt: those of `kind` with no controller, whose labels it selects.
    pub fn orphans(self, namespace: &'a str, kind: &'a str, selector: &'a Selector) -> impl Iterator<Item = &'a Id> {
        self.inventory.of_kind_in(namespace, kind).filter(move |id| {
            self.inventory.get(id).is_some_and(|own| own.owner(id).is_none() && own.labels().match_with(selector))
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
            // A volume may outlive any owner.
            Some(Node::Claim(own)) => {
                !own.is_volume && own.owner.as_ref().is_some_and(|owner| id.of_owner(owner).kind_key() == POD_KEY)
            }
            None => false,
        };
        should_have_owner && self.inventory.is_complete && self.inventory.root_of(id) == id
    }

    /// Whether its owner has pod sets, or a template of the same price, which was judged in its place.
    pub fn is_copy(self, workload: &Workload) -> bool {
        let owner = workload.owner.as_ref().and_then(|(id, _)| self.inventory.workload(id));
        let planned = |own, key| self.templates_of(own).map(|own| self.meter(key).pod(&own.price)).max();
        owner.is_some_and(|owner| {
            !owner.sets.is_empty() || self.quota.counted_keys().all(|key| planned(owner, key) == planned(workload, key))
        })
    }

    /// What the pods of a new replica would cost, without their claims.
    fn place_price(self, workload: &Workload, meter: Meter<'_>) -> Quantity {
        if !workload.sets.is_empty() {
            return workload.sets.iter().map(|(count, each)| meter.pod(each) * *count).sum();
        }
        let planned = self.templates_of(workload).map(|own| own.containers).max().unwrap_or(0);
        // If every pod has more containers than the template, a webhook injects them, and will again.
        let injected = self.inventory.lineage(workload).into_iter().filter_map(|own| {
            let pods = self.inventory.pods_of(&own.id).iter().filter(|pods| !pods.is_terminating);
            pods.map(|pods| (pods.containers > planned).then(|| meter.pod(&pods.price))).min().flatten()
        });
        self.templates_of(workload).map(|own| meter.pod(&own.price)).chain(injected).max().unwrap_or_default()
    }

    /// Those of its lineage that have a pod template, or else itself.
    fn templates_of(self, workload: &'a Workload) -> impl Iterator<Item = &'a Workload> {
        let mut lineage = self.inventory.lineage(workload);
        lineage.retain(|own| own.containers > 0);
        if lineage.is_empty() {
            lineage.push(workload);
        }
        lineage.into_iter()
    }

    /// A claim template of its own takes the place of a namesake in what it refers to.
    fn plan_of(self, workload: &'a Workload, replicas: u32) -> Plan<'a> {
        let pods = match &*workload.sets {
            [] => self.templates_of(workload).take(1).map(|own| (replicas, &own.price)).collect(),
            sets => sets.iter().map(|(count, price)| (count.saturating_mul(replicas), price)).collect(),
        };
        let volumes = self.inventory.lineage(workload).into_iter().rev().flat_map(|own| &own.volumes);
        Plan { pods, volumes: volumes.map(|volume| (&*volume.name, (replicas, volume))).collect() }
    }

    fn of_workload(self, root: &Workload) -> Cost {
        let mut cost = match self.inventory.sandbox_of(root) {
            // A claim that has been served follows its Sandbox, which may be suspended, or of an older template.
            Some(sandbox) => {
                self.fill_as_planned(&root.id, &self.plan_of(sandbox, root.replicas.min(sandbox.replicas)))
            }
            None if self.is_stray(&root.id) => return self.fill_as_planned(&root.id, &Plan::default()),
            None if root.sets.is_empty() => {
                self.fill(&root.id, &self.plan_of(root, root.replicas), |_, meter| self.place_price(root, meter))
            }
            None => self.fill_as_planned(&root.id, &self.plan_of(root, root.replicas)),
        };
        if self.may_be_outgrown(root) {
            let mut together = Plan::default();
            for Plan { pods, volumes } in self.inventory.children_of(root).map(|own| self.plan_of(own, own.replicas)) {
                together.pods.extend(pods);
                for (name, (count, volume)) in volumes {
                    let (sum, _) = together.volumes.entry(name).or_insert((0, volume));
                    *sum = sum.saturating_add(count);
                }
            }
            cost.book_at_least(&self.fill_as_planned(&root.id, &together));
        }
        if root.is_pool && self.quota.counted_keys().any(|key| key == POOLS) {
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

    fn of_pod(self, id: &Id, pod: &PodSummary) -> Cost {
        let places = u32::from(!pod.is_terminating && !self.is_stray(id));
        let mut cost = self.fill_as_planned(id, &Plan { pods: vec![(places, &pod.cost)], ..Plan::default() });
        if pod.owner.is_some() {
            cost.of_unknown_owners = cost.booked.clone();
        }
        cost
    }

    fn of_claim(self, id: &Id) -> Cost {
        let mut cost = self.fill_as_planned(id, &Plan::default());
        if !self.is_stray(id) {
            cost.booked.add(&std::mem::take(&mut cost.excess));
        }
        cost
    }

    fn fill_as_planned(self, root: &Id, plan: &Plan<'_>) -> Cost {
        self.fill(root, plan, |pod, meter| meter.pod(pod))
    }

    fn fill(self, root: &Id, plan: &Plan<'_>, place_price: impl Fn(&PodCost, Meter<'_>) -> Quantity) -> Cost {
        let mut cost = Cost { places: plan.pods.iter().map(|(count, _)| u64::from(*count)).sum(), ..Cost::default() };
        let claims = self.inventory.claims_of(root);
        let has_claims =
            !claims.is_empty() || !plan.volumes.is_empty() || plan.pods.iter().any(|(_, pod)| !pod.claims.is_empty());
        for key in self.quota.counted_keys().filter(|key| *key != POOLS) {
            let meter = self.meter(key);
            let pods = self.inventory.pods_of(root).iter();
            let pods = pods.map(|own| Holders {
                price: meter.pod(&own.price),
                count: own.count,
                is_terminating: own.is_terminating,
            });
            cost.add_under(key, fill(plan.pods.iter().map(|(count, pod)| (place_price(pod, meter), *count)), pods));
            if has_claims {
                cost.add_under(key, claims_of_pods(meter, root, plan, claims));
                cost.add_under(key, kept_claims(meter, plan, claims));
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

    /// For a pod or a claim that is its own root.
    fn counts_unowned(self, id: &Id, node: &Node) -> bool {
        let owners = [self.inventory.parent_of_pod(id).cloned(), node.owner(id).map(|(owner, _)| owner)];
        let is_counted =
            owners.iter().flatten().filter_map(|owner| self.kind(owner)).any(|kind| self.counts_kind(kind))
                || (self.coverage == Coverage::Whole && self.quota.counts_family(KUBERNETES));
        is_counted && self.quota.spec.pool_selector.as_ref().is_none_or(|selector| node.labels().match_with(selector))
    }

    fn counts_kind(self, kind: &KindState) -> bool {
        kind.is_counted_by(self.quota) && (self.coverage == Coverage::Whole || kind.is_global)
    }

    fn kind(self, id: &Id) -> Option<&'a KindState> {
        self.inventory.kinds.get(id.kind_key())
    }
}

/// Those that come and go with the pods.
fn claims_of_pods(meter: Meter<'_>, root: &Id, plan: &Plan<'_>, claims: &[ClaimGroup]) -> Filled {
    let prices = |pod| meter.claims_of(pod, root.namespace());
    let places = plan.pods.iter().flat_map(|(count, pod)| prices(pod).map(|price| (price, *count)));
    let holders = claims.iter().filter_map(|own| {
        let Use::OfPod(nodes) = &own.usage else { return None };
        let price = meter.claim(&own.price.requests, nodes.as_deref());
        Some(Holders { price, count: own.count, is_terminating: own.is_terminating })
    });
    let mut sums = fill(places.filter(|(price, _)| !price.is_zero()), holders.filter(|own| !own.price.is_zero()));
    let replicas = plan.pods.iter().filter(|(count, _)| *count > 0);
    sums.dearest = replicas.map(|(_, pod)| prices(pod).sum()).fold(sums.dearest, Quantity::max);
    // Storage has no surge to pay for more.
    if meter.is_of_volumes() {
        sums.booked = sums.booked + std::mem::take(&mut sums.excess);
    }
    sums
}

/// Those that outlive the pods, each at its own price, and those that are still to be made.
fn kept_claims(meter: Meter<'_>, plan: &Plan<'_>, claims: &[ClaimGroup]) -> Filled {
    let kept = claims.iter().filter(|own| matches!(own.usage, Use::Kept(_)));
    let running = kept.clone().map(|own| meter.claim(&own.price.requests, None) * own.count).sum();
    let missing = plan.volumes.iter().map(|(name, (count, volume))| {
        let made = kept.clone().filter(|own| matches!(&own.usage, Use::Kept(Some(template)) if **template == **name));
        meter.volume(volume) * count.saturating_sub(made.map(|own| own.count).sum())
    });
    Filled { booked: running + missing.sum(), running, ..Filled::default() }
}
