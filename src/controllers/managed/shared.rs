//! What the reconcilers of all ManagedResources share.

use kube::Client;

use crate::{cluster::Reporter, framework::Handle, jsonnet::Workers};

pub(super) struct Shared {
    pub client: Client,
    /// For the same cluster, with no credentials.
    pub anonymous: Client,
    pub handle: Handle,
    /// poolgate's own namespace.
    pub home: String,
    pub workers: Workers,
    pub reporter: Reporter,
}
