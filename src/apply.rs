//! Plays the API server's part in a `kubectl apply`, over files. `check` and `test` show what comes of it.
//!
//! Start reading at `run`.

mod cluster;
mod created;
mod definitions;
mod dry_run;
mod kind_defaults;
mod kinds;
mod merge;
mod objections;
mod omitted;
mod pod_security;
mod room;
mod rules;
mod run;
mod sent;
mod step;
mod unjudged;
mod versions;
mod wire;

pub(crate) use cluster::Setup;
pub(crate) use run::{Applied, Item, run};
