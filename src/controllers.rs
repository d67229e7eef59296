//! The reconcilers. Each is a pure plan and a thin apply, and all but the fleet run only on the leader.
//!
//! They share how they watch, back off and report, all in `cluster`, and how they restart: `supervise`.

pub(crate) mod admissions;
pub(crate) mod certificates;
pub(crate) mod fleet;
pub(crate) mod managed;
pub(crate) mod namespaces;
pub(crate) mod nodes;
pub(crate) mod pools;
pub(crate) mod reports;
mod supervise;
mod task_per_object;
pub(crate) mod webhooks;
pub(crate) mod workloads;

use supervise::supervise;
pub(crate) use supervise::supervised;
