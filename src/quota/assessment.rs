//! What one claim means for one quota. There is a file for SandboxPools, and one for every other kind.

mod item;
mod pool;

use k8s_openapi::jiff::Timestamp;

use super::{book::Book, claim::Claim, inventory::Items, pending::Proposal};
use crate::{
    framework::{Cap, Headroom},
    resources::{Quantity, ResourceList},
};

#[derive(Debug, Default)]
pub(super) struct Assessment {
    /// How much more the quota is charged.
    pub rise: ResourceList,
    /// To be recorded even with no rise, since it changes what later requests cost.
    pub proposal: Option<Proposal>,
    pub headroom: Vec<Headroom>,
    /// The tightest limit that the claim passes.
    pub shortage: Option<Cap>,
    /// Whether the quota answers for the resources of its pods. For a controller's copy, it has done so at the owner.
    pub judges_pods: bool,
    pub doubt: Option<Doubt>,
}

/// Why waiting may change the answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Doubt {
    /// The count has not been made, or has seen more than the inventory has.
    Behind,
    /// It is a child that the inventory finds no place for, but one may have come free a moment ago.
    MayBePaidFor,
}

impl Assessment {
    /// `planned` is what other parts of the same object will take.
    pub fn of(book: &Book, claim: &Claim, items: &Items, planned: &ResourceList, now: Timestamp) -> Self {
        if !book.is_for(claim) {
            return Self::default();
        }
        let mut reserved = book.reserved_beside(claim);
        reserved.add(planned);
        let row = |(key, hard): (&str, Quantity)| Headroom {
            limit: format!("SandboxQuota {}", book.quota().name()),
            resource: key.to_owned(),
            used: book.quota().used(key) + reserved.amount(key),
            reserved: reserved.amount(key),
            hard,
            each: Quantity::ZERO,
            fit: 0,
        };
        let rows = book.quota().spec.hard.iter().map(row).collect();
        match &claim.item {
            Some(change) => item::assess(book, claim, change, items, rows, now),
            None => pool::assess(book.quota(), claim, rows),
        }
    }

    pub fn needs_reservation(&self) -> bool {
        self.proposal.is_some() || !self.rise.is_empty()
    }
}

fn is_passed(row: &Headroom, rise: &ResourceList) -> bool {
    rise.amount(&row.resource) > row.hard - row.used
}

fn cap(row: &Headroom) -> Cap {
    Cap { replicas: row.fit, reason: row.to_string() }
}
