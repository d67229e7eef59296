//! What an object and the objects that it owns cost together, so that each pod is counted once.
//!
//! An owner pays for its replicas. A child fills those places, and adds only what it costs beyond them: more
//! replicas, or a higher price. So a forged owner gains nothing that the owner has not paid for.
//!
//! Invariant: the cost never falls when a count or a price rises, surge and owners that are not selected aside. Each
//! version of an owner is tried, so the cost with every pending request in it is at least the cost with any of them.

use std::{borrow::Cow, cmp::Reverse, collections::HashMap};

use super::item::{Demand, POOLS, REPLICAS, rate_key};
use crate::resources::{PodCost, Quantity, ResourceList};

/// All that goes by one name, and all that names it as its owner.
#[derive(Default)]
pub(super) struct Group<'a> {
    /// The versions that it has or may get. `None` stands for there being no such object.
    pub roots: Vec<Option<Root<'a>>>,
    pub children: Vec<Child<'a>>,
    /// What children that are moving to another owner take with them.
    pub leaving: ResourceList,
}

/// A version of an object with no owner.
pub(super) struct Root<'a> {
    pub uid: &'a str,
    pub is_selected: bool,
    pub demand: &'a Demand,
    pub replicas: u32,
    pub each: Cow<'a, ResourceList>,
    pub pods: Vec<&'a PodCost>,
    /// How many pods of the stored version it would have to replace, and their price.
    pub replaces: Option<(u32, &'a ResourceList)>,
}

/// The most that any of a child's versions asks for.
pub(super) struct Child<'a> {
    pub kind: &'a str,
    pub owner_uid: &'a str,
    pub demand: &'a Demand,
    pub replicas: u32,
    pub each: Cow<'a, ResourceList>,
    pub pods: Vec<&'a PodCost>,
    pub is_pool: bool,
    /// By its own labels.
    pub is_selected: bool,
    /// Whether it has no replica stored yet.
    pub is_new: bool,
}

/// A number of pods at one price.
type Slots = (u32, Quantity);

impl Group<'_> {
    pub fn cost(&self, key: &str) -> Quantity {
        let costs = self.roots.iter().map(|root| self.cost_with(root.as_ref(), key));
        costs.max().unwrap_or_default() + self.leaving.amount(rate_key(key))
    }

    fn cost_with(&self, root: Option<&Root<'_>>, key: &str) -> Quantity {
        let (own, strays): (Vec<_>, Vec<_>) =
            self.children.iter().partition(|child| root.is_some_and(|root| root.owns(child.kind, child.owner_uid)));
        let strays = strays.into_iter().filter(|child| child.is_selected);
        let of_strays = strays.fold(Quantity::ZERO, |sum, child| sum + child.cost_alone(key));
        of_strays + root.map_or(Quantity::ZERO, |root| root.cost(&own, key))
    }
}

impl Root<'_> {
    /// An object from a file has no uid.
    pub fn owns(&self, kind: &str, owner_uid: &str) -> bool {
        self.demand.owns.as_deref() == Some(kind) && (self.uid == owner_uid || self.uid.is_empty())
    }

    fn cost(&self, children: &[&Child<'_>], key: &str) -> Quantity {
        if key == POOLS {
            return u32::from(self.is_selected && self.demand.is_pool).into();
        }
        if !self.is_selected {
            return self.cost_of_excess(children, key);
        }
        let mut slots = pod_slots(&self.pods, key);
        slots.extend(self.replaces.map(|(replicas, each)| (replicas, each.amount(rate_key(key)))));
        slots.extend(children.iter().map(|child| (child.replicas, child.price(key))));
        fill(self.replicas, self.each.amount(rate_key(key)), slots, self.surge(children))
    }

    /// An owner that is not selected takes its children out of the quota, but only those that it has places for.
    fn cost_of_excess(&self, children: &[&Child<'_>], key: &str) -> Quantity {
        let mut places = u64::from(self.demand.replicas) + self.surge(children);
        let mut slots = Vec::new();
        for child in children {
            if child.is_selected {
                slots.push((child.replicas, child.price(key)));
            } else {
                places = places.saturating_sub(child.replicas.into());
            }
        }
        fill(0, Quantity::ZERO, slots, places)
    }

    /// The replicas that are free because a rollout is under way: its children are of several revisions.
    fn surge(&self, children: &[&Child<'_>]) -> u64 {
        // A rollout starts no revision but the owner's own.
        let is_foreign = |child: &&Child<'_>| {
            child.is_new
                && child.replicas > 0
                && self.demand.revision.is_some()
                && child.demand.revision != self.demand.revision
        };
        if self.demand.surge.is_none() || self.replicas == 0 || children.iter().any(is_foreign) {
            return 0;
        }
        let mut revisions = HashMap::<_, u64>::new();
        for child in children {
            *revisions.entry(&child.demand.revision).or_default() += u64::from(child.replicas);
        }
        let largest = revisions.values().copied().max().unwrap_or(0);
        let others = revisions.values().sum::<u64>() - largest;
        self.demand.surge.of(largest.max(self.replicas.into())).min(others)
    }
}

impl Child<'_> {
    /// A pod keeps its price when the template that it came from is edited.
    fn price(&self, key: &str) -> Quantity {
        self.pods.iter().map(|pod| pod_price(pod, key)).fold(self.each.amount(rate_key(key)), Quantity::max)
    }

    fn cost_alone(&self, key: &str) -> Quantity {
        if key == POOLS {
            return u32::from(self.is_pool).into();
        }
        fill(self.replicas, self.each.amount(rate_key(key)), pod_slots(&self.pods, key), 0)
    }
}

/// The cost of `replicas` at `price`, once `slots` have taken their places. The `free` cheapest of those that find
/// no place are left out.
fn fill(replicas: u32, price: Quantity, mut slots: Vec<Slots>, free: u64) -> Quantity {
    slots.sort_by_key(|&(_, price)| Reverse(price));
    let total: u64 = slots.iter().map(|&(count, _)| u64::from(count)).sum();
    let mut places = replicas;
    let mut beyond = total.saturating_sub(replicas.into()).saturating_sub(free);
    let mut cost = price * replicas;
    for (count, own_price) in slots {
        let placed = count.min(places);
        let unplaced = (count - placed).min(beyond.try_into().unwrap_or(u32::MAX));
        places -= placed;
        beyond -= u64::from(unplaced);
        cost = cost + (own_price - price) * placed + own_price * unplaced;
    }
    cost
}

fn pod_slots(pods: &[&PodCost], key: &str) -> Vec<Slots> {
    pods.iter().map(|pod| (1, pod_price(pod, key))).collect()
}

fn pod_price(pod: &PodCost, key: &str) -> Quantity {
    if key == REPLICAS { 1.into() } else { pod.by_quota_key(key).unwrap_or_default() }
}
