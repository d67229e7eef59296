//! From a count to a status: the sums, the ceiling, and the reservations that stay.
//!
//! The ceiling is the limit plus the surge. Where an admin leaves a quota over its limit, it starts from what is held
//! at that moment, and only falls.

use std::{cmp::Reverse, collections::VecDeque, time::Duration};

use tokio::time::Instant;

use crate::{
    quota::{
        inventory::Cost,
        ledger::SPARE_LIFE,
        resource::{POOLS, QuotaSnapshot, QuotaStatus, Reservation, Share, Subject},
        state::{Count, State, Sum},
    },
    resources::{Quantity, ResourceList},
};

/// A controller that we do not know books nothing between a pod and its replacement. It has this long for that.
const REPLACEMENT: Duration = Duration::from_secs(300);
/// The time of a reservation is in whole seconds, so one that was renewed may look the same for this long.
const TIME_STEP: Duration = Duration::from_secs(1);

/// How many namespaces and users a status can name as over their limits.
const MAX_GRANDFATHERED: usize = 200;

/// What the leader remembers of one quota.
#[derive(Debug, Default)]
pub(crate) struct History {
    /// Each with when it was first seen as it is now.
    reservations: Vec<(Reservation, Instant)>,
    /// What the pods of unknown controllers have booked, and until when.
    of_unknown_owners: VecDeque<(ResourceList, Instant)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Outlook {
    pub now: Instant,
    /// No request can still be stored after this long.
    pub reservation_ttl: Duration,
    /// Whether every watch is running, so that whatever is stored gets counted.
    pub is_watching: bool,
    /// Whether anything may have been stored unchecked since the last count.
    pub was_unenforced: bool,
}

impl History {
    /// Whether the status may change as time passes.
    pub fn is_pending(&self, quota: &QuotaSnapshot) -> bool {
        !quota.status.reservations.is_empty()
            || (!quota.status.grandfathered.is_empty() && self.of_unknown_owners.len() > 1)
    }

    /// The status, but for its conditions. `None` until this replica has seen all that the last count had.
    pub fn next_status(&mut self, state: &mut State, quota: &QuotaSnapshot, outlook: Outlook) -> Option<QuotaStatus> {
        // The versions that a status names must be those of its sums.
        state.count();
        let counted_versions = state.counted_versions(quota)?;
        let count = state.counter.get_mut(&quota.name)?;
        let conditions = quota.status.conditions.clone();
        let mut status = QuotaStatus { conditions, counted_versions, ..sums(quota, count) };
        status.reservations = self.current_reservations(quota, outlook);
        count.namespaces_hash().clone_into(&mut status.counted_namespaces);
        if quota.is_counted() && quota.status.counted_namespaces == status.counted_namespaces {
            count.newly_covered = Some(ResourceList::default());
            count.added_namespaces.clear();
        }
        status.summary.clone_from(&quota.status.summary);
        self.set_ceiling(&mut status, quota, count, outlook);
        status.grandfathered_shares = grandfathered_shares(quota, count);
        Some(status)
    }

    /// A replica grants only just after a write, so one that has not written for the timeout has nothing in flight.
    fn current_reservations(&mut self, quota: &QuotaSnapshot, outlook: Outlook) -> Vec<Reservation> {
        let known = std::mem::take(&mut self.reservations);
        let since =
            |held: &Reservation| known.iter().find(|(own, _)| outlook.is_watching && own == held).map(|own| own.1);
        let stored = quota.status.reservations.iter();
        self.reservations = stored.map(|held| (held.clone(), since(held).unwrap_or(outlook.now))).collect();
        let is_current = |since: Instant| outlook.now - since < outlook.reservation_ttl + SPARE_LIFE + TIME_STEP;
        self.reservations.iter().filter(|(_, since)| is_current(*since)).map(|(held, _)| held.clone()).collect()
    }

