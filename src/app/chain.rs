//! From a config to a chain that is ready to judge.

use std::{collections::HashSet, panic::AssertUnwindSafe};

use anyhow::{Result, anyhow};
use futures::FutureExt;

use crate::{
    config::Config,
    controllers::quota::{Prices, Usage},
    framework::{Handle, Manager, Registry},
    objects::{API_VERSION, Kind, Stored, quota::SandboxQuota},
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
    let cache = handle.cache();
    if !cache.is_offline() || cache.len(Kind::QUOTA) == 0 {
        return Ok(manager);
    }
    let usage = Usage::take(&manager, cache.snapshot(Kind::POOL).unwrap_or_default(), &mut Prices::default()).await;
    for stored in cache.list(Kind::QUOTA, None) {
        let mut quota: SandboxQuota = stored.parse().map_err(anyhow::Error::msg)?;
        // Usage that the file states stands for pools that the files do not hold.
        let stated = quota.status.clone().unwrap_or_default().used;
        usage.count(&mut quota, &HashSet::new());
        quota.status.get_or_insert_default().used.raise_to(&stated);
        cache
            .insert(API_VERSION, Kind::QUOTA.name, Stored::from_value(&serde_json::to_value(quota)?)?)
            .map_err(anyhow::Error::msg)?;
    }
    Ok(manager)
}
