//! What a pod adds to one key of a quota.

use crate::{
    objects::selector::Labels,
    quota::resource::{QuotaSnapshot, is_pod_count},
    resources::{NodeFilter, PodCost, Quantity},
};

#[derive(Clone, Copy)]
pub(crate) struct Meter<'a> {
    /// Without its flavor.
    key: &'a str,
    /// Those of the flavor's nodes.
    labels: Option<&'a Labels>,
}

impl<'a> Meter<'a> {
    pub(super) fn new(quota: &'a QuotaSnapshot, key: &'a str) -> Self {
        let (flavor, key) = quota.flavor_of(key);
        Self { key, labels: flavor.map(|flavor| &flavor.node_labels) }
    }

    pub fn pod(self, price: &PodCost) -> Quantity {
        match self.key {
            _ if self.is_ruled_out(price.nodes.as_deref()) => Quantity::ZERO,
            key if is_pod_count(key) => 1.into(),
            key => price.by_quota_key(key).unwrap_or_default(),
        }
    }

    fn is_ruled_out(self, nodes: Option<&NodeFilter>) -> bool {
        self.labels.zip(nodes).is_some_and(|(labels, nodes)| nodes.rules_out(labels))
    }
}
