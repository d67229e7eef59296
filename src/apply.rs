//! Plays the API server's part in a `kubectl apply`, over files. `check` and `test` show what comes of it.
//!
//! Start reading at `run`.

mod cluster;
mod dry_run;
mod kinds;
mod merge;
mod omitted;
mod room;
mod run;
mod step;
mod versions;
mod wire;

pub(crate) use cluster::Setup;
pub(crate) use run::{Applied, Item, run};
