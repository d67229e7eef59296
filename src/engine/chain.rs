//! Runs the plugins on one object, under each entry's `match`, exemptions and mode. Start reading at `run`.

mod as_stored;
mod caller;
pub(super) mod doubt;
pub(super) mod entry;
pub(super) mod exemption;
mod glob;
pub(super) mod inherited;
mod lookups;
pub(super) mod pass;
mod run;
pub(super) mod scope;
pub(super) mod trial;

pub(crate) use run::Chain;
