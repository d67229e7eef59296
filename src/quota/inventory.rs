//! The stored workloads, pods and claims of storage or devices, by the root that each belongs to.
//!
//! A root is the top of a chain of owners, and the only thing that books room. An owned ReplicaSet or Sandbox is a
//! mere link. A pod that no workload owns is its own root, and so is a claim that belongs to neither.

mod claim_index;
mod cost;
mod costing;
mod graph;
mod id;
mod kinds;
mod links;
mod meter;
mod node;
mod places;
mod pod_claim;
mod workload;

pub(super) use cost::Cost;
pub(super) use costing::Costing;
pub(super) use graph::{Inventory, is_same_uid};
pub(super) use id::{Id, kind_key};
pub(super) use kinds::{KindState, Kinds, POD_KEY, Progress};
pub(super) use node::Node;
pub(crate) use pod_claim::PodClaim;
pub(super) use workload::Workload;
