//! The trait that a plugin implements.

use async_trait::async_trait;

use super::{context::Context, error::Error, handle::Handle, hooks::Hooks};
use crate::{
    json::Object,
    objects::{Pod, Pool},
};

/// A policy for pods and pools.
///
/// Every hook does nothing by default, and runs only if [`Plugin::hooks`] names it. A hook may run
/// several times for one request, so it should have no effect but its edits and its result, and
/// its edits should change nothing the second time. It must not block the thread.
#[async_trait]
#[allow(unused_variables)]
pub trait Plugin: Send + Sync + 'static {
    /// The name in messages, logs and metrics. It must be the one that the plugin is registered under.
    fn name(&self) -> &'static str;

    /// The hooks to run, and in which phases.
    fn hooks(&self) -> Hooks;

    /// The names of the checks in this plugin's violations. An exemption that names another is an
    /// error in the config.
    fn checks(&self) -> Vec<&'static str> {
        Vec::new()
    }

    /// The names of the containers that this plugin adds to pods. The built-in plugins add nothing to
    /// those that would change what they run.
    fn injected_containers(&self) -> Vec<String> {
        Vec::new()
    }

    /// Runs once, before any hook. This is the place for [`Handle::watch`].
    async fn start(&self, handle: &Handle) -> Result<(), Error> {
        Ok(())
    }

    /// A pod is being created. This also runs, as a dry run, on the pod that any workload would make.
    async fn pre_create_pod(&self, cx: &mut Context<'_>, pod: &mut Pod, pool: Option<&Pool>) -> Result<(), Error> {
        Ok(())
    }

    /// A pod is being updated: an image swap, a resize, a new ephemeral container, new metadata.
    async fn pre_update_pod(
        &self,
        cx: &mut Context<'_>,
        pod: &mut Pod,
        old: &Pod,
        pool: Option<&Pool>,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// A pool is being created.
    async fn pre_create_pool(&self, cx: &mut Context<'_>, pool: &mut Pool) -> Result<(), Error> {
        Ok(())
    }

    /// A pool is being updated or scaled. [`Handle::pods_of`] gives its pods. On a scale, only an
    /// edit of `spec.replicas` can land.
    async fn pre_update_pool(&self, cx: &mut Context<'_>, pool: &mut Pool, old: &Pool) -> Result<(), Error> {
        Ok(())
    }

    /// A pool is being deleted. Refusing this also holds up the deletion of its namespace.
    async fn pre_delete_pool(&self, cx: &mut Context<'_>, pool: &Pool) -> Result<(), Error> {
        Ok(())
    }

    /// An object is being written, and is judged as neither a pod nor a pool. This is no part of the plugin API:
    /// only what a SandboxQuota needs is sent.
    #[doc(hidden)]
    async fn pre_write_object(
        &self,
        cx: &mut Context<'_>,
        object: &mut Object,
        old: Option<&Object>,
    ) -> Result<(), Error> {
        Ok(())
    }
}
