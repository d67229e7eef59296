//! The kinds of object that make pods: which pods each would make, and how many.

mod planned;
pub(crate) mod scitix;
mod set;
mod workload;

pub(crate) use planned::{Origin, PlannedPod};
pub(crate) use set::Workloads;
pub(crate) use workload::Workload;
