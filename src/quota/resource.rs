//! The SandboxQuota resource, and the sums in its status.

mod amounts;
mod definition;
mod snapshot;

pub(super) use amounts::Amounts;
pub(crate) use definition::SandboxQuota;
pub(super) use definition::{QuotaStatus, Reservation};
pub(super) use snapshot::{Coverage, POOLS, QuotaSnapshot, is_pod_count};
