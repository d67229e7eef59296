//! HTTPS for reviews, and plain HTTP for probes and metrics.

mod body;
mod listener;
pub(crate) mod ops;
mod reviews;

pub(crate) use listener::{Shutdown, listen};
pub(crate) use reviews::{Engine, routes};
