//! What some roots cost together, and which of them cost most.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    quota::inventory::{Cost, Id},
    resources::ResourceList,
};

#[derive(Debug, Default)]
pub(crate) struct Sum {
    pub total: Cost,
    /// Most roots cost the same as many others, and share that cost.
    by_cost: HashMap<Arc<Cost>, BTreeSet<Id>>,
}

impl Sum {
    /// The price of the dearest place that is booked.
    pub fn dearest(&self) -> ResourceList {
        let mut dearest = ResourceList::default();
        self.by_cost.keys().for_each(|cost| dearest.raise_to(&cost.dearest));
        dearest
    }

    /// Its roots, from the largest down. Those of no size are left out.
    pub fn largest<T: Ord + Default>(&self, size: impl Fn(&Cost) -> T) -> impl Iterator<Item = (&Id, &Cost)> {
        let mut groups: Vec<_> = self.by_cost.iter().filter(|(cost, _)| size(cost) > T::default()).collect();
        groups.sort_by_cached_key(|(cost, ids)| (Reverse(size(cost)), ids.first()));
        groups.into_iter().flat_map(|(cost, ids)| ids.iter().map(|id| (id, &**cost)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_cost.is_empty()
    }

    /// Returns the cost as it is shared.
    pub(super) fn add(&mut self, id: &Id, cost: Arc<Cost>) -> Arc<Cost> {
        self.total.add(&cost);
        let entry = self.by_cost.entry(cost);
        let shared = entry.key().clone();
        entry.or_default().insert(id.clone());
        shared
    }

    pub(super) fn remove(&mut self, id: &Id, cost: &Cost) {
        self.total.subtract(cost);
        if self.by_cost.get_mut(cost).is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
            self.by_cost.remove(cost);
        }
    }
}
