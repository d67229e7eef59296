//! The running sums of every quota. A change recounts only the roots that it has touched.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{directory::Directory, sum::Sum};
use crate::{
    objects::name_hash,
    quota::{
        inventory::{Cost, Costing, Id, Inventory},
        resource::{Budget, Coverage, POOLS, QuotaSnapshot, Subject},
    },
    resources::{Quantity, ResourceList},
};

#[derive(Debug, Default)]
pub(crate) struct Counter {
    counts: HashMap<String, Count>,
    /// What has changed since the last update. `None` stands for everything.
    pub(super) changes: Option<Changes>,
    /// The quotas whose status may be out of date. `None` until someone asks for them.
    outdated: Option<BTreeSet<String>>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Changes {
    pub roots: BTreeSet<Id>,
    /// Each is a quota, and a namespace that has entered or left it.
    pub coverage: BTreeSet<(String, String)>,
    /// The quotas that have been written or deleted.
    pub quotas: BTreeSet<String>,
    /// The quotas in whose namespaces something has been written, whether or not that changed a cost.
    pub active: BTreeSet<String>,
}

/// Of one version of one quota's spec.
#[derive(Debug, Default)]
pub(crate) struct Count {
    quota: Arc<QuotaSnapshot>,
    pub total: Cost,
    pub namespaces: BTreeMap<String, Coverage>,
    namespaces_hash: OnceCell<String>,
    /// What has come under the quota with added namespaces, since a status last named them. `None` if that is not known.
    pub newly_covered: Option<ResourceList>,
    /// Those namespaces.
    pub added_namespaces: BTreeSet<String>,
    /// The namespaces that have any root.
    pub by_namespace: BTreeMap<String, Sum>,
    /// The users that have any.
    pub by_user: BTreeMap<String, Sum>,
    /// Whether a grant may be waiting for a version that the status lacks.
    pub is_active: bool,
    /// Each with its user.
    pub roots: BTreeMap<Id, (Arc<Cost>, Option<Arc<str>>)>,
}

/// What a count is made from.
#[derive(Clone, Copy)]
pub(super) struct Sources<'a> {
    pub directory: &'a Directory,
    pub inventory: &'a Inventory,
}

impl Counter {
    /// As of the last update.
    pub fn get(&self, quota: &str) -> Option<&Count> {
        self.counts.get(quota)
    }

    pub fn get_mut(&mut self, quota: &str) -> Option<&mut Count> {
        self.counts.get_mut(quota)
    }

    /// The quotas whose status may have gone out of date since the last call.
    pub fn take_outdated(&mut self) -> BTreeSet<String> {
        self.outdated.replace(BTreeSet::new()).unwrap_or_else(|| self.counts.keys().cloned().collect())
    }

    pub fn is_behind(&self) -> bool {
        self.changes.as_ref().is_none_or(|changes| *changes != Changes::default())
    }

    /// Takes in what has changed.
    pub(super) fn update(&mut self, sources: Sources<'_>) {
        let Sources { directory, inventory } = sources;
        let Changes { roots, coverage, mut quotas, active } =
            self.changes.replace(Changes::default()).unwrap_or_else(|| {
                let stored = directory.quotas().map(|quota| quota.name.clone());
                let quotas = self.counts.drain().map(|(name, _)| name).chain(stored).collect();
                Changes { quotas, ..Changes::default() }
            });
        let moved = |name: &String| coverage.iter().any(|(quota, _)| quota == name);
        for name in &quotas {
            match directory.quota(name) {
                Some(quota) if self.counts.get(name).is_some_and(|count| count.is_of(quota)) => {}
                Some(quota) => {
                    let alike = self.counts.remove(name).filter(|old| old.quota.selects_like(quota) && !moved(name));
                    let newly_covered = alike.and_then(|old| old.newly_covered);
                    self.counts.insert(name.clone(), Count { newly_covered, ..Count::from_scratch(sources, quota) });
                }
                None => drop(self.counts.remove(name)),
            }
        }
        for (name, namespace) in coverage {
            if let Some(count) = self.counts.get_mut(&name) {
                count.follow_coverage(sources, &namespace);
                quotas.insert(name);
            }
        }
        for id in &roots {
            for (quota, coverage) in directory.quotas_of(id.namespace()) {
                let Some(count) = self.counts.get_mut(&quota.name) else { continue };
                count.recount(Costing { inventory, quota, coverage }, id);
                if !quotas.contains(&quota.name) {
                    quotas.insert(quota.name.clone());
                }
            }
        }
        for name in active {
            self.counts.entry(name.clone()).and_modify(|count| count.is_active = true);
            quotas.insert(name);
        }
        self.outdated.iter_mut().for_each(|outdated| outdated.append(&mut quotas));
    }
}

impl Count {
    pub fn is_of(&self, quota: &QuotaSnapshot) -> bool {
        self.quota.has_spec_of(quota)
    }

