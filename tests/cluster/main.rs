//! The real binary against a real control plane, under the chart's ServiceAccount and RBAC.
//! `tests/run` finds the tools and runs these.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod admission;
mod capacity;
mod certificates;
mod check;
mod edits;
mod everything;
mod faults;
mod fleet;
mod install;
mod jsonnet;
mod limit_range;
mod managed;
mod manual;
mod monitoring;
mod neighbours;
mod nodes;
mod outage;
mod pod_security;
mod policies;
mod pools;
mod preflight;
mod price;
mod quota;
mod registration;
mod release;
mod reports;
mod restarts;
mod secret_paths;
mod smoke;
#[path = "../support/mod.rs"]
mod support;
mod tenants;
mod tokens;
mod trial;
mod upgrade;
mod workloads;
mod write_bursts;
