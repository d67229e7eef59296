//! The image and the chart on a real kubelet. `tests/pods/run` starts the cluster, and runs these one after the other.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod install;
mod manual;
mod site;
#[path = "../support/mod.rs"]
mod support;
mod termination;
mod upgrade;
