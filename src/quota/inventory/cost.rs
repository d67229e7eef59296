//! What a root costs one quota. The leader's count and a request's price are both sums of this.

use super::places::Filled;
use crate::{quota::resource::Amounts, resources::ResourceList};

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

    pub(super) fn add_under(&mut self, key: &str, Filled { booked, excess, running, terminating, dearest }: Filled) {
        for (list, amount) in [
            (&mut self.booked, booked),
            (&mut self.excess, excess),
            (&mut self.running, running),
            (&mut self.terminating, terminating),
            (&mut self.dearest, dearest),
        ] {
            if !amount.is_zero() {
                list.set(key, (list.amount(key) + amount).storable());
            }
        }
    }

    /// `other` is the cost of the same pods in other places.
    pub(super) fn book_at_least(&mut self, other: &Self) {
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
