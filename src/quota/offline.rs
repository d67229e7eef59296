//! Counts the quotas among files, where no controller will.

use std::collections::HashSet;

use serde_json::json;

use super::{book::Book, inventory::Inventory, prices, prices::Prices, usage::Usage, watcher};
use crate::{
    engine::Manager,
    objects::{API_VERSION, Kind, Stored},
};

pub(crate) async fn count_offline(manager: &Manager) -> Result<(), String> {
    let cache = manager.handle().cache();
    if cache.len(Kind::QUOTA) == 0 {
        return Ok(());
    }
    let inventory = Inventory::of(cache);
    for workload in watcher::counted_kinds(manager).flatten().collect::<Vec<_>>() {
        for stored in cache.list(workload.kind(), None) {
            let item = prices::item(manager, workload, &stored, None).await;
            inventory.edit(|items| items.put(item));
        }
    }
    let usage = Usage::take(manager, cache.snapshot(Kind::POOL).unwrap_or_default(), &mut Prices::default()).await;
    for stored in cache.list(Kind::QUOTA, None) {
        let book: Book = stored.parse()?;
        let mut used = usage.used(book.quota());
        // Usage that the file states stands for workloads that the files do not hold.
        used.raise_to(&book.quota().status.clone().unwrap_or_default().used);
        let quota = Book::from(usage.count(&book, &used, &HashSet::new())).into_quota();
        let counted = Stored::from_value(&json!(quota)).map_err(|error| error.to_string())?;
        cache.insert(API_VERSION, Kind::QUOTA.name, counted)?;
    }
    Ok(())
}
