//! A workload's pods and their prices, before and after a change.

use std::{collections::HashMap, sync::Arc};

use crate::{
    json::Path,
    objects::{Pod, PodSet},
    resources::{PodCost, PodResources, Quantity},
};

/// One pod of a workload, as it would be stored.
#[derive(Debug)]
pub(crate) struct PricedPod {
    pub pod: Pod,
    pub cost: PodCost,
    /// What a dry run made of the pod, and how much more that costs.
    returned: Option<(Arc<Pod>, PodCost)>,
}

impl PricedPod {
    pub fn of(mut pod: Pod) -> Self {
        pod.take_edits();
        Self { cost: PodResources::of(pod.spec_view()).cost(), pod, returned: None }
    }

    /// `cost` stays our own. The pod takes the resources that other webhooks have given its containers.
    pub fn set_returned(&mut self, returned: Arc<Pod>) {
        let resources: HashMap<_, _> =
            returned.containers().map(|own| (own.name(), own.view().get("resources"))).collect();
        let ours: Vec<_> = self.pod.containers().map(|own| (own.path(), resources.get(own.name()).copied())).collect();
        for (container, resources) in ours {
            if let Some(resources) = resources {
                self.pod.set_json(container.key("resources"), resources.to_buf());
            }
        }
        let surcharge = PodResources::of(returned.spec_view()).cost().above(&self.cost);
        self.returned = Some((returned.clone(), surcharge));
    }

    /// As the scheduler and ResourceQuota would see it, if a dry run has shown that.
    pub fn returned(&self) -> Option<&Pod> {
        self.returned.as_ref().map(|(pod, _)| &**pod)
    }

    pub fn measured_surcharge(&self) -> Option<&PodCost> {
        self.returned.as_ref().map(|(_, surcharge)| surcharge)
    }
}

/// A pod set, with one of its pods.
#[derive(Debug)]
pub(crate) struct PricedSet {
    pub set: PodSet,
    pub pod: PricedPod,
}

/// The sets of one replica. A workload without a template has none.
#[derive(Clone, Debug, Default)]
pub(crate) struct PricedSets(Arc<[PricedSet]>);

impl FromIterator<PricedSet> for PricedSets {
    fn from_iter<I: IntoIterator<Item = PricedSet>>(sets: I) -> Self {
        Self(sets.into_iter().collect())
    }
}

impl PricedSets {
    /// A replica that is this one pod.
    pub fn of_pod(pod: Pod) -> Self {
        [PricedSet { set: PodSet { template: Path::default(), pods: 1 }, pod: PricedPod::of(pod) }]
            .into_iter()
            .collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&PodSet, &PricedPod)> {
        self.0.iter().map(|own| (&own.set, &own.pod))
    }

    pub fn first(&self) -> Option<&PricedPod> {
        self.0.first().map(|own| &own.pod)
    }

    /// The pod of the set whose template is at the same place.
    pub fn counterpart(&self, set: &PodSet) -> Option<&PricedPod> {
        self.iter().find(|(own, _)| own.template == set.template).map(|(_, pod)| pod)
    }

    /// Whether a replica is more, or less, than one pod.
    pub fn is_group(&self) -> bool {
        self.0.len() > 1 || self.iter().any(|(set, _)| set.pods != 1)
    }

    /// Of one replica.
    pub fn price(&self) -> PodCost {
        let mut total = PodCost::default();
        self.iter().for_each(|(set, pod)| total.add(&pod.cost.times(set.pods)));
        total
    }

    pub fn pods(&self) -> u64 {
        self.iter().map(|(set, _)| u64::from(set.pods)).sum()
    }

    /// What one replica takes, if each pod takes `amount`.
    pub fn total(&self, amount: impl Fn(&PricedPod) -> Quantity) -> Quantity {
        self.iter().fold(Quantity::ZERO, |sum, (set, pod)| sum + amount(pod) * set.pods)
    }

    /// Such as `1 x 2 for spec.head, 4 x 8 for spec.workers`. Empty unless a replica is a group.
    pub fn describe(&self, amount: impl Fn(&PricedPod) -> Quantity) -> String {
        let parts = self.iter().filter(|(set, pod)| self.is_group() && set.pods > 0 && !amount(pod).is_zero());
        let parts = parts.map(|(set, pod)| format!("{} x {} for {}", set.pods, amount(pod), set.template));
        parts.collect::<Vec<_>>().join(", ")
    }
}

#[derive(Debug, Default)]
pub(crate) struct Sizing {
    pub new: PricedSets,
    pub old: PricedSets,
    /// Whether the workload takes more of anything than it did.
    pub grows: bool,
    /// Whether the workload could not be read, so that nothing is known of it but its count.
    pub is_unknown: bool,
}

impl Sizing {
    /// `replicas` is the new count, and `had` the old one of an update.
    pub fn between(new: PricedSets, old: PricedSets, replicas: u32, had: Option<u32>) -> Self {
        let has_more_pods = |had: u32| new.pods() * u64::from(replicas) > old.pods() * u64::from(had);
        let grows = had.is_none_or(|had| new.price().exceeds(replicas, &old.price(), had) || has_more_pods(had));
        Self { new, old, grows, is_unknown: false }
    }

    /// The sizing of an update that leaves the old workload as it was.
    pub fn before(&self) -> Self {
        Self { new: self.old.clone(), old: self.old.clone(), grows: false, is_unknown: self.is_unknown }
    }

    /// The most that dry runs have added to any of its pods. `None` if none has come back.
    pub fn measured_surcharge(&self) -> Option<PodCost> {
        self.new.iter().filter_map(|(_, pod)| pod.measured_surcharge().cloned()).reduce(|mut most, measured| {
            most.raise_to(&measured);
            most
        })
    }
}
