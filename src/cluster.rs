//! Everything that talks to an API server: clients, watches, live reads, status, events and the Lease.

pub(crate) mod account;
mod backend;
mod backoff;
mod client;
mod connect;
mod definitions;
mod delays;
pub(crate) mod discovery;
mod error;
mod events;
pub(crate) mod fleet;
pub(crate) mod lease;
mod load;
mod outputs;
mod pinned;
mod position;
mod proxy;
mod requests;
mod status;
mod task;
mod watch;

pub(crate) use backend::{Live, dry_run_apply, dry_run_create};
pub(crate) use backoff::{Backoff, ReconcileError};
pub(crate) use client::client;
pub(crate) use connect::Source;
pub(crate) use definitions::Definitions;
pub(crate) use delays::Delays;
pub(crate) use error::{code, describe, found};
pub(crate) use events::Reporter;
pub(crate) use load::load;
pub(crate) use outputs::{Outputs, Write};
pub(crate) use position::with_positions;
pub(crate) use requests::{NAME, api, delete, list_pages, only};
pub(crate) use status::{condition, write_status};
pub(crate) use task::{Task, spawn};
pub(crate) use watch::{Event, Recovery, Watched, fill, follow, report, watch};
