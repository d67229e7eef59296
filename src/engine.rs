//! Takes a review through the plugins. It knows no workload and no plugin by name.
//!
//! `serve`, `check`, `probe` and `scan` all come through here. They differ only in what backs the
//! [`Handle`](crate::Handle): watches, or files. Start reading at `answer`.

mod answer;
mod chain;
mod manager;
mod object;
mod pod;
mod price;
mod refusal;
mod report;
mod request;
mod respond;
mod workload;

pub(crate) use chain::{Chain, entry::Entry, exemption::Exemption, scope::Match};
pub use manager::{Manager, StartError};
pub(crate) use report::{Objection, Report};
pub(crate) use request::{dispatch::is_preflight, effort::Effort};
pub use workload::probe::{Probe, ProbeKind};
pub(crate) use workload::{fit::FIT_ANNOTATION, made::Made};

#[cfg(test)]
mod tests;
