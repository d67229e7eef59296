//! SandboxQuota: a hard limit on pools, across namespaces and replicas.
//!
//! The `plugin` caps a pool by the cached quotas, and leaves a `claim`. The `ledger` reserves that in the live
//! ones. The leader's `controller` counts what is stored, and turns reservations into usage.

mod claim;
mod controller;
mod invalid;
mod ledger;
mod offline;
mod plugin;
mod prices;
mod resource;
mod round;
mod status;
mod usage;

pub(crate) use claim::Ledger;
pub(crate) use controller::QuotaController;
pub(crate) use ledger::LiveLedger;
pub(crate) use offline::count_offline;
pub(crate) use plugin::{NAME, QuotaPlugin, is_soft, reserves};
pub(crate) use resource::SandboxQuota;

#[cfg(test)]
mod tests;
