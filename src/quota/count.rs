//! The leader's part: it sums what the roots cost, and writes that into each quota's status.

mod controller;
mod counter;
mod gauges;
mod offline;
mod ready;
mod status;

pub(crate) use controller::QuotaController;
#[cfg(test)]
pub(super) use counter::Counter;
pub(crate) use offline::OfflineCount;
#[cfg(test)]
pub(super) use status::{History, Outlook};
