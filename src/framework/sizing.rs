//! A pool's pod and its price, before and after a change.

use std::{collections::HashMap, sync::Arc};

use crate::{
    objects::Pod,
    resources::{PodCost, PodResources},
};

/// One pod of a pool, as it would be stored.
#[derive(Debug)]
pub(crate) struct Replica {
    pub pod: Pod,
    pub cost: PodCost,
    /// What a dry run made of the pod, and how much more that costs.
    returned: Option<(Arc<Pod>, PodCost)>,
}

impl Replica {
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

/// A pool without a template has no pod.
#[derive(Debug, Default)]
pub(crate) struct Sizing {
    pub new: Option<Arc<Replica>>,
    pub old: Option<Arc<Replica>>,
    /// Whether the pool takes more of anything than it did.
    pub grows: bool,
    /// Whether the pool could not be read, so that nothing is known of it but its count.
    pub is_unknown: bool,
}

impl Sizing {
    /// The sizing of an update that leaves the old pool as it was.
    pub fn before(&self) -> Self {
        Self { new: self.old.clone(), old: self.old.clone(), grows: false, is_unknown: self.is_unknown }
    }

    pub fn measured_surcharge(&self) -> Option<&PodCost> {
        self.new.as_ref()?.measured_surcharge()
    }

    pub fn new_price(&self) -> PodCost {
        self.new.as_ref().map(|replica| replica.cost.clone()).unwrap_or_default()
    }

    pub fn old_price(&self) -> PodCost {
        self.old.as_ref().map(|replica| replica.cost.clone()).unwrap_or_default()
    }
}
