//! Two axum routers: one for reviews, on rustls, and one in plain HTTP for probes and metrics.

mod body;
mod budget;
mod bulk;
mod gate;
mod listener;
mod ops;
mod peer;
mod refusal_events;
mod reviews;
mod scheduler;
mod telemetry;

pub(crate) use gate::behind_secret_paths;
pub(crate) use listener::{Shutdown, listen};
pub(crate) use ops::Ops;
pub(crate) use refusal_events::RefusalEvents;
pub(crate) use reviews::Reviews;
