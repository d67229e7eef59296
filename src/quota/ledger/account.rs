//! This replica's reservation in one quota: what it has granted from it, what is to spare, and what to write next.
//!
//! Invariant: `spare` is within the stored reservation whether or not a write in flight lands, and room that a
//! grant gives back is never spare.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tokio::time::Instant;

use super::grants::{Attempt, Grants};
use crate::quota::resource::{Amounts, QuotaSnapshot, QuotaStatus, Reservation};

pub(crate) const SPARE_LIFE: Duration = Duration::from_secs(1);
/// A write that takes longer gives no spare room, since the leader's clock on it may have run for as long.
const LONGEST_WRITE: Duration = Duration::from_secs(6);
/// A replica takes at most this part of the free room to spare, so near the limit it takes only what is asked.
const SPARE_DIVISOR: u32 = 8;
/// It takes room for this many times the requests of the last second, so that a burst that grows seldom runs dry.
const SPARE_FACTOR: u32 = 6;
/// Between two writes that only give room back.
const RELEASE_PAUSE: Duration = Duration::from_millis(40);

/// What a request adds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Need {
    pub amounts: Amounts,
    /// See [`QuotaSnapshot::room`].
    pub to_grandfathered: bool,
}

#[derive(Debug)]
pub(crate) struct Account {
    /// Of this replica.
    id: String,
    pub grants: Grants,
    spare: Amounts,
    spare_until: Instant,
    /// The requests that wait for a write, in the order of their tickets.
    waiting: BTreeMap<u64, Need>,
    /// When each request of the last second was granted, and the most that any needed.
    recent: (VecDeque<Instant>, Amounts),
    write: Option<Write>,
    last_write: Instant,
    /// The API server has said what the quota was at this time, or later.
    pub confirmed_at: Option<Instant>,
    pub wants_read: bool,
}

#[derive(Debug)]
struct Write {
    began: Instant,
    /// What will be to spare if it lands.
    spare: Amounts,
}

impl Account {
    pub fn new(id: &str, now: Instant) -> Self {
        Self {
            id: id.to_owned(),
            grants: Grants::default(),
            spare: Amounts::default(),
            spare_until: now,
            waiting: BTreeMap::new(),
            recent: Default::default(),
            write: None,
            last_write: now,
            confirmed_at: None,
            wants_read: false,
        }
    }

    /// What is promised to other requests than this one and its earlier tries, here or on any other replica.
    pub fn reserved_beside(&self, quota: &QuotaSnapshot, attempt: &Attempt) -> Amounts {
        quota.reserved_beside(&self.id).plus(self.grants.total()).minus(&self.grants.shared_with(attempt))
    }

    /// Whether it can be granted with no write.
    pub fn has_room_for(&self, attempt: &Attempt, need: &Need, now: Instant) -> bool {
        // Even a retry needs a fresh reservation, or the leader might drop ours before the object is stored.
        now < self.spare_until && self.spare.covers(&self.beyond_earlier_tries(attempt, need))
    }

