//! The kinds of object that make pods: which pods each would make, how many, and who owns whom.
//!
//! There is a file for each built-in family, and `configured` for those that a config describes.

mod additions;
mod agent_sandbox;
mod configured;
mod family;
mod kind;
mod kruise;
mod kubernetes;
pub(crate) mod lineage;
mod members;
mod planned;
mod reader;
mod rollback;
pub(crate) mod scitix;
mod set;

pub(crate) use configured::WorkloadEntry;
pub(crate) use family::{Family, Scope};
pub(crate) use kind::{Findings, WorkloadKind};
pub(crate) use members::{Member, Members};
pub(crate) use planned::PlannedPod;
pub(crate) use reader::Reader;
pub(crate) use set::{Workloads, is_sandbox};

#[cfg(test)]
mod tests;
