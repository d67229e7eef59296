//! A pool's pod and its price, before and after a change.

use std::sync::Arc;

use crate::{
    objects::Pod,
    resources::{PodCost, PodResources},
};

/// One pod of a pool, as it would be stored.
#[derive(Debug)]
pub(crate) struct Replica {
    pub pod: Pod,
    pub cost: PodCost,
}

impl Replica {
    pub fn of(mut pod: Pod) -> Self {
        pod.take_edits();
        Self { cost: PodResources::of(pod.spec_view()).cost(), pod }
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

    pub fn new_price(&self) -> PodCost {
        self.new.as_ref().map(|replica| replica.cost.clone()).unwrap_or_default()
    }

    pub fn old_price(&self) -> PodCost {
        self.old.as_ref().map(|replica| replica.cost.clone()).unwrap_or_default()
    }
}