    /// The price of the dearest place that is booked.
    pub fn dearest(&self) -> ResourceList {
        let mut dearest = ResourceList::default();
        self.by_namespace.values().for_each(|sum| dearest.raise_to(&sum.dearest()));
        dearest
    }

    /// `None` for one that has no root, and for the whole quota.
    pub fn sum_of(&self, subject: &Subject) -> Option<&Sum> {
        match subject {
            Subject::Quota => None,
            Subject::Namespace(name) => self.by_namespace.get(&**name),
            Subject::User(name) => self.by_user.get(&**name),
        }
    }

    /// Each namespace and each user that has any root.
    pub fn shares(&self) -> impl Iterator<Item = (Subject, &Sum)> {
        let namespaces = self.by_namespace.iter().map(|(name, sum)| (Subject::Namespace(name.as_str().into()), sum));
        namespaces.chain(self.by_user.iter().map(|(name, sum)| (Subject::User(name.as_str().into()), sum)))
    }

    /// That of a namespace or a user. No status has their sums, which may be thousands.
    pub fn budget(&self, quota: &QuotaSnapshot, subject: &Subject) -> Budget {
        let sum = self.sum_of(subject);
        let Cost { booked: used, excess, running, terminating, .. } =
            sum.map(|own| own.total.clone()).unwrap_or_default();
        let dearest = sum.map(Sum::dearest).unwrap_or_default();
        let hard = quota.limits_of(subject).cloned().unwrap_or_default();
        let grandfathered = quota.grandfathered_share(subject);
        let ceiling = |(key, hard): (_, Quantity)| {
            let base = hard.max(grandfathered.amount(key));
            // A price that has risen past the limit must not round the surge up.
            let dearest = if used.amount(key) > base { Quantity::ZERO } else { dearest.amount(key) };
            (key, base + quota.surge(key, hard, dearest))
        };
        let ceiling = hard.iter().filter(|(key, _)| *key != POOLS).map(ceiling).collect();
        Budget { hard, used, excess, running, terminating, grandfathered, ceiling }
    }

    pub fn namespaces_hash(&self) -> &str {
        self.namespaces_hash.get_or_init(|| {
            let all: Vec<_> = self.namespaces.iter().map(|(name, coverage)| format!("{name}={coverage:?}")).collect();
            name_hash(&all.join(","))
        })
    }

    fn from_scratch(sources: Sources<'_>, quota: &Arc<QuotaSnapshot>) -> Self {
        let mut count = Self { quota: quota.clone(), is_active: true, ..Self::default() };
        sources.directory.namespaces().for_each(|(namespace, _)| count.recount_namespace(sources, namespace));
        count
    }

    fn follow_coverage(&mut self, sources: Sources<'_>, namespace: &str) {
        let before = self.total.amounts();
        self.recount_namespace(sources, namespace);
        self.namespaces_hash.take();
        if let Some(newly_covered) = &mut self.newly_covered {
            let added = self.total.amounts().minus(&before);
            newly_covered.add(&added.committed);
            self.added_namespaces.insert(namespace.to_owned());
        }
    }

    fn recount_namespace(&mut self, Sources { directory, inventory }: Sources<'_>, namespace: &str) {
        if self.namespaces.remove(namespace).is_some() {
            let counted = self.roots.range(Id::start_of(namespace)..).map(|(id, _)| id.clone());
            let counted: Vec<_> = counted.take_while(|id| id.namespace() == namespace).collect();
            counted.iter().for_each(|id| self.remove(id));
        }
        let Some(coverage) = directory.coverage(&self.quota.name, namespace) else { return };
        self.namespaces.insert(namespace.to_owned(), coverage);
        let quota = &self.quota.clone();
        inventory.all_in(namespace).for_each(|id| self.recount(Costing { inventory, quota, coverage }, id));
    }

    fn recount(&mut self, costing: Costing<'_>, id: &Id) {
        let counted = costing.of(id).map(|cost| (Arc::new(cost), costing.inventory.user_of(id)));
        if self.roots.get(id) == counted.as_ref() {
            return;
        }
        self.remove(id);
        let Some((cost, user)) = counted else { return };
        self.total.add(&cost);
        let cost = self.by_namespace.entry(id.namespace().to_owned()).or_default().add(id, cost);
        if let Some(user) = &user {
            self.by_user.entry(user.to_string()).or_default().add(id, cost.clone());
        }
        self.roots.insert(id.clone(), (cost, user));
    }

    fn remove(&mut self, id: &Id) {
        let Some((cost, user)) = self.roots.remove(id) else { return };
        self.total.subtract(&cost);
        remove_from(&mut self.by_namespace, id.namespace(), id, &cost);
        user.inspect(|user| remove_from(&mut self.by_user, user, id, &cost));
    }
}

fn remove_from(sums: &mut BTreeMap<String, Sum>, name: &str, id: &Id, cost: &Cost) {
    let Some(sum) = sums.get_mut(name) else { return };
    sum.remove(id, cost);
    if sum.is_empty() {
        sums.remove(name);
    }
}
