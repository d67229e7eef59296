//! A Kubernetes admission webhook server for pools of sandbox pods.
//!
//! The `poolgate` binary is [`run`] with [`Registry::builtin`]. To add a policy of your own,
//! implement [`Plugin`], register it, and call [`run`] from your `main`: `examples/custom_plugin.rs`
//! is a whole server made that way. To test a plugin with no server, see [`Manager`].

mod app;
mod apply;
mod cli;
mod cluster;
mod config;
mod controllers;
mod crds;
mod engine;
mod expression;
mod framework;
mod json;
mod jsonnet;
mod manifest;
mod metrics;
mod objects;
mod pki;
mod plugins;
mod policies;
mod poll;
mod quota;
mod registration;
mod replay;
mod resources;
mod review;
mod scheduling;
mod server;
mod store;
#[cfg(test)]
mod testing;
mod workloads;

/// The attribute that an `impl` of [`Plugin`] needs.
pub use async_trait::async_trait;
/// Objects are read as this crate's `Value`, and edits are written with its `json!`.
pub use serde_json;

pub use crate::{
    cli::{Extensions, run, run_with},
    controllers::nodes::{Instance, NodeProvider},
    engine::{Manager, Probe, ProbeKind, StartError},
    framework::{
        Args, BuildError, Context, Error, ErrorKind, Factory, Handle, Hook, Hooks, Phase, Plugin, Registry,
        RegistryError, Violation,
    },
    json::{Object, Path},
    objects::{Container, ContainerKind, Kind, Pod, PodSet, PodSummary, Pool},
    review::User,
};

/// Clients and watches over many clusters.
pub mod fleet {
    /// The client of the kube crate, version 5, which a fleet takes and gives.
    pub use kube::Client;

    pub use crate::cluster::fleet::{Change, Fleet, Health, MemberEvent, MemberSource, Secrets};
}

#[cfg(doctest)]
#[doc = include_str!("../docs/writing-a-plugin.md")]
struct PluginGuide;
