//! Takes a review through the plugins. It knows no workload and no plugin by name.
//!
//! `serve`, `check`, `probe` and `scan` all come through here. They differ only in what backs the
//! [`Handle`](crate::Handle): watches, or files. Start reading at `judge`.

mod as_stored;
mod caller;
mod chain;
mod decode;
mod defaulting;
mod dispatch;
mod doubt;
mod effort;
mod entry;
mod exemption;
mod fit;
mod glob;
mod inherited;
mod judge;
mod lookups;
mod made;
mod manager;
mod members;
mod other_clusters;
mod pass;
mod pod;
mod pool;
mod pool_hooks;
mod price;
mod probe;
mod refusal;
mod replica;
mod report;
mod respond;
mod scale;
mod scope;
mod search;
mod surcharge;
mod trial;
mod workload;

pub(crate) use chain::Chain;
pub(crate) use dispatch::is_preflight;
pub(crate) use effort::Effort;
pub(crate) use entry::Entry;
pub(crate) use exemption::Exemption;
pub(crate) use fit::FIT_ANNOTATION;
pub(crate) use made::Made;
pub use manager::{Manager, StartError};
pub(crate) use other_clusters::OtherClusters;
pub use probe::{Probe, ProbeKind};
pub(crate) use report::{Objection, Report};
pub(crate) use scope::Match;

#[cfg(test)]
mod tests;
