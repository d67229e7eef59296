//! From a config to a chain that is ready to judge.

use std::panic::AssertUnwindSafe;

use anyhow::{Result, anyhow};
use futures::FutureExt;

use crate::{
    config::Config,
    engine::Manager,
    framework::{Handle, Registry},
    quota::{OfflineCount, Quotas},
};

/// A started chain. Over files it also counts the quotas, since no controller will.
pub(crate) async fn start(config: &Config, registry: &Registry, handle: &Handle) -> Result<Manager> {
    let started = async {
        let manager = config.build(registry, handle)?;
        manager.start().await?;
        anyhow::Ok(manager)
    };
    // Or else the task that follows the config would end, and no later one be loaded.
    let manager =
        AssertUnwindSafe(started).catch_unwind().await.map_err(|_| anyhow!("a plugin panicked as it started"))??;
    Quotas::of(handle.cache()).configure(&manager.chain.workloads);
    if handle.cache().is_offline() {
        OfflineCount::of(handle.cache()).count(&manager).await.map_err(anyhow::Error::msg)?;
    }
    Ok(manager)
}
