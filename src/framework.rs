//! Plugins, and the engine that runs them on a review.
//!
//! `serve`, `check`, `probe` and `scan` all come through here. They differ only in what backs the
//! [`Handle`]: watches, or files.

mod chain;
mod context;
mod dispatch;
mod error;
mod handle;
mod manager;
mod plugin;
mod probe;
mod registry;
mod replica;
mod scope;
mod verdict;
mod violation;

pub(crate) use context::Call;
pub use context::Context;
pub(crate) use dispatch::DEFAULT_TIMEOUT;
pub(crate) use error::Cause;
pub use error::{Error, ErrorKind};
pub use handle::Handle;
pub(crate) use handle::{Backend, LedgerError, OtherClusters};
pub(crate) use manager::Entry;
pub use manager::{Manager, StartError};
pub use plugin::{Hook, Hooks, Phase, Plugin};
pub use probe::{Probe, ProbeKind};
pub use registry::{Args, BuildError, Factory, Registry, RegistryError};
pub(crate) use replica::Sizing;
pub(crate) use scope::{Exemption, Match};
pub(crate) use verdict::Report;
pub use violation::Violation;

#[cfg(test)]
mod tests;
