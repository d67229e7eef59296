//! This replica's room in one budget: what it has granted, what is to spare, and what it wants next.
//!
//! Invariant: `spare` is within the stored reservation whether or not a write in flight lands, and room that a
//! grant gives back is never spare.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use super::grants::{Attempt, Grants};
use crate::quota::resource::Amounts;

pub(crate) const SPARE_LIFE: Duration = Duration::from_secs(1);
/// A replica takes at most this part of the free room to spare, so near the limit it takes only what is asked.
const SPARE_DIVISOR: u32 = 8;
/// It takes room for this many times the requests of the last second, so that a burst that grows seldom runs dry.
const SPARE_FACTOR: u32 = 6;

/// What a request adds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Need {
    pub amounts: Amounts,
    /// Whether it may book up to what an admin has left over the limit.
    pub to_grandfathered: bool,
}

#[derive(Debug)]
pub(crate) struct Escrow {
    pub grants: Grants,
    spare: Amounts,
    spare_until: Instant,
    /// What will be to spare if the write in flight lands.
    pending: Option<Amounts>,
    /// The requests that wait for a write, in the order of their tickets.
    waiting: BTreeMap<u64, Need>,
    /// When each request of the last second was granted, and the most that any needed.
    recent: (VecDeque<Instant>, Amounts),
}

/// What an escrow wants of the next write.
pub(super) struct Wish {
    pub spare: Amounts,
    /// Whether a request waits for it, or a burst is about to run dry.
    pub is_urgent: bool,
    /// Whether it takes more than has been asked for.
    pub is_in_burst: bool,
}

impl Escrow {
    pub(super) fn new(now: Instant) -> Self {
        let (grants, spare, waiting, recent) = Default::default();
        Self { grants, spare, spare_until: now, pending: None, waiting, recent }
    }

    /// Whether it can be granted with no write.
    pub fn has_room_for(&self, attempt: &Attempt, need: &Need, now: Instant) -> bool {
        // Even a retry needs a fresh reservation, or the leader might drop ours before the object is stored.
        now < self.spare_until && self.spare.covers(&self.beyond_earlier_tries(attempt, need))
    }

    /// Call this only if it [has room](Self::has_room_for).
    pub fn grant(&mut self, attempt: Attempt, need: &Need) {
        let more = self.beyond_earlier_tries(&attempt, need);
        for spare in [&mut self.spare].into_iter().chain(&mut self.pending) {
            *spare = std::mem::take(spare).minus(&more);
        }
        self.recent.0.push_back(attempt.admitted_at);
        self.recent.1 = more.clone().max(&self.recent.1);
        self.grants.add(attempt, &more);
    }

    pub fn wait_for_room(&mut self, ticket: u64, attempt: &Attempt, need: &Need) {
        self.waiting.insert(ticket, Need { amounts: self.beyond_earlier_tries(attempt, need), ..*need });
    }

    pub fn stop_waiting(&mut self, ticket: u64) {
        self.waiting.remove(&ticket);
    }

    pub(super) fn is_awaited(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Whether it holds nothing, and is not about to.
    pub(super) fn is_empty(&self) -> bool {
        self.grants.is_empty() && !self.is_awaited() && self.spare.is_zero() && self.recent.0.len() < 2
    }

    pub(super) fn drop_spare(&mut self) {
        [&mut self.spare].into_iter().chain(&mut self.pending).for_each(|spare| *spare = Amounts::default());
    }

    /// `room` gives what is neither counted nor in another replica's reservation, without and with the grandfathered.
    pub(super) fn wish(&mut self, now: Instant, room: impl FnOnce() -> [Amounts; 2]) -> Wish {
        if now >= self.spare_until {
            self.spare = Amounts::default();
        }
        let (times, largest) = &mut self.recent;
        while times.pop_front_if(|time| now - *time > SPARE_LIFE).is_some() {}
        if times.is_empty() {
            *largest = Amounts::default();
        }
        if self.waiting.is_empty() && times.len() < 2 {
            return Wish { spare: Amounts::default(), is_urgent: false, is_in_burst: false };
        }

        let free = room().map(|room| room.minus(self.grants.total()));
        let (asked, is_anyone_served) = self.asked_for(&free);
        let extra = self.extra(free[0].clone().minus(&asked));
        let is_short = is_anyone_served && !(now < self.spare_until && self.spare.covers(&asked));
        let is_running_low =
            now + SPARE_LIFE / 2 >= self.spare_until || !self.spare.times(2 * SPARE_FACTOR).covers(&extra);
        let is_in_burst = !extra.is_zero();
        Wish { spare: asked.plus(&extra), is_urgent: is_short || (is_in_burst && is_running_low), is_in_burst }
    }

    pub(super) fn begin_write(&mut self, spare: Amounts) {
        self.spare = std::mem::take(&mut self.spare).min(&spare);
        self.pending = Some(spare);
    }

    /// `good_until` is `None` unless the write has landed.
    pub(super) fn end_write(&mut self, good_until: Option<Instant>) {
        if let Some((spare, until)) = self.pending.take().zip(good_until) {
            (self.spare, self.spare_until) = (spare, until);
        }
    }

    fn beyond_earlier_tries(&self, attempt: &Attempt, need: &Need) -> Amounts {
        need.amounts.clone().minus(&self.grants.shared_with(attempt))
    }

    /// The sum of the waiting requests that fit, first come first served, and whether there is any.
    fn asked_for(&self, free: &[Amounts; 2]) -> (Amounts, bool) {
        let free = free.clone().map(|free| free.max(&self.spare));
        let mut asked = Amounts::default();
        let mut is_anyone_served = false;
        for need in self.waiting.values() {
            let with_it = asked.clone().plus(&need.amounts);
            if free[usize::from(need.to_grandfathered)].covers(&with_it) {
                asked = with_it;
                is_anyone_served = true;
            }
        }
        (asked, is_anyone_served)
    }

    /// Room for more requests like those of the last second, unless that had only one.
    fn extra(&self, free: Amounts) -> Amounts {
        let (times, largest) = &self.recent;
        let requests = u32::try_from(times.len() + self.waiting.len()).unwrap_or(u32::MAX);
        let each = self.waiting.values().fold(largest.clone(), |most, need| most.max(&need.amounts));
        let affordable = free.fits(&each) / SPARE_DIVISOR;
        each.times(affordable.min(requests.saturating_sub(1).saturating_mul(SPARE_FACTOR))).plus(&Amounts::default())
    }
}