    fn set_ceiling(&mut self, status: &mut QuotaStatus, quota: &QuotaSnapshot, count: &Count, outlook: Outlook) {
        let old = &quota.status;
        let is_admin_change = !quota.is_counted() || count.newly_covered.as_ref().is_none_or(|added| !added.is_empty());
        let awaiting_replacement = self.awaiting_replacement(&count.total.of_unknown_owners, outlook.now);
        let (dearest, reserved) = (count.dearest(), quota.reserved());
        let mut ceilings = ResourceList::default();
        for (key, hard) in quota.limits.iter().filter(|(key, _)| *key != POOLS) {
            let surge = quota.surge(key, hard, dearest.amount(key));
            let held = |own: &QuotaStatus| own.used.amount(key) + (own.excess.amount(key) - surge);
            let old_ceiling = old.ceiling.as_ref().and_then(|own| own.get(key)).filter(|_| !outlook.was_unenforced);
            let (base, most) = match old_ceiling {
                None => (held(status), Quantity::UNLIMITED),
                // Grandfather what was within the old ceiling, and what the admin has added. A tenant adds nothing.
                Some(ceiling) if is_admin_change => {
                    let within = (ceiling - surge).min(held(old).max(old.grandfathered.amount(key)));
                    let covered = count.newly_covered.as_ref().map_or(Quantity::UNLIMITED, |own| own.amount(key));
                    let added = (held(status) - held(old)).min(covered + reserved.booked.amount(key));
                    ((within + added).min(held(status) + awaiting_replacement.amount(key)), Quantity::UNLIMITED)
                }
                Some(ceiling) => {
                    (old.grandfathered.amount(key).min(held(status) + awaiting_replacement.amount(key)), ceiling)
                }
            };
            if base > hard {
                status.grandfathered.set(key, base.storable());
            }
            let mut ceiling = base.max(hard) + surge;
            // A pod that is resized past the limit must not round the surge up.
            if base > hard || status.used.amount(key) > hard {
                ceiling = ceiling.min(most);
            }
            // It does not fall below the pods that exist, or that have been let in.
            let admitted = status.running.amount(key) + reserved.running.amount(key);
            let floor = if is_admin_change { admitted } else { admitted.min(most) };
            ceilings.set(key, ceiling.max(floor).storable());
        }
        status.ceiling = Some(ceilings);
    }

    /// How much more such pods have booked lately than they do now.
    fn awaiting_replacement(&mut self, booked: &ResourceList, now: Instant) -> ResourceList {
        let history = &mut self.of_unknown_owners;
        history.back_mut().into_iter().for_each(|(_, until)| *until = now);
        history.retain(|(own, until)| {
            now - *until < REPLACEMENT && own.iter().any(|(key, amount)| amount > booked.amount(key))
        });
        history.push_back((booked.clone(), now));
        let mut most = ResourceList::default();
        history.iter().for_each(|(own, _)| most.raise_to(own));
        most.subtract(booked);
        most
    }
}

/// Only real pods are grandfathered, since a tenant can raise a booking without any.
fn grandfathered_shares(quota: &QuotaSnapshot, count: &Count) -> Vec<Share> {
    let is_settled = quota.is_counted() && count.added_namespaces.is_empty();
    if !quota.has_shares() || (is_settled && quota.status.grandfathered_shares.is_empty()) {
        return Vec::new();
    }
    let over_limit = |(subject, sum): (Subject, &Sum)| {
        let (limits, Cost { booked, running, .. }) = (quota.limits_of(&subject)?, &sum.total);
        let is_over = |key: &str, amount| key != POOLS && limits.get(key).is_some_and(|hard| amount > hard);
        booked.iter().find(|(key, amount)| is_over(key, *amount))?;
        let mut base = quota.grandfathered_share(&subject);
        if !quota.is_counted()
            || matches!(&subject, Subject::Namespace(name) if count.added_namespaces.contains(&**name))
        {
            base.raise_to(running);
        }
        base.lower_to(booked);
        let amount: ResourceList = base.iter().filter(|(key, amount)| is_over(key, *amount)).collect();
        (!amount.is_empty()).then(|| Share { of: subject.digest(), amount, ..Share::default() })
    };
    let mut shares: Vec<_> = count.shares().filter_map(over_limit).collect();
    shares.sort_by_cached_key(|share| Reverse(quota.largest_share(&share.amount)));
    shares.truncate(MAX_GRANDFATHERED);
    shares
}

pub(super) fn sums(quota: &QuotaSnapshot, count: &Count) -> QuotaStatus {
    let total = &count.total;
    let of_pods = |amounts| quota.under_keys(amounts).iter().filter(|(key, _)| *key != POOLS).collect::<ResourceList>();
    QuotaStatus {
        used: quota.under_keys(&total.booked),
        running: of_pods(&total.running),
        excess: of_pods(&total.excess).nonzero(),
        terminating: of_pods(&total.terminating).nonzero(),
        ceiling: Some(ResourceList::default()),
        observed_generation: quota.generation,
        ..QuotaStatus::default()
    }
}
