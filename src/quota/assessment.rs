//! What one claim means for one quota. There is a file for SandboxPools, and one for every other kind.

mod item;
mod outcome;
mod pool;

use k8s_openapi::jiff::Timestamp;

pub(super) use self::outcome::{Assessment, Doubt};
use super::{book::Book, claim::Claim, inventory::Items};
use crate::{
    framework::Headroom,
    resources::{Quantity, ResourceList},
};

/// `planned` is what other parts of the same object will take.
pub(super) fn assess(book: &Book, claim: &Claim, items: &Items, planned: &ResourceList, now: Timestamp) -> Assessment {
    if !book.is_for(claim) {
        return Assessment::default();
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
