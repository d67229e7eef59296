//! Counts the quotas among files, where no controller will.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use super::{
    book::Book,
    charges::Charges,
    inventory::Inventory,
    item::Id,
    prices,
    prices::Prices,
    usage::{Counted, Usage},
    watcher,
};
use crate::{
    engine::Manager,
    objects::{API_VERSION, Kind, SCITIX, Stored},
    resources::ResourceList,
    store::{Cache, OwnedPods},
    workloads::Workload,
};

#[derive(Default)]
pub(crate) struct OfflineCount {
    /// By quota, the usage that its file states beyond that of the workloads which the files hold.
    unlisted: Mutex<HashMap<String, ResourceList>>,
    /// Objects that are cached only so that others can refer to them.
    left_out: Mutex<HashSet<Id>>,
    pods: Mutex<OwnedPods>,
}

impl OfflineCount {
    pub fn of(cache: &Cache) -> Arc<Self> {
        cache.extension()
    }

    /// Until it is [added](Self::add).
    pub fn leave_out(&self, kind: Kind, stored: &Stored) {
        self.left_out.lock().insert(id(kind, stored));
    }

    /// Counts all that is cached.
    pub async fn count(&self, manager: &Manager) -> Result<(), String> {
        let cache = manager.handle().cache();
        if cache.len(Kind::QUOTA) == 0 {
            return Ok(());
        }
        let inventory = Inventory::of(cache);
        for workload in watcher::counted_kinds(manager).flatten().collect::<Vec<_>>() {
            let mut objects = cache.list(workload.kind(), None);
            objects.retain(|stored| !self.left_out.lock().contains(&id(workload.kind(), stored)));
            for stored in objects {
                let item = prices::item(manager, workload, &stored, None).await;
                inventory.edit(|items| items.put(item));
            }
        }
        *self.pods.lock() = OwnedPods::take(cache.pods());
        let usage = Usage::take(manager, cache.snapshot(Kind::POOL).unwrap_or_default(), &mut Prices::default()).await;
        for stored in cache.list(Kind::QUOTA, None) {
            let book: Book = stored.parse()?;
            let mut used = usage.used(book.quota());
            let mut beyond = book.quota().status.clone().unwrap_or_default().used;
            beyond.subtract(&used);
            used.add(self.unlisted.lock().entry(stored.name().to_owned()).or_insert(beyond));
            store(cache, usage.count(&book, &used, &HashSet::new()).into())?;
        }
        Ok(())
    }

    /// Counts one more workload, or a later version of one. It costs the same however many there are.
    pub async fn add(&self, manager: &Manager, workload: &Workload, stored: &Arc<Stored>) -> Result<(), String> {
        self.left_out.lock().remove(&id(workload.kind(), stored));
        if workload.kind() == Kind::POOL {
            let old = manager.handle().cache().get(Kind::POOL, stored.namespace(), stored.name());
            return replace_pool(manager, stored.namespace(), old.as_ref(), Some(stored)).await;
        }
        if !watcher::counted_kinds(manager).flatten().any(|counted| counted.kind() == workload.kind()) {
            return Ok(());
        }

        let cache = manager.handle().cache();
        let inventory = Inventory::of(cache);
        let books = books_over(manager, stored.namespace()).await?;
        let item = prices::item(manager, workload, stored, None).await;
        let id = item.id.clone();
        let group = item.demand.owner.as_ref().map_or(&id, |owner| &owner.id).clone();
        let cost = |book: &Book, groups: &mut BTreeSet<Id>| {
            let items = inventory.read();
            let pods = self.pods.lock();
            let quota = book.quota();
            let charges = Charges { quota, items: &items, pending: &[], pods: Some(&pods), now: Timestamp::now() };
            groups.extend(charges.groups_of([&id]));
            charges.total(&*groups, &quota.keys())
        };
        let mut before = Vec::new();
        for book in &books {
            let mut groups = BTreeSet::from([group.clone()]);
            before.push((cost(book, &mut groups), groups));
        }
        inventory.edit(|items| items.put(item));
        for (book, (before, mut groups)) in books.iter().zip(before) {
            change_used(cache, book, &before, &cost(book, &mut groups))?;
        }
        Ok(())
    }

    pub async fn remove_pool(manager: &Manager, stored: &Arc<Stored>) -> Result<(), String> {
        replace_pool(manager, stored.namespace(), Some(stored), None).await
    }
}

fn id(kind: Kind, stored: &Stored) -> Id {
    Id::new(stored.namespace(), kind, stored.name())
}

async fn replace_pool(
    manager: &Manager,
    namespace: &str,
    old: Option<&Arc<Stored>>,
    new: Option<&Arc<Stored>>,
) -> Result<(), String> {
    let cache = manager.handle().cache();
    let mut books = books_over(manager, namespace).await?;
    books.retain(|book| book.quota().counts(SCITIX));
    if books.is_empty() {
        return Ok(());
    }
    let count = async |stored: Option<&Arc<Stored>>| {
        let mut prices = Prices::default();
        prices.refresh(manager, std::slice::from_ref(stored?)).await;
        Some(Counted::new(cache, stored?, &prices))
    };
    let old = count(old).await;
    let new = count(new).await;
    for book in books {
        let quota = book.quota();
        let cost = |pool: &Option<Counted>| match pool {
            Some(pool) if quota.selects_pool(pool.labels()) => {
                quota.keys().into_iter().map(|key| (key, pool.amount(key))).collect()
            }
            _ => ResourceList::default(),
        };
        change_used(cache, &book, &cost(&old), &cost(&new))?;
    }
    Ok(())
}

async fn books_over(manager: &Manager, namespace: &str) -> Result<Vec<Arc<Book>>, String> {
    let handle = manager.handle();
    let labels = handle.namespace_labels(namespace).await.map_err(|error| error.to_string())?;
    let quotas = handle.cache().list(Kind::QUOTA, None);
    let mut books = quotas.iter().map(|stored| stored.decode::<Book>()).collect::<Result<Vec<_>, _>>()?;
    books.retain(|book| book.quota().selects_namespace(&labels));
    Ok(books)
}

fn change_used(cache: &Cache, book: &Book, before: &ResourceList, after: &ResourceList) -> Result<(), String> {
    let mut quota = book.quota().clone();
    let used = &mut quota.status.get_or_insert_default().used;
    used.add(after);
    used.subtract(before);
    store(cache, quota.into())
}

fn store(cache: &Cache, book: Book) -> Result<(), String> {
    let counted = Stored::from_value(&json!(book.into_quota())).map_err(|error| error.to_string())?;
    cache.insert(API_VERSION, Kind::QUOTA.name, counted)
}
