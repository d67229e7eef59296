//! The SandboxQuota resource, and the sums in its status.

mod amounts;
mod budget;
mod definition;
mod keys;
mod snapshot;

pub(super) use amounts::Amounts;
pub(super) use budget::{Budget, Subject};
pub(crate) use definition::SandboxQuota;
pub(super) use definition::{Flavor, QuotaSpec, QuotaStatus, Reservation, Share};
pub(super) use keys::{POOLS, is_pod_count};
pub(super) use snapshot::{Coverage, QuotaSnapshot};
