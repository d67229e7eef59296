//! The kinds of object that make pods: which pods each would make, how many, and who owns whom.
//!
//! Most kinds are entries in `catalogue.yaml`, which `described` reads as it reads those of a config. A family has a
//! file of its own only for references, claims and what its controller adds.

mod additions;
mod agent_sandbox;
mod catalogue;
mod described;
mod entry;
mod expressions;
mod family;
mod kind;
mod kruise;
mod kubernetes;
pub(crate) mod lineage;
mod members;
mod operators;
mod planned;
mod reader;
mod rollback;
pub(crate) mod scitix;
mod set;

pub(crate) use catalogue::CATALOGUE;
pub(crate) use entry::WorkloadEntry;
pub(crate) use family::{Family, Scope};
pub(crate) use kind::{Findings, WorkloadKind};
pub(crate) use members::{Member, Members};
pub(crate) use planned::{Origin, PlannedPod};
pub(crate) use reader::Reader;
pub(crate) use set::{Workloads, is_sandbox};

#[cfg(test)]
mod tests;
