//! Puts a root's pods, or their claims, in the places that it has for them, under one key.
//!
//! The dearest take the dearest places, each at no less than the price of that place. Those that find none are excess.

use std::cmp::Reverse;

use crate::resources::Quantity;

/// So many pods or claims of one price.
#[derive(Clone, Copy)]
pub(super) struct Holders {
    pub price: Quantity,
    pub count: u32,
    pub is_terminating: bool,
}

#[derive(Default)]
pub(super) struct Filled {
    pub booked: Quantity,
    pub excess: Quantity,
    pub running: Quantity,
    pub terminating: Quantity,
    /// The price of the dearest place.
    pub dearest: Quantity,
}

/// `places` has the price of each kind of place, and how many there are.
pub(super) fn fill(places: impl Iterator<Item = (Quantity, u32)>, holders: impl Iterator<Item = Holders>) -> Filled {
    let mut vacant: Vec<_> = places.filter(|(_, count)| *count > 0).collect();
    vacant.sort_unstable();
    let mut holders: Vec<_> = holders.collect();
    holders.sort_unstable_by_key(|own| Reverse(own.price));

    let mut sums = Filled { dearest: vacant.last().map_or(Quantity::ZERO, |(price, _)| *price), ..Filled::default() };
    for Holders { price, count: mut unplaced, is_terminating } in holders {
        sums.running = sums.running + price * unplaced;
        if is_terminating {
            sums.terminating = sums.terminating + price * unplaced;
            continue;
        }
        while unplaced > 0
            && let Some((least, count)) = vacant.last_mut()
        {
            let placed = unplaced.min(*count);
            sums.booked = sums.booked + price.max(*least) * placed;
            sums.dearest = sums.dearest.max(price);
            unplaced -= placed;
            *count -= placed;
            vacant.pop_if(|(_, count)| *count == 0);
        }
        sums.excess = sums.excess + price * unplaced;
    }
    sums.booked = vacant.into_iter().fold(sums.booked, |sum, (least, count)| sum + least * count);
    sums
}
