//! The quotas, and which of them cover each namespace. A request finds its own without looking at any other.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    objects::{Enforcement, Stored, selector::Labels},
    quota::{
        inventory::Progress,
        resource::{Coverage, QuotaSnapshot},
    },
};

pub(super) const NAMESPACE_KEY: &str = "Namespace.";

#[derive(Debug, Default)]
pub(crate) struct Directory {
    quotas: BTreeMap<String, Arc<QuotaSnapshot>>,
    namespaces: BTreeMap<String, Namespace>,
    /// No webhook sees these, so no quota covers them.
    pub excluded: Vec<String>,
    /// Of the namespaces.
    pub progress: Progress,
}

#[derive(Debug, Default)]
struct Namespace {
    version: u64,
    /// `None` for one that is not among the files.
    labels: Option<Labels>,
    quotas: BTreeMap<String, Coverage>,
}

impl Directory {
    pub fn quota(&self, name: &str) -> Option<&Arc<QuotaSnapshot>> {
        self.quotas.get(name)
    }

    pub fn quotas(&self) -> impl Iterator<Item = &Arc<QuotaSnapshot>> {
        self.quotas.values()
    }

    pub fn quotas_of(&self, namespace: &str) -> impl Iterator<Item = (&Arc<QuotaSnapshot>, Coverage)> + use<'_> {
        let names = self.namespaces.get(namespace).into_iter().flat_map(|namespace| &namespace.quotas);
        names.filter_map(|(name, coverage)| Some((self.quotas.get(name)?, *coverage)))
    }

    pub fn is_covered(&self, namespace: &str) -> bool {
        self.quotas_of(namespace).next().is_some()
    }

    pub fn coverage(&self, quota: &str, namespace: &str) -> Option<Coverage> {
        self.namespaces.get(namespace)?.quotas.get(quota).copied()
    }

    pub fn namespaces(&self) -> impl Iterator<Item = (&str, Option<&Labels>)> {
        self.namespaces.iter().map(|(name, namespace)| (name.as_str(), namespace.labels.as_ref()))
    }

    /// `None` for one that is not known yet.
    pub fn namespace_version(&self, name: &str) -> Option<u64> {
        Some(self.namespaces.get(name)?.version)
    }

    pub fn enforcement(&self, namespace: &str) -> Option<Enforcement> {
        Enforcement::of(self.namespaces.get(namespace)?.labels.as_ref()?)
    }

    /// Returns the namespaces whose coverage has changed.
    pub(super) fn set_quota(&mut self, name: &str, quota: Option<Arc<QuotaSnapshot>>) -> Vec<String> {
        let old = match quota.clone() {
            Some(quota) => self.quotas.insert(name.to_owned(), quota),
            None => self.quotas.remove(name),
        };
        if old.as_ref().map(|old| old.namespace_selector()) == quota.as_ref().map(|new| new.namespace_selector()) {
            return Vec::new();
        }
        let mut changed = Vec::new();
        for (own, namespace) in self.namespaces.iter_mut().filter(|(own, _)| !self.excluded.contains(own)) {
            let coverage = quota.as_ref().and_then(|quota| quota.coverage(own, namespace.labels.as_ref()));
            if namespace.cover(name, coverage) {
                changed.push(own.clone());
            }
        }
        changed
    }

    /// Returns the quotas whose coverage of it has changed.
    pub(super) fn set_namespace(&mut self, name: &str, stored: Option<&Stored>) -> Vec<String> {
        let is_known = self.namespaces.contains_key(name);
        let namespace = self.namespaces.entry(name.to_owned()).or_default();
        namespace.version = stored.map_or(0, Stored::version);
        let labels = stored.map(Stored::labels);
        if is_known && namespace.labels.as_ref() == labels {
            return Vec::new();
        }
        namespace.labels = labels.cloned();
        let quotas = self.quotas.values().filter(|_| !self.excluded.iter().any(|excluded| excluded == name));
        let changed = quotas.filter(|quota| namespace.cover(&quota.name, quota.coverage(name, labels)));
        changed.map(|quota| quota.name.clone()).collect()
    }

    pub(super) fn remove_namespace(&mut self, name: &str) -> Vec<String> {
        self.namespaces.remove(name).into_iter().flat_map(|namespace| namespace.quotas.into_keys()).collect()
    }
}

impl Namespace {
    /// Returns whether that is news.
    fn cover(&mut self, quota: &str, coverage: Option<Coverage>) -> bool {
        let before = match coverage {
            Some(coverage) => self.quotas.insert(quota.to_owned(), coverage),
            None => self.quotas.remove(quota),
        };
        before != coverage
    }
}
