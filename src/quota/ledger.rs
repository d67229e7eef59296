//! Room that this replica has granted, and that the leader has yet to count.
//!
//! A quota's status has the leader's count, and one reservation for each replica. A replica raises its own by
//! compare-and-swap, within the free room, and then grants from it in memory. In a burst it takes some to spare, so
//! that most requests wait for no write.
//!
//! The limits on each namespace and each user work the same way, but a replica takes their counts from its own inventory.
//!
//! Invariant: whatever has been admitted is in the count, in a reservation, or in both. So a grant leaves its
//! reservation only once its object has been seen stored **and the count is at least that new**, or once its request
//! can no longer be stored.

mod account;
mod escrow;
mod grants;

pub(super) use account::Account;
pub(super) use escrow::{Need, SPARE_LIFE};
pub(super) use grants::{Attempt, Sighting};
