//! The running sums of every quota. A change recounts only the roots that it has touched.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    objects::name_hash,
    quota::{
        inventory::{Cost, Costing, Id},
        resource::{Coverage, QuotaSnapshot},
        state::{Changes, State},
    },
    resources::ResourceList,
};

#[derive(Debug, Default)]
pub(crate) struct Counter(HashMap<String, Count>);

/// Of one version of one quota's spec.
#[derive(Debug, Default)]
pub(crate) struct Count {
    quota: Arc<QuotaSnapshot>,
    pub total: Cost,
    pub namespaces: BTreeMap<String, Coverage>,
    namespaces_hash: OnceCell<String>,
    /// What has come under the quota with added namespaces, since a status last named them. `None` if that is not known.
    pub newly_covered: Option<ResourceList>,
    /// The namespaces that have any booking.
    pub booked: BTreeMap<String, ResourceList>,
    /// Whether a grant may be waiting for a version that the status lacks.
    pub is_active: bool,
    roots: BTreeMap<Id, Arc<Cost>>,
    /// How many roots have each cost. Most cost the same as many others, and share it.
    distinct: HashMap<Arc<Cost>, usize>,
}

impl Counter {
    pub fn get_mut(&mut self, quota: &str) -> Option<&mut Count> {
        self.0.get_mut(quota)
    }

    /// Takes in what has changed. Returns the quotas whose status may be out of date.
    pub fn update(&mut self, state: &mut State) -> BTreeSet<String> {
        let Changes { roots, coverage, mut quotas, active } =
            state.changes.replace(Changes::default()).unwrap_or_else(|| {
                let stored = state.directory.quotas().map(|quota| quota.name.clone());
                Changes { quotas: self.0.drain().map(|(name, _)| name).chain(stored).collect(), ..Changes::default() }
            });
        let moved = |name: &String| coverage.iter().any(|(quota, _)| quota == name);
        for name in &quotas {
            match state.directory.quota(name) {
                Some(quota) if self.0.get(name).is_some_and(|count| count.quota.has_spec_of(quota)) => {}
                Some(quota) => {
                    let alike = self.0.remove(name).filter(|old| old.quota.selects_like(quota) && !moved(name));
                    let newly_covered = alike.and_then(|old| old.newly_covered);
                    self.0.insert(name.clone(), Count { newly_covered, ..Count::from_scratch(state, quota) });
                }
                None => drop(self.0.remove(name)),
            }
        }
        for (name, namespace) in coverage {
            if let (Some(count), Some(quota)) = (self.0.get_mut(&name), state.directory.quota(&name)) {
                count.follow_coverage(state, quota, &namespace);
                quotas.insert(name);
            }
        }
        for id in &roots {
            for (quota, coverage) in state.directory.quotas_of(id.namespace()) {
                let Some(count) = self.0.get_mut(&quota.name) else { continue };
                count.set(id, Costing { inventory: &state.inventory, quota, coverage }.of(id));
                if !quotas.contains(&quota.name) {
                    quotas.insert(quota.name.clone());
                }
            }
        }
        for name in active {
            self.0.entry(name.clone()).and_modify(|count| count.is_active = true);
            quotas.insert(name);
        }
        quotas
    }
}

impl Count {
    /// The price of the dearest place that is booked.
    pub fn dearest(&self) -> ResourceList {
        let mut dearest = ResourceList::default();
        self.distinct.keys().for_each(|cost| dearest.raise_to(&cost.dearest));
        dearest
    }

    pub fn namespaces_hash(&self) -> &str {
        self.namespaces_hash.get_or_init(|| {
            let all: Vec<_> = self.namespaces.iter().map(|(name, coverage)| format!("{name}={coverage:?}")).collect();
            name_hash(&all.join(","))
        })
    }

    fn from_scratch(state: &State, quota: &Arc<QuotaSnapshot>) -> Self {
        let mut count = Self { quota: quota.clone(), is_active: true, ..Self::default() };
        state.directory.namespaces().for_each(|(namespace, _)| count.recount_namespace(state, quota, namespace));
        count
    }

    fn follow_coverage(&mut self, state: &State, quota: &QuotaSnapshot, namespace: &str) {
        let before = self.total.amounts();
        self.recount_namespace(state, quota, namespace);
        self.namespaces_hash.take();
        if let Some(newly_covered) = &mut self.newly_covered {
            let added = self.total.amounts().minus(&before);
            newly_covered.add(&added.committed);
        }
    }

    fn recount_namespace(&mut self, state: &State, quota: &QuotaSnapshot, namespace: &str) {
        if self.namespaces.remove(namespace).is_some() {
            let counted = self.roots.range(Id::start_of(namespace)..).map(|(id, _)| id.clone());
            let counted: Vec<_> = counted.take_while(|id| id.namespace() == namespace).collect();
            counted.iter().for_each(|id| self.set(id, None));
        }
        let Some(coverage) = state.directory.coverage(&quota.name, namespace) else { return };
        self.namespaces.insert(namespace.to_owned(), coverage);
        let costing = Costing { inventory: &state.inventory, quota, coverage };
        state.inventory.all_in(namespace).for_each(|id| self.set(id, costing.of(id)));
    }

    fn set(&mut self, id: &Id, cost: Option<Cost>) {
        if self.roots.get(id).map(Arc::as_ref) == cost.as_ref() {
            return;
        }
        let mut booked = self.booked.remove(id.namespace()).unwrap_or_default();
        if let Some(old) = self.roots.remove(id) {
            self.total.subtract(&old);
            booked.subtract(&old.booked);
            if let Some(others) = self.distinct.remove(&old).filter(|roots| *roots > 1) {
                self.distinct.insert(old, others - 1);
            }
        }
        if let Some(new) = cost {
            self.total.add(&new);
            booked.add(&new.booked);
            let (shared, roots) = self.distinct.remove_entry(&new).unwrap_or_else(|| (new.into(), 0));
            self.roots.insert(id.clone(), shared.clone());
            self.distinct.insert(shared, roots + 1);
        }
        let booked = booked.nonzero();
        if !booked.is_empty() {
            self.booked.insert(id.namespace().to_owned(), booked);
        }
    }
}
