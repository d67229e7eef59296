//! The claims of storage and devices, by the root that each belongs to.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{id::Id, links::Links, pod_claim::PodClaim, workload::Workload};
use crate::{
    objects::{Kind, PodSummary},
    resources::{ClaimSource, NodeFilter, PodCost},
};

/// What a claim is to its root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Use {
    /// It comes and goes with a pod, which may be bound to some nodes.
    OfPod(Option<Arc<NodeFilter>>),
    /// It outlives the pods. It may be from the workload's claim template with this name.
    Kept(Option<Box<str>>),
    /// Its pod is charged in its place.
    PaidFor,
}

/// So many claims of one root that are alike.
#[derive(Debug)]
pub(super) struct ClaimGroup {
    pub price: Arc<PodCost>,
    pub usage: Use,
    pub is_terminating: bool,
    pub count: u32,
}

#[derive(Debug)]
pub(super) struct ClaimEntry {
    pub claim: Arc<PodClaim>,
    pub root: Id,
    pub usage: Use,
}

#[derive(Debug, Default)]
pub(super) struct ClaimIndex {
    pub entries: BTreeMap<Id, ClaimEntry>,
    by_root: HashMap<Id, Vec<ClaimGroup>>,
    by_owner: Links,
    by_stem: Links,
    /// From a stem to the StatefulSets whose volumes have it.
    stateful_sets: Links,
    /// From a ResourceClaim to the pods that name it.
    users: Links,
}

impl ClaimIndex {
    pub fn of_root(&self, root: &Id) -> &[ClaimGroup] {
        self.by_root.get(root).map_or(&[], Vec::as_slice)
    }

    pub fn owned_by(&self, owner: &Id) -> impl Iterator<Item = &Id> + use<'_> {
        self.by_owner.to(owner)
    }

    /// The StatefulSet that would take a volume claim, by its name.
    pub fn stateful_set_of(&self, id: &Id) -> Option<&Id> {
        self.stateful_sets.to(&stem_of(id)?).next()
    }

    /// The reverse of that.
    pub fn named_for<'a>(&'a self, workload: &'a Workload) -> impl Iterator<Item = &'a Id> {
        stems(workload).flat_map(|stem| self.by_stem.to(&stem))
    }

    pub fn is_shared(&self, id: &Id) -> bool {
        self.users.to(id).next().is_some()
    }

    pub fn link_workload(&mut self, workload: &Workload, is_present: bool) {
        stems(workload).for_each(|stem| self.stateful_sets.set(&stem, &workload.id, is_present));
    }

    /// Returns the claims that it names.
    pub fn link_pod(&mut self, id: &Id, pod: &PodSummary, is_present: bool) -> Vec<Id> {
        let named = pod.cost.claims.iter().filter_map(|source| match source {
            ClaimSource::Shared(name) => Some(Id::new(id.namespace(), Kind::DEVICE_CLAIM, name)),
            _ => None,
        });
        named.inspect(|claim| self.users.set(claim, id, is_present)).collect()
    }

    pub fn set(&mut self, id: &Id, new: Option<ClaimEntry>, touched: &mut BTreeSet<Id>) {
        if let Some(old) = self.entries.remove(id) {
            self.account_for(id, &old, false, touched);
        }
        if let Some(new) = new {
            self.account_for(id, &new, true, touched);
            self.entries.insert(id.clone(), new);
        }
    }

    fn account_for(&mut self, id: &Id, entry: &ClaimEntry, is_added: bool, touched: &mut BTreeSet<Id>) {
        let ClaimEntry { claim, root, usage } = entry;
        claim.owner.iter().for_each(|owner| self.by_owner.set(&id.of_owner(owner), id, is_added));
        stem_of(id).iter().for_each(|stem| self.by_stem.set(stem, id, is_added));
        touched.insert(root.clone());
        let groups = self.by_root.entry(root.clone()).or_default();
        let PodClaim { price, is_terminating, .. } = &**claim;
        let is_alike =
            |own: &ClaimGroup| (&own.price, &own.usage, &own.is_terminating) == (price, usage, is_terminating);
        match groups.iter().position(is_alike) {
            Some(index) if is_added => groups[index].count += 1,
            Some(index) if groups[index].count > 1 => groups[index].count -= 1,
            Some(index) => drop(groups.swap_remove(index)),
            None => groups.push(ClaimGroup {
                price: price.clone(),
                usage: usage.clone(),
                is_terminating: *is_terminating,
                count: 1,
            }),
        }
        if groups.is_empty() {
            self.by_root.remove(root);
        }
    }
}

/// For the volume of a StatefulSet's pod, its name without the ordinal.
fn stem_of(id: &Id) -> Option<Id> {
    let (stem, ordinal) = id.name().rsplit_once('-').filter(|_| id.kind() == Kind::VOLUME_CLAIM.name)?;
    ordinal.parse::<u32>().is_ok().then(|| Id::new(id.namespace(), Kind::VOLUME_CLAIM, stem))
}

/// The volumes of other kinds name their owner.
fn stems(workload: &Workload) -> impl Iterator<Item = Id> {
    let id = &workload.id;
    let volumes = workload.volumes.iter().filter(|_| id.kind() == "StatefulSet");
    volumes.map(|volume| Id::new(id.namespace(), Kind::VOLUME_CLAIM, &format!("{}-{}", volume.name, id.name())))
}