    /// Call this only if it [has room](Self::has_room_for).
    pub fn grant(&mut self, attempt: Attempt, need: &Need) {
        let more = self.beyond_earlier_tries(&attempt, need);
        for spare in [Some(&mut self.spare), self.write.as_mut().map(|write| &mut write.spare)].into_iter().flatten() {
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

    /// For a quota whose limits may have changed.
    pub fn drop_spare(&mut self) {
        self.spare = Amounts::default();
        self.write.iter_mut().for_each(|write| write.spare = Amounts::default());
    }

    /// Whether it holds nothing, and has nothing to do.
    pub fn is_idle(&self, quota: &QuotaSnapshot, now: Instant) -> bool {
        let is_recent = |time: Instant| now - time < 2 * SPARE_LIFE;
        let is_in_use = self.wants_read || self.confirmed_at.is_some_and(is_recent) || is_recent(self.last_write);
        self.is_settled(quota) && self.waiting.is_empty() && self.write.is_none() && !is_in_use
    }

    pub fn is_settled(&self, quota: &QuotaSnapshot) -> bool {
        self.grants.is_empty() && self.stored(quota).is_none()
    }

    /// The status to write, if any. [`Self::end_write`] must follow.
    pub fn begin_write(&mut self, quota: &QuotaSnapshot, now: Instant) -> Option<QuotaStatus> {
        if self.write.is_some() {
            return None;
        }
        self.grants.retire(quota);
        if self.stored(quota).is_none() {
            self.grants.drop_stuck(now);
        }
        if now >= self.spare_until {
            self.spare = Amounts::default();
        }
        let (asked, is_anyone_served) = self.asked_for(quota);
        let extra = self.extra(quota, &asked, now);
        let spare = asked.clone().plus(&extra);
        let reservation = spare.clone().plus(self.grants.total());

        let is_fresh = now < self.spare_until;
        let is_short = is_anyone_served && !(is_fresh && self.spare.covers(&asked));
        let is_running_low =
            now + SPARE_LIFE / 2 >= self.spare_until || !self.spare.times(2 * SPARE_FACTOR).covers(&extra);
        let is_due = if extra.is_zero() {
            self.stored(quota).unwrap_or_default() != reservation && now - self.last_write >= RELEASE_PAUSE
        } else {
            is_running_low
        };
        if !is_short && !is_due {
            return None;
        }

        self.spare = std::mem::take(&mut self.spare).min(&spare);
        self.write = Some(Write { began: now, spare });
        let mut status = quota.status.clone();
        status.reservations.retain(|held| held.id != self.id);
        if !reservation.is_zero() {
            let Amounts { booked: amount, committed, running } = reservation;
            let time = Some(Time(Timestamp::now()));
            let id = self.id.clone();
            status.reservations.push(Reservation { id, amount, committed, running, time, ..Reservation::default() });
        }
        Some(status)
    }

    pub fn end_write(&mut self, has_landed: bool, now: Instant) {
        let Some(write) = self.write.take().filter(|_| has_landed) else { return };
        self.spare = write.spare;
        self.spare_until = (now + SPARE_LIFE).min(write.began + LONGEST_WRITE);
        self.last_write = now;
    }

    fn beyond_earlier_tries(&self, attempt: &Attempt, need: &Need) -> Amounts {
        need.amounts.clone().minus(&self.grants.shared_with(attempt))
    }

    fn stored(&self, quota: &QuotaSnapshot) -> Option<Amounts> {
        quota.status.reservations.iter().find(|held| held.id == self.id).map(Amounts::from)
    }

    /// What is neither counted, nor in another's reservation, nor granted here.
    fn free(&self, quota: &QuotaSnapshot, to_grandfathered: bool) -> Amounts {
        if !quota.is_counted() {
            return Amounts::default();
        }
        quota.room(to_grandfathered).minus(&quota.reserved_beside(&self.id)).minus(self.grants.total())
    }

    /// The sum of the waiting requests that fit, first come first served, and whether there is any.
    fn asked_for(&self, quota: &QuotaSnapshot) -> (Amounts, bool) {
        let free = [false, true].map(|to_grandfathered| self.free(quota, to_grandfathered).max(&self.spare));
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
    fn extra(&mut self, quota: &QuotaSnapshot, asked: &Amounts, now: Instant) -> Amounts {
        let (times, largest) = &mut self.recent;
        while times.pop_front_if(|time| now - *time > SPARE_LIFE).is_some() {}
        if times.is_empty() {
            *largest = Amounts::default();
        }
        let requests = u32::try_from(times.len() + self.waiting.len()).unwrap_or(u32::MAX);
        let each = self.waiting.values().fold(largest.clone(), |most, need| most.max(&need.amounts));
        let affordable = self.free(quota, false).minus(asked).fits(&each) / SPARE_DIVISOR;
        each.times(affordable.min(requests.saturating_sub(1).saturating_mul(SPARE_FACTOR))).plus(&Amounts::default())
    }
}
