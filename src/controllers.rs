//! The reconcilers. Each is a pure plan and a thin apply, and all but the fleet run only on the leader.
//!
//! They share how they watch (`cluster::watch`), back off (`passes`), tell users (`report`), and restart
//! (`supervise`, and `crew` for a task to each object).

pub(crate) mod admissions;
pub(crate) mod certificates;
mod crew;
pub(crate) mod fleet;
pub(crate) mod managed;
pub(crate) mod nodes;
mod passes;
pub(crate) mod pools;
pub(crate) mod quota;
mod report;
mod supervise;
pub(crate) mod webhooks;

use supervise::supervise;
pub(crate) use supervise::supervised;
