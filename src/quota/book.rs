//! A quota with its reservations added up, so that a request costs the same however many there are.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::{
    claim::Claim,
    inventory::Items,
    pending::Pending,
    resource::{Reservation, SandboxQuota},
};
use crate::resources::{Quantity, ResourceList};

/// etcd stores no object past 1.5 MiB, and each write of the ledger sends all of it.
const MAX_LEDGER: usize = 640 << 10;

#[derive(Debug, Deserialize)]
#[serde(from = "SandboxQuota")]
pub(super) struct Book {
    quota: SandboxQuota,
    totals: Totals,
}

#[derive(Debug, Default)]
struct Totals {
    reserved: ResourceList,
    /// By the uid and the version of a SandboxPool. Of the requests that change one version, only one can be
    /// stored, so only the largest counts. For other kinds, that is in the amounts already.
    largest: HashMap<(String, String), ResourceList>,
    pending: Pending,
    ids: HashSet<String>,
    /// The bytes of each namespace's reservations.
    sizes: HashMap<String, usize>,
}

impl From<SandboxQuota> for Book {
    fn from(quota: SandboxQuota) -> Self {
        Self { totals: Totals::of(&quota), quota }
    }
}

impl Book {
    pub fn quota(&self) -> &SandboxQuota {
        &self.quota
    }

    pub fn pending(&self) -> &Pending {
        &self.totals.pending
    }

    /// All that is promised and not counted yet.
    pub fn reserved(&self) -> &ResourceList {
        &self.totals.reserved
    }

    /// As [`Self::reserved`], but for earlier tries of `claim`.
    pub fn reserved_beside(&self, claim: &Claim) -> ResourceList {
        let mut reserved = self.totals.reserved.clone();
        if let Some(own) = self.totals.largest.get(&(claim.uid.clone(), claim.old_version.clone())) {
            reserved.subtract(own);
        }
        reserved
    }

    /// Whether the claim is one that the quota may have to be charged for.
    pub fn is_for(&self, claim: &Claim) -> bool {
        let quota = &self.quota;
        // Any other kind may count through its owner, or change the price of others.
        let may_be_selected = claim.item.is_some() || quota.selects_pool(&claim.new.labels);
        quota.counts(claim.family) && quota.selects_namespace(&claim.namespace_labels) && may_be_selected
    }

    pub fn holds(&self, id: &str) -> bool {
        self.totals.ids.contains(id)
    }

    /// One namespace gets half of the ledger, so that it cannot shut the quota's other namespaces out.
    pub fn has_room_for(&self, new: &Reservation) -> bool {
        let sizes = &self.totals.sizes;
        let size = new.size();
        size + sizes.values().sum::<usize>() <= MAX_LEDGER
            && size + sizes.get(&new.namespace).unwrap_or(&0) <= MAX_LEDGER / 2
    }

    /// `items` is the view that the reservation's amount was found from.
    pub fn add(&mut self, reservation: Reservation, items: &Items) {
        if reservation.workload.is_some() {
            let known = self.quota.status.as_ref().map(|status| status.reserved_versions.clone()).unwrap_or_default();
            let versions = known.raised(items.versions(&self.quota), self.quota.version());
            self.quota.status.get_or_insert_default().reserved_versions = versions;
        }
        self.totals.add(&reservation);
        self.quota.status.get_or_insert_default().reservations.push(reservation);
    }

    pub fn remove(&mut self, id: &str) {
        self.quota.status.get_or_insert_default().reservations.retain(|held| held.id != id);
        self.totals = Totals::of(&self.quota);
    }

    /// The quota, with a `status.summary` that is in line with the rest of its status.
    pub fn into_quota(self) -> SandboxQuota {
        let Self { mut quota, totals } = self;
        let limits = quota.spec.hard.iter().map(|(key, hard)| match totals.reserved.amount(key) {
            Quantity::ZERO => format!("{key}: {}/{hard}", quota.used(key)),
            reserved => format!("{key}: {}/{hard} (+{reserved} reserved)", quota.used(key)),
        });
        let mut summary = limits.collect::<Vec<_>>().join(", ");
        let status = quota.status.get_or_insert_default();
        if let Some(ready) = status.conditions.iter().find(|ready| ready.status == "False") {
            summary = format!("not a hard limit ({}): {summary}", ready.reason);
        }
        status.summary = Some(summary);
        quota
    }
}

impl Totals {
    fn of(quota: &SandboxQuota) -> Self {
        let reserved = quota.status.as_ref().map(|status| status.withheld.clone()).unwrap_or_default();
        let mut totals = Self { reserved, ..Self::default() };
        quota.reservations().iter().for_each(|reservation| totals.add(reservation));
        totals
    }

    fn add(&mut self, reservation: &Reservation) {
        self.ids.insert(reservation.id.clone());
        *self.sizes.entry(reservation.namespace.clone()).or_default() += reservation.size();
        if let Some(request) = reservation.request() {
            self.reserved.add(&reservation.amount);
            return self.pending.add(request);
        }
        let largest = self.largest.entry((reservation.uid.clone(), reservation.resource_version.clone())).or_default();
        self.reserved.subtract(largest);
        largest.raise_to(&reservation.amount);
        self.reserved.add(largest);
    }
}
