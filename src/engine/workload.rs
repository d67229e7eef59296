//! Builds the pods of a workload, judges them, and finds how many replicas fit. Start reading at `admission`.

pub(super) mod admission;
pub(super) mod fit;
pub(super) mod hooks;
pub(super) mod made;
mod members;
mod other_clusters;
pub(super) mod phases;
pub(super) mod pods;
pub(super) mod probe;
pub(super) mod scale;
mod search;
