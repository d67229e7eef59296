//! What a plugin author sees: the trait, its context, its errors, and the registry.

mod call;
mod context;
mod dry_run;
mod error;
mod handle;
mod headroom;
mod hooks;
mod plugin;
mod registry;
mod reserve;
mod sizing;
mod violation;

pub(crate) use call::{Accounts, Attempt, Call, DEFAULT_TIMEOUT, Purpose};
pub use context::Context;
pub(crate) use context::{Output, Planned};
pub(crate) use dry_run::{DryRunFor, DryRunReply, DryRunner, PREFLIGHT_MANAGER};
pub(crate) use error::Cause;
pub use error::{Error, ErrorKind};
pub use handle::Handle;
pub(crate) use handle::{Backend, OtherClusters};
pub(crate) use headroom::{Cap, Headroom};
pub use hooks::{Hook, Hooks, Phase};
pub use plugin::Plugin;
pub(crate) use registry::ENGINE;
pub use registry::{Args, BuildError, Factory, Registry, RegistryError};
pub(crate) use reserve::{Reserve, ReserveError, Tally};
pub(crate) use sizing::{PricedPod, PricedSet, PricedSets, Sizing};
pub(crate) use violation::MISSING_EDIT;
pub use violation::Violation;
