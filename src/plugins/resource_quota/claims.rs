//! What a workload's volumes and devices add to a ResourceQuota.

use crate::{
    framework::{Handle, PricedSets},
    objects::{Classes, Kind, Pool},
    resources::{ClaimSource, ResourceList, Volume},
};

#[derive(Default)]
pub(crate) struct WorkloadClaims {
    /// Of one replica.
    pub(super) each: ResourceList,
    /// The part of that which exists for as long as the replica's pod does.
    pub(super) with_pod: ResourceList,
    /// What a StatefulSet need not make, since it has volumes from earlier pods.
    pub(super) kept: ResourceList,
}

impl WorkloadClaims {
    /// What cannot be read is left out of the estimate.
    pub async fn read(handle: &Handle, namespace: &str, pool: &Pool, sets: &PricedSets) -> Self {
        let volumes = pool.volumes();
        let sources: Vec<_> =
            sets.iter().flat_map(|(set, pod)| pod.cost.claims.iter().map(|own| (set.pods, own))).collect();
        let ephemeral = sources.iter().filter_map(|(_, source)| source.volume());
        let mut classes = Classes::default();
        if volumes.iter().chain(ephemeral).any(Volume::wants_default_class) {
            for class in handle.select(Kind::STORAGE_CLASS, None, "").await.unwrap_or_default() {
                classes.set(Kind::STORAGE_CLASS, &class, true);
            }
        }
        let mut claims = Self::default();
        for (pods, source) in sources {
            if let ClaimSource::Template(name) = source
                && !classes.has_template(namespace, name)
                && let Ok(Some(template)) = handle.stored(Kind::DEVICE_TEMPLATE, namespace, name).await
            {
                classes.set(Kind::DEVICE_TEMPLATE, &template, true);
            }
            claims.each.add(&classes.price(namespace, source).times(pods));
        }
        claims.with_pod = claims.each.clone();

        let is_stateful = pool.kind().name == "StatefulSet";
        let mut existing = Vec::new();
        if is_stateful && !volumes.is_empty() {
            existing = handle.select(Kind::VOLUME_CLAIM, Some(namespace), "").await.unwrap_or_default();
        }
        for volume in volumes {
            let price = volume.price(classes.default_storage_class());
            let stem = format!("{}-{}-", volume.name, pool.own_name());
            let ordinals = existing.iter().filter_map(|claim| claim.name().strip_prefix(&stem)?.parse::<u32>().ok());
            ordinals.for_each(|_| claims.kept.add(&price));
            claims.each.add(&price);
            if !is_stateful {
                claims.with_pod.add(&price);
            }
        }
        claims
    }

    /// What so many replicas have yet to make.
    pub fn missing(&self, replicas: u32) -> ResourceList {
        let mut missing = self.each.times(replicas);
        missing.subtract(&self.kept);
        missing
    }
}
