//! What a pod or a claim adds to one key of a quota.

use crate::{
    objects::{Classes, selector::Labels},
    quota::resource::{QuotaSnapshot, is_pod_count},
    resources::{NodeFilter, PodCost, Quantity, ResourceList, Volume, is_volume_key},
};

#[derive(Clone, Copy)]
pub(crate) struct Meter<'a> {
    /// Without its flavor.
    key: &'a str,
    /// Those of the flavor's nodes.
    labels: Option<&'a Labels>,
    classes: &'a Classes,
}

impl<'a> Meter<'a> {
    pub(super) fn new(quota: &'a QuotaSnapshot, key: &'a str, classes: &'a Classes) -> Self {
        let (flavor, key) = quota.flavor_of(key);
        Self { key, labels: flavor.map(|flavor| &flavor.node_labels), classes }
    }

    pub fn is_of_volumes(self) -> bool {
        is_volume_key(self.key)
    }

    /// Without its claims.
    pub fn pod(self, price: &PodCost) -> Quantity {
        match self.key {
            _ if self.is_ruled_out(price.nodes.as_deref()) => Quantity::ZERO,
            key if is_pod_count(key) => 1.into(),
            key => self.classes.pod_under(price, key),
        }
    }

    /// `nodes` are those of the only pod that can use it.
    pub fn claim(self, price: &ResourceList, nodes: Option<&NodeFilter>) -> Quantity {
        if self.is_ruled_out(nodes) { Quantity::ZERO } else { self.classes.claim_under(price, self.key) }
    }

    /// For each of the claims that will be made for a pod.
    pub fn claims_of(self, pod: &PodCost, namespace: &str) -> impl Iterator<Item = Quantity> {
        pod.claims.iter().map(move |source| self.claim(&self.classes.price(namespace, source), pod.nodes.as_deref()))
    }

    pub fn pod_with_claims(self, pod: &PodCost, namespace: &str) -> Quantity {
        self.pod(pod) + self.claims_of(pod, namespace).sum()
    }

    /// For a claim that will be made from this template.
    pub fn volume(self, template: &Volume) -> Quantity {
        self.claim(&template.price(self.classes.default_storage_class()), None)
    }

    fn is_ruled_out(self, nodes: Option<&NodeFilter>) -> bool {
        self.labels.zip(nodes).is_some_and(|(labels, nodes)| nodes.rules_out(labels))
    }
}
