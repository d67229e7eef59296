//! Counts the quotas among files, where no controller will.

use std::collections::HashSet;

use serde_json::json;

use super::{prices::Prices, resource::SandboxQuota, usage::Usage};
use crate::{
    engine::Manager,
    objects::{API_VERSION, Kind, Stored},
};

pub(crate) async fn count_offline(manager: &Manager) -> Result<(), String> {
    let cache = manager.handle().cache();
    if cache.len(Kind::QUOTA) == 0 {
        return Ok(());
    }
    let usage = Usage::take(manager, cache.snapshot(Kind::POOL).unwrap_or_default(), &mut Prices::default()).await;
    for stored in cache.list(Kind::QUOTA, None) {
        let mut quota: SandboxQuota = stored.parse()?;
        // Usage that the file states stands for pools that the files do not hold.
        let stated = quota.status.clone().unwrap_or_default().used;
        usage.count(&mut quota, &HashSet::new());
        quota.status.get_or_insert_default().used.raise_to(&stated);
        let counted = Stored::from_value(&json!(quota)).map_err(|error| error.to_string())?;
        cache.insert(API_VERSION, Kind::QUOTA.name, counted)?;
    }
    Ok(())
}
