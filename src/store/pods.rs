//! Pod summaries by pool, with a running total for each node.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Deref,
    sync::Arc,
};

use crate::{
    objects::{Key, Membership, PodSummary, Pool},
    resources::{PodCost, ResourceList},
};

#[derive(Debug, Default)]
pub(crate) struct PodIndex {
    pods: BTreeMap<Key, Arc<PodSummary>>,
    by_pool: HashMap<Key, BTreeMap<Box<str>, Arc<PodSummary>>>,
    by_node: HashMap<Box<str>, NodeUsage>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NodeUsage {
    pub pods: u32,
    pub requests: ResourceList,
}

impl NodeUsage {
    pub fn add(&mut self, pod: &PodSummary) {
        self.pods += 1;
        self.requests.add(&pod.cost.requests);
    }
}

/// The pods that have a controller and are not being deleted, as they were at one moment.
#[derive(Debug, Default)]
pub(crate) struct OwnedPods(HashMap<String, Vec<Arc<PodSummary>>>);

impl OwnedPods {
    pub fn take(index: impl Deref<Target = PodIndex>) -> Self {
        let mut by_namespace = HashMap::<String, Vec<_>>::new();
        for ((namespace, _), pod) in index.pods.iter().filter(|(_, pod)| pod.owner().is_some() && !pod.is_terminating) {
            by_namespace.entry(namespace.clone()).or_default().push(pod.clone());
        }
        // The index may be behind a lock, which the sorting does not need.
        drop(index);
        by_namespace.values_mut().for_each(|pods| pods.sort_unstable_by(|a, b| a.owner().cmp(&b.owner())));
        Self(by_namespace)
    }

    pub fn of(&self, namespace: &str, kind: &str, name: &str) -> impl Iterator<Item = &PodCost> {
        let pods = self.0.get(namespace).map_or(&[][..], Vec::as_slice);
        let first = pods.partition_point(|pod| pod.owner() < Some((kind, name)));
        let own = pods[first..].iter().take_while(move |pod| pod.owner() == Some((kind, name)));
        own.map(|pod| pod.cost.as_ref())
    }
}

impl PodIndex {
    pub fn len(&self) -> usize {
        self.pods.len()
    }

    pub fn of_pool(&self, namespace: &str, pool: &str) -> Vec<Arc<PodSummary>> {
        let pods = self.by_pool.get(&(namespace.to_owned(), pool.to_owned()));
        pods.into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    pub fn of_workload(&self, namespace: &str, pool: &Pool) -> Vec<Arc<PodSummary>> {
        if pool.layout().membership == Membership::PoolLabel {
            return self.of_pool(namespace, pool.meta("name"));
        }
        let belongs = PodSummary::belonging_to(pool);
        let neighbours =
            self.pods.range((namespace.to_owned(), String::new())..).take_while(|(key, _)| key.0 == namespace);
        neighbours.map(|(_, pod)| pod).filter(|pod| belongs(pod)).cloned().collect()
    }

    pub fn on_node(&self, node: &str) -> Option<&NodeUsage> {
        self.by_node.get(node)
    }

    pub(super) fn set(&mut self, key: Key, summary: Option<PodSummary>) {
        if self.pods.get(&key).map(Arc::as_ref) == summary.as_ref() {
            return;
        }
        if let Some(old) = self.pods.remove(&key) {
            self.unlink(&key.0, &old);
        }
        let Some(mut pod) = summary else { return };
        let siblings = pod.pool.as_ref().map(|pool| self.by_pool.entry((key.0.clone(), pool.to_string())).or_default());
        if let Some(alike) =
            siblings.as_ref().and_then(|pods| pods.values().next()).filter(|first| first.cost == pod.cost)
        {
            pod.cost = alike.cost.clone();
        }
        let pod = Arc::new(pod);
        if let Some(siblings) = siblings {
            siblings.insert(pod.name().into(), pod.clone());
        }
        if let Some(node) = pod.node() {
            self.by_node.entry(node.into()).or_default().add(&pod);
        }
        self.pods.insert(key, pod);
    }

    pub(super) fn retain(&mut self, keep: &HashSet<Key>) {
        let gone: Vec<_> = self.pods.keys().filter(|key| !keep.contains(*key)).cloned().collect();
        gone.into_iter().for_each(|key| self.set(key, None));
    }

    fn unlink(&mut self, namespace: &str, pod: &PodSummary) {
        if let Some(key) = pod.pool.as_ref().map(|pool| (namespace.to_owned(), pool.to_string()))
            && let Some(pods) = self.by_pool.get_mut(&key)
        {
            pods.remove(pod.name());
            if pods.is_empty() {
                self.by_pool.remove(&key);
            }
        }
        if let Some(node) = pod.node()
            && let Some(usage) = self.by_node.get_mut(node)
        {
            usage.pods -= 1;
            usage.requests.subtract(&pod.cost.requests);
            if usage.pods == 0 {
                self.by_node.remove(node);
            }
        }
    }
}
