//! All that a replica knows of quotas, under one lock, so that every verdict rests on one consistent view.
//!
//! Nothing here waits or does I/O. Each change says who has to look again.

mod counter;
mod directory;
mod sum;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use self::{
    counter::{Changes, Sources},
    directory::{Directory, NAMESPACE_KEY},
};
pub(super) use self::{
    counter::{Count, Counter},
    sum::Sum,
};
use super::{
    inventory::{Id, Inventory, KindState, Node, PodClaim},
    ledger::{Account, Attempt, Sighting},
    resource::{QuotaSnapshot, QuotaStatus, Subject},
};
use crate::{
    json::Object,
    objects::{Kind, Stored, excluded_namespaces},
    store::Cache,
    workloads::Workloads,
};

#[derive(Debug, Default)]
pub(crate) struct Quotas(Mutex<State>);

#[derive(Debug)]
pub(crate) struct State {
    /// The id of this replica in the ledgers. A command has none: it reserves nothing, and waits for nothing.
    pub replica: Option<String>,
    pub directory: Directory,
    pub inventory: Inventory,
    /// By quota, for those that this replica has used lately.
    pub accounts: HashMap<String, Account>,
    /// It lags until [`Self::count`] is called.
    pub counter: Counter,
    /// The last resourceVersion of each object under a quota.
    versions: HashMap<Id, u64>,
    /// By quota.
    pub last_change: HashMap<String, LastChange>,
    /// The namespaces whose workloads may have other prices now. The empty name stands for all.
    pub repriced: BTreeSet<String>,
    pub signals: Signals,
}

/// The last write that may have changed a quota's count.
#[derive(Clone, Debug)]
pub(crate) struct LastChange {
    pub kind: String,
    pub version: u64,
    pub seen_at: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct Signals {
    /// For requests that wait: a quota has changed, or a write has ended.
    pub requests: watch::Sender<()>,
    /// The spec of a quota has changed.
    pub specs: watch::Sender<()>,
    /// A count, or the status of a quota, has changed.
    pub counts: watch::Sender<()>,
    pub ledger: Arc<Notify>,
    pub counter: Arc<Notify>,
    pub watcher: Arc<Notify>,
}

/// One version of an object, or its deletion.
pub(crate) struct Write<'a> {
    pub id: Id,
    pub uid: &'a str,
    pub version: u64,
    /// `None` if it holds nothing any more.
    pub node: Option<Node>,
}

impl Quotas {
    pub fn of(cache: &Cache) -> Arc<Self> {
        cache.extension()
    }

    /// Makes it that of a replica, whose watches fill it. `home` is poolgate's own namespace.
    pub fn serve(&self, replica: String, home: &str) {
        let mut state = self.lock();
        state.replica = Some(replica);
        state.directory.excluded = excluded_namespaces(home).into_iter().map(String::from).collect();
        state.inventory = Inventory::default();
        state.inventory.is_complete = true;
    }

