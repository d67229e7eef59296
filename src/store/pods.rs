//! Pod summaries by pool, with a running total for each node.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use crate::{
    objects::{Key, Membership, PodSummary, Pool},
    resources::ResourceList,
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

impl PodIndex {
    pub fn len(&self) -> usize {
        self.pods.len()
    }

    pub fn get(&self, key: &Key) -> Option<Arc<PodSummary>> {
        self.pods.get(key).cloned()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<PodSummary>> {
        let from = self.pods.range((namespace.to_owned(), String::new())..);
        from.take_while(|(key, _)| key.0 == namespace).map(|(_, pod)| pod.clone()).collect()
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
        self.in_namespace(namespace).into_iter().filter(|pod| belongs(pod)).collect()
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
        // The pods of one workload have names that sort together.
        let mut neighbours = self.pods.range(..&key).next_back().into_iter().chain(self.pods.range(&key..).next());
        if let Some((_, alike)) = neighbours.find(|(_, own)| own.cost == pod.cost) {
            pod.cost = alike.cost.clone();
        }
        let pod = Arc::new(pod);
        if let Some(pool) = pod.pool() {
            self.by_pool.entry((key.0.clone(), pool.to_owned())).or_default().insert(pod.name().into(), pod.clone());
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
        if let Some(key) = pod.pool().map(|pool| (namespace.to_owned(), pool.to_owned()))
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
