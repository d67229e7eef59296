//! SandboxQuota: a hard limit on workloads, across namespaces and replicas.
//!
//! The `plugin` caps a workload by the cached quotas, and leaves a `claim`. The `ledger` reserves that in the live
//! ones. The leader's `controller` counts what is stored, and turns reservations into usage.
//!
//! A SandboxPool is priced by itself. Every other kind may own, be owned by or refer to others, so each replica keeps
//! an `inventory` of them, and `charges` says what they cost together.

mod assessment;
mod book;
mod charges;
mod claim;
mod controller;
mod coverage;
mod gauges;
mod group;
mod invalid;
mod inventory;
mod item;
mod kind_watch;
mod ledger;
mod links;
mod offline;
mod pending;
mod plugin;
mod prices;
mod resource;
mod round;
mod status;
mod usage;
mod versions;
mod views;
mod watcher;

pub(crate) use claim::Ledger;
pub(crate) use controller::QuotaController;
pub(crate) use inventory::Inventory;
pub(crate) use ledger::LiveLedger;
pub(crate) use offline::OfflineCount;
pub(crate) use plugin::{NAME, QuotaPlugin, is_soft, reserves};
pub(crate) use resource::SandboxQuota;
pub(crate) use views::{ViewController, crd as view_crd, load_views};
pub(crate) use watcher::InventoryWatcher;

#[cfg(test)]
mod tests;