    /// A replica follows its config by itself.
    pub fn configure(&self, workloads: &Workloads) {
        let mut state = self.lock();
        if state.replica.is_none() {
            state.inventory.kinds.describe_as_listed(workloads);
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl Default for State {
    fn default() -> Self {
        let mut inventory = Inventory::default();
        inventory.kinds.describe_as_listed(&Workloads::default());
        Self {
            replica: None,
            directory: Directory::default(),
            inventory,
            accounts: HashMap::new(),
            counter: Counter::default(),
            versions: HashMap::new(),
            last_change: HashMap::new(),
            repriced: BTreeSet::new(),
            signals: Signals::default(),
        }
    }
}

impl State {
    /// Returns the namespaces that have entered or left it.
    pub fn set_quota(&mut self, name: &str, quota: Option<Arc<QuotaSnapshot>>) -> Vec<String> {
        let is_new_spec = self.directory.quota(name).zip(quota.as_ref()).is_none_or(|(old, new)| !old.has_spec_of(new));
        match (&quota, self.accounts.get_mut(name)) {
            (Some(quota), Some(account)) => {
                account.grants_mut().for_each(|grants| grants.retire(quota));
                if is_new_spec {
                    account.drop_spare();
                }
                self.signals.ledger.notify_one();
            }
            (Some(_), None) => {}
            (None, _) => {
                self.accounts.remove(name);
                self.last_change.remove(name);
            }
        }
        let namespaces = self.directory.set_quota(name, quota);
        self.note(|changes| {
            changes.quotas.insert(name.to_owned());
            changes.coverage.extend(namespaces.iter().map(|namespace| (name.to_owned(), namespace.clone())));
        });
        self.signals.requests.send_replace(());
        if is_new_spec {
            self.signals.specs.send_replace(());
        }
        namespaces
    }

    /// Takes a version that a request has returned. Only the watch adds a quota, since only it would remove one.
    pub fn advance_quota(&mut self, later: Arc<QuotaSnapshot>) {
        // Other namespaces would need their pods loaded, which the watch does too.
        let is_later = |known: &Arc<QuotaSnapshot>| {
            known.uid == later.uid
                && known.version < later.version
                && known.namespace_selector() == later.namespace_selector()
        };
        if self.directory.quota(&later.name).is_some_and(is_later) {
            self.set_quota(&later.name.clone(), Some(later));
        }
    }

    /// Takes the quotas of the cache, whatever their versions. Returns the namespaces whose quotas have changed.
    pub fn load_quotas(&mut self, stored: &[Arc<Stored>]) -> BTreeSet<String> {
        let mut gone: BTreeSet<_> = self.directory.quotas().map(|quota| quota.name.clone()).collect();
        let mut namespaces = BTreeSet::new();
        for quota in stored.iter().map(|stored| QuotaSnapshot::of(stored)) {
            gone.remove(&quota.name);
            if self.directory.quota(&quota.name).is_none_or(|known| !Arc::ptr_eq(known, &quota)) {
                namespaces.extend(self.set_quota(&quota.name.clone(), Some(quota)));
            }
        }
        namespaces.extend(gone.iter().flat_map(|name| self.set_quota(name, None)));
        namespaces
    }

    /// `namespace` is `None` for one that is not among the files. Returns whether its quotas have changed.
    pub fn set_namespace(&mut self, name: &str, namespace: Option<&Stored>) -> bool {
        let quotas = self.directory.set_namespace(name, namespace);
        self.note_coverage(name, quotas)
    }

    pub fn remove_namespace(&mut self, name: &str) {
        let quotas = self.directory.remove_namespace(name);
        self.note_coverage(name, quotas);
    }

    /// Brings the pods and claims of a namespace in line with the cache. Only those under a quota are kept.
    pub fn load_pods(&mut self, cache: &Cache, namespace: &str) {
        let mut cached = Vec::new();
        if self.directory.is_covered(namespace) {
            let pods = cache.pods().in_namespace(namespace).into_iter();
            cached.extend(pods.map(|pod| (Id::of_pod(namespace, pod.name()), Node::Pod(pod))));
            for kind in PodClaim::KINDS {
                let claims = cache.list(kind, Some(namespace)).into_iter();
                cached.extend(
                    claims.map(|own| (Id::new(namespace, kind, own.name()), self.claim(kind, &own.unparsed()))),
                );
            }
        }
        let mut touched = BTreeSet::new();
        let held = self.inventory.all_in(namespace).filter(|id| self.inventory.workload(id).is_none());
        let mut gone: BTreeSet<_> = held.cloned().collect();
        for (id, node) in cached {
            gone.remove(&id);
            self.inventory.set(&id, Some(node), &mut touched);
        }
        for id in gone {
            self.inventory.set(&id, None, &mut touched);
            self.versions.remove(&id);
        }
        self.touch(touched);
    }

    pub fn claim(&self, kind: Kind, claim: &Object) -> Node {
        Node::Claim(PodClaim::of(kind, claim, self.inventory.classes.default_storage_class()).into())
    }

    /// Takes the classes and templates of the cache, in the place of all others.
    pub fn load_classes(&mut self, cache: &Cache) {
        self.inventory.classes = cache.classes();
        self.recount();
    }

    /// Takes in a class or a template, or its deletion.
    pub fn set_class(&mut self, kind: Kind, stored: &Stored, exists: bool) {
        match (self.inventory.classes.set(kind, stored, exists), stored.namespace()) {
            (false, _) => {}
            (true, "") => self.recount(),
            (true, namespace) => self.touch(self.inventory.all_in(namespace).cloned().collect()),
        }
    }

    pub fn apply(&mut self, write: Write<'_>, now: Instant) {
        let Write { id, uid, version, node } = write;
        let is_covered = self.directory.is_covered(id.namespace());
        let is_same = match (&node, self.inventory.workload(&id)) {
            (Some(Node::Workload(new)), Some(old)) => old.is_like(new),
            _ => false,
        };
        if is_covered && node.is_some() {
            self.versions.insert(id.clone(), version);
        } else {
            self.versions.remove(&id);
        }
        let mut touched = BTreeSet::new();
        if !is_same && (is_covered || self.inventory.kinds.get(id.kind_key()).is_none_or(|kind| kind.is_workload)) {
            self.inventory.set(&id, node, &mut touched);
        }
        self.sight(&id, uid, version);
        if !is_covered {
            return;
        }
        let quotas: Vec<_> = self.directory.quotas_of(id.namespace()).map(|(quota, _)| quota.name.clone()).collect();
        if !touched.is_empty() {
            let change = LastChange { kind: id.kind_key().to_owned(), version, seen_at: now };
            self.last_change.extend(quotas.iter().map(|quota| (quota.clone(), change.clone())));
        }
        self.note(|changes| {
            changes.active.extend(quotas);
            changes.roots.extend(touched);
        });
    }

    /// Tells the grants that wait for an object which count will have this version of it.
    pub fn sight(&mut self, id: &Id, uid: &str, version: u64) {
        if !self.accounts.values().flat_map(Account::grants).any(|grants| grants.has(id)) {
            return;
        }
        let namespace = self.directory.namespace_version(id.namespace()).unwrap_or(0);
        let mut versions = vec![(id.kind_key().to_owned(), version), (NAMESPACE_KEY.to_owned(), namespace)];
        versions.extend(self.inventory.sources_of(id).map(|own| (own.id.kind_key().to_owned(), own.version)));
        let sighting = Sighting { uid, version, versions: &versions };
        self.accounts.values_mut().flat_map(Account::grants_mut).for_each(|grants| grants.saw(id, &sighting));
    }

    /// Whether another write has overtaken an update. The API server cannot store it then, and will ask again.
    pub fn has_lost_race(&self, attempt: &Attempt) -> bool {
        attempt.old_version > 0 && self.versions.get(&attempt.id).is_some_and(|last| *last > attempt.old_version)
    }

    pub fn touch(&mut self, mut roots: BTreeSet<Id>) {
        roots.retain(|id| self.directory.is_covered(id.namespace()));
        if !roots.is_empty() {
            self.note(|changes| changes.roots.extend(roots));
        }
    }

    /// For when the kinds that are known have changed, or one has been listed.
    pub fn recount(&mut self) {
        self.inventory.relink_pods();
        self.versions.retain(|id, _| self.inventory.get(id).is_some());
        self.counter.changes = None;
        self.signals.counter.notify_one();
    }

    /// For a kind that is no longer watched. Its pods are then those of an unknown owner.
    pub fn forget_kind(&mut self, key: &str) {
        self.inventory.retain_of_kind(key, |_| false);
        self.inventory.kinds.get_mut(key).into_iter().for_each(KindState::stop_watching);
        self.recount();
    }

    pub fn reprice(&mut self, namespace: &str) {
        self.repriced.insert(namespace.to_owned());
        self.signals.watcher.notify_one();
    }

    /// Opens one if there is none. A command has none.
    pub fn account(&mut self, quota: &str, now: Instant) -> Option<&mut Account> {
        let replica = self.replica.as_deref()?;
        if !self.accounts.contains_key(quota) {
            self.accounts.insert(quota.to_owned(), Account::new(replica, now));
            self.signals.ledger.notify_one();
        }
        self.accounts.get_mut(quota)
    }

    /// Brings the sums up to date.
    pub fn count(&mut self) {
        if self.counter.is_behind() {
            self.counter.update(Sources { directory: &self.directory, inventory: &self.inventory });
            self.signals.counts.send_replace(());
        }
    }

    /// The sums of the quota, if this replica has seen all that its status has counted.
    pub fn current_count(&self, quota: &QuotaSnapshot) -> Option<&Count> {
        let is_current =
            |count: &&Count| count.is_of(quota) && self.versions_seen(quota).all(|(_, seen)| seen.is_some());
        self.counter.get(&quota.name).filter(is_current)
    }

    /// The version of each kind that a count of the quota has. `None` while this replica lags the stored count.
    pub fn counted_versions(&self, quota: &QuotaSnapshot) -> Option<BTreeMap<String, String>> {
        self.versions_seen(quota).map(|(key, version)| Some((key.to_owned(), version?.to_string()))).collect()
    }

    /// The status that this replica should write for its reservation, if any. [`Account::end_write`] must follow.
    pub fn begin_write(&mut self, quota: &QuotaSnapshot, now: Instant) -> Option<QuotaStatus> {
        let is_current = quota.has_shares() && {
            self.count();
            self.current_count(quota).is_some()
        };
        let count = self.counter.get(&quota.name).filter(|_| is_current);
        self.accounts.get_mut(&quota.name)?.begin_write(quota, now, |subject| match subject {
            Subject::Quota => Some(quota.budget()),
            // What has left another replica's reservation is only in a count that is as new as the leader's.
            _ => Some(count?.budget(quota, subject)),
        })
    }

    fn versions_seen<'a>(&'a self, quota: &'a QuotaSnapshot) -> impl Iterator<Item = (&'a str, Option<u64>)> {
        let is_absent =
            |kind: &KindState| kind.is_unreadable || (kind.served.is_none() && kind.progress.seen.is_some());
        let kinds = self.inventory.kinds.needed_by(quota).map(move |(key, kind)| (key, kind.progress, is_absent(kind)));
        kinds.chain([(NAMESPACE_KEY, self.directory.progress, false)]).map(|(key, progress, is_absent)| {
            let counted = quota.counted_version(key).unwrap_or(0);
            let is_seen = is_absent || progress.seen.is_some_and(|seen| seen >= counted);
            (key, is_seen.then_some(progress.latest.max(counted)))
        })
    }

    fn note_coverage(&mut self, namespace: &str, quotas: Vec<String>) -> bool {
        let has_changed = !quotas.is_empty();
        let active: Vec<_> = self.directory.quotas_of(namespace).map(|(quota, _)| quota.name.clone()).collect();
        if has_changed || !active.is_empty() {
            self.note(|changes| {
                changes.active.extend(active);
                changes.coverage.extend(quotas.into_iter().map(|quota| (quota, namespace.to_owned())));
            });
        }
        has_changed
    }

    fn note(&mut self, note: impl FnOnce(&mut Changes)) {
        if let Some(changes) = &mut self.counter.changes {
            note(changes);
        }
        self.signals.counter.notify_one();
    }
}
