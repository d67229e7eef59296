//! The real binary, with no cluster. These tests need only Rust.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod check;
mod commands;
mod config;
mod exemptions;
mod jsonnet;
mod layers;
mod limits;
mod project;
mod release;
mod reload;
mod reviews;
mod secrets;
#[path = "../support/mod.rs"]
mod support;
mod test_files;
