//! The stored workloads and pods, by the root that each belongs to.
//!
//! A root is the top of a chain of owners, and the only thing that books room. An owned ReplicaSet or Sandbox is a
//! mere link. A pod that no workload owns is its own root.

mod cost;
mod graph;
mod id;
mod kinds;
mod meter;
mod workload;

pub(super) use cost::{Cost, Costing};
pub(super) use graph::{Inventory, Node};
pub(super) use id::{Id, kind_key};
pub(super) use kinds::{KindState, POD_KEY, Progress};
pub(super) use workload::Workload;
