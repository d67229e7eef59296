//! HTTPS for reviews, and plain HTTP for probes and metrics.
//!
//! There are seven routes, so each site is a `match` on the path, straight on hyper.

mod body;
mod listener;
mod ops;
mod reply;
mod reviews;

pub(crate) use listener::{Shutdown, listen};
pub(crate) use ops::Ops;
pub(crate) use reviews::Reviews;
