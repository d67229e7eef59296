//! The difference that a request makes to one quota's count, and how much of that it has to find room for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::request::QuotaRequest;
use crate::{
    quota::{
        inventory::{Cost, Costing, Id, Inventory, Node, POD_KEY, kind_key},
        ledger::Need,
        resource::{Amounts, Coverage, POOLS, QuotaSnapshot, Subject},
    },
    resources::ResourceList,
};

#[derive(Clone, Debug)]
pub(super) struct CostDelta {
    pub before: Measure,
    pub after: Measure,
}

/// The inventory on one side of a request.
#[derive(Clone, Debug, Default)]
pub(super) struct Measure {
    /// Of all the roots that the request touches.
    pub cost: Cost,
    /// The same by user, if the quota limits them.
    by_user: BTreeMap<Arc<str>, Cost>,
    /// That of the object's root.
    user: Option<Arc<str>>,
    /// The price of one replica of the object.
    pub each: ResourceList,
    /// Whether the quota counts the object's root.
    pub is_counted: bool,
    pub books_itself: bool,
    pub is_copy: bool,
    pub has_stock: bool,
    pub active_pods: u32,
}

impl Measure {
    fn of(costing: Costing<'_>, id: &Id, touched: &BTreeSet<Id>) -> Self {
        let root = costing.inventory.root_of(id);
        let mut measure = Self {
            user: costing.inventory.user_of(root),
            is_counted: costing.of(root).is_some(),
            books_itself: root == id && !costing.is_stray(id),
            active_pods: costing.active_pods(root),
            ..Self::default()
        };
        for (root, cost) in touched.iter().filter_map(|id| Some((id, costing.of(id)?))) {
            measure.cost.add(&cost);
            if let Some(user) = costing.quota.spec.per_user.as_ref().and_then(|_| costing.inventory.user_of(root)) {
                measure.by_user.entry(user).or_default().add(&cost);
            }
        }
        let Some(node) = costing.inventory.get(id) else { return measure };
        let keys = costing.quota.counted_keys().filter(|key| *key != POOLS);
        let each = keys.map(|key| (key, costing.replica_price(id, &node, costing.meter(key)))).collect();
        match node {
            Node::Workload(own) => {
                Self { each, is_copy: costing.is_copy(&own), has_stock: costing.has_stock_for(&own), ..measure }
            }
            Node::Pod(_) | Node::Claim(_) => Self { each, ..measure },
        }
    }
}

impl CostDelta {
    pub fn of(inventory: &mut Inventory, quota: &QuotaSnapshot, coverage: Coverage, request: &QuotaRequest) -> Self {
        let id = request.id();
        let nodes = [request.old.clone(), Some(request.new.clone())];
        let [before, after] = inventory
            .compare(id, nodes, |inventory, touched| Measure::of(Costing { inventory, quota, coverage }, id, touched));
        Self { before, after }
    }

    /// The part of each user that it may charge.
    pub fn split_by_user(&mut self) -> Vec<(Subject, Self)> {
        let [mut before, after] = [&mut self.before, &mut self.after].map(|side| std::mem::take(&mut side.by_user));
        let side = |whole: &Measure, user: &Arc<str>, cost| Measure {
            cost,
            is_counted: whole.is_counted && whole.user.as_ref() == Some(user),
            ..whole.clone()
        };
        let of_user = |(user, cost): (Arc<str>, _)| {
            let before = side(&self.before, &user, before.remove(&user).unwrap_or_default());
            (Subject::User(user.clone()), Self { before, after: side(&self.after, &user, cost) })
        };
        after.into_iter().map(of_user).collect()
    }

    pub fn need(&self, request: &QuotaRequest, subject: &Subject) -> Need {
        let Self { before, after } = self;
        let Amounts { mut booked, mut committed, mut running } = after.cost.amounts().minus(&before.cost.amounts());
        let (is_booking, is_committing) = if !request.is_workload() {
            // A pod's price may raise that of every vacant place. Those are not for it to pay.
            committed.lower_to(&after.each);
            let grows = request.grows() || !running.is_empty();
            // Storage has no surge, so a volume that grows beyond its place is held to the limit.
            let is_volume = matches!(&request.new, Node::Claim(claim) if claim.is_volume);
            (grows && (after.books_itself || is_volume), grows)
        } else if request.is_move() && (!after.books_itself || before.cost.places == 0) {
            // An adoption, or the orphaning of what a deleted owner had booked. It starts no pod.
            if matches!(subject, Subject::User(_)) {
                running = ResourceList::default();
            }
            (false, after.books_itself)
        } else {
            // The pods that it gives up are about to be deleted.
            committed.lower_to(&booked);
            (after.books_itself || after.cost.places > before.cost.places, true)
        };
        if !is_booking {
            booked = ResourceList::default();
        }
        if !is_committing {
            committed = ResourceList::default();
        }
        // The controller of such a pod may be replacing one that an admin has left over the limit.
        let to_grandfathered = !request.is_workload() && request.has_owner();
        Need { amounts: Amounts { booked, committed: committed.nonzero(), running }, to_grandfathered }
    }

    /// What the workload's old pods cost beyond the price of their places.
    pub fn of_dearer_pods(&self, request: &QuotaRequest) -> ResourceList {
        let beyond = |(key, each)| (key, self.after.cost.booked.amount(key) - each * request.replicas());
        self.after.each.iter().map(beyond).collect::<ResourceList>().nonzero()
    }

    /// The part of a booking that will soon be given back: by the orphans that the workload adopts, and by the
    /// dearer pods that its rollout replaces.
    pub fn credit(&self, costing: Costing<'_>, request: &QuotaRequest, subject: &Subject) -> ResourceList {
        if let Some(selector) = &request.adopts {
            let kind = request.role.children().first().map_or_else(|| POD_KEY.to_owned(), |child| kind_key(*child));
            let is_own = |id: &&Id| !matches!(subject, Subject::User(user) if costing.inventory.user_of(id).as_ref() != Some(user));
            let orphans = costing.orphans(request.id().namespace(), &kind, selector).filter(is_own);
            let mut booked = ResourceList::default();
            orphans.filter_map(|id| costing.of(id)).for_each(|cost| booked.add(&cost.booked));
            return booked;
        }
        match request.rollout {
            Some(min_available) if min_available < self.after.active_pods && request.role.has_children() => {
                self.of_dearer_pods(request)
            }
            _ => ResourceList::default(),
        }
    }
}
