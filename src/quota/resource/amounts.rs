//! The three sums that a quota limits. Each simply adds up, which is what lets replicas share the room out.

use std::collections::BTreeSet;

use super::definition::{Reservation, Share};
use crate::resources::ResourceList;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Amounts {
    /// What workloads ask for. It is held to the limit.
    pub booked: ResourceList,
    /// That, and the pods beyond it which are not terminating. Holding it to the ceiling keeps every booked pod's place.
    pub committed: ResourceList,
    /// What real pods hold. It is held to the ceiling.
    pub running: ResourceList,
}

impl Amounts {
    pub fn plus(mut self, other: &Self) -> Self {
        self.combine(other, ResourceList::add);
        self
    }

    /// Stops at zero.
    pub fn minus(mut self, other: &Self) -> Self {
        self.combine(other, ResourceList::subtract);
        self
    }

    pub fn max(mut self, other: &Self) -> Self {
        self.combine(other, ResourceList::raise_to);
        self
    }

    pub fn min(mut self, other: &Self) -> Self {
        self.combine(other, ResourceList::lower_to);
        self
    }

    pub fn times(&self, count: u32) -> Self {
        let [booked, committed, running] = self.lists().map(|list| list.times(count));
        Self { booked, committed, running }
    }

    pub fn is_zero(&self) -> bool {
        self.lists().iter().all(|list| list.iter().all(|(_, amount)| amount.is_zero()))
    }

    /// Only those under the keys of `limits`.
    pub fn under(mut self, limits: &ResourceList) -> Self {
        for list in [&mut self.booked, &mut self.committed, &mut self.running] {
            list.retain(|key| limits.get(key).is_some());
        }
        self
    }

    /// Those of any of the three.
    pub fn keys(&self) -> BTreeSet<&str> {
        self.lists().into_iter().flat_map(ResourceList::iter).map(|(key, _)| key).collect()
    }

    /// How many times `each` goes into this.
    pub fn fits(&self, each: &Self) -> u32 {
        let pairs = self.lists().into_iter().zip(each.lists());
        let times = pairs.flat_map(|(room, each)| each.iter().map(|(key, amount)| room.amount(key).fits(amount)));
        times.min().unwrap_or(u32::MAX)
    }

    pub fn covers(&self, need: &Self) -> bool {
        self.fits(need) > 0
    }

    fn lists(&self) -> [&ResourceList; 3] {
        [&self.booked, &self.committed, &self.running]
    }

    /// Zeros are dropped, so that equal amounts compare as equal.
    fn combine(&mut self, other: &Self, combine: fn(&mut ResourceList, &ResourceList)) {
        for (ours, theirs) in [&mut self.booked, &mut self.committed, &mut self.running].into_iter().zip(other.lists())
        {
            combine(ours, theirs);
            *ours = std::mem::take(ours).nonzero();
        }
    }
}

impl From<&Reservation> for Amounts {
    fn from(held: &Reservation) -> Self {
        Self { booked: held.amount.clone(), committed: held.committed.clone(), running: held.running.clone() }
    }
}

impl From<&Share> for Amounts {
    fn from(held: &Share) -> Self {
        Self { booked: held.amount.clone(), committed: held.committed.clone(), running: held.running.clone() }
    }
}
