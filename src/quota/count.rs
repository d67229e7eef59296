//! The leader's part: it writes what the roots cost into each quota's status, and into metrics.

mod controller;
mod gauges;
mod listed;
mod offline;
mod ready;
mod status;

pub(crate) use controller::QuotaController;
pub(crate) use listed::{load_inventory, needs_inventory};
pub(crate) use offline::OfflineCount;
#[cfg(test)]
pub(super) use status::{History, Outlook};
