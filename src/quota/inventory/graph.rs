//! Who owns whom, and who refers to whom.
//!
//! Invariant: a change names every root whose cost it may alter, and takes time in proportion to those.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use super::{
    claim_index::{ClaimEntry, ClaimGroup, ClaimIndex, Use},
    id::{Id, kind_key},
    kinds::{Kinds, POD_KEY},
    links::Links,
    node::Node,
    pod_claim::PodClaim,
    workload::Workload,
};
use crate::{
    json::Object,
    objects::{Classes, Kind, Owner, POOL_LABEL, PodSummary, Role},
    resources::PodCost,
};

/// So many pods of one root that are alike.
#[derive(Debug)]
pub(super) struct PodGroup {
    pub price: Arc<PodCost>,
    pub containers: usize,
    pub is_terminating: bool,
    pub count: u32,
}

#[derive(Debug)]
struct PodEntry {
    pod: Arc<PodSummary>,
    /// The workload that it names, which may not exist.
    parent: Option<Id>,
    root: Id,
}

#[derive(Debug, Default)]
pub(crate) struct Inventory {
    pub kinds: Kinds,
    pub classes: Classes,
    /// Whether it has all that is stored. Among files, an owner that is missing may only have been left out.
    pub is_complete: bool,
    workloads: BTreeMap<Id, Arc<Workload>>,
    pods: BTreeMap<Id, PodEntry>,
    claims: ClaimIndex,
    child_workloads: Links,
    child_pods: Links,
    referrers: Links,
    /// The referrers that take their price from what they refer to: all but the claims that have their Sandbox.
    price_takers: Links,
    /// The roots whose pods may have changed the price of a place, within one change.
    repriced: Vec<Id>,
    pods_by_root: HashMap<Id, Vec<PodGroup>>,
    /// When a workload expires, or a pod's grace period runs out.
    deadlines: BTreeSet<(Timestamp, Id)>,
    /// Every deadline up to this time has been acted on.
    now: Timestamp,
}

impl Inventory {
    pub fn get(&self, id: &Id) -> Option<Node> {
        let pod = || self.pods.get(id).map(|entry| Node::Pod(entry.pod.clone()));
        let claim = || self.claims.entries.get(id).map(|entry| Node::Claim(entry.claim.clone()));
        self.workloads.get(id).cloned().map(Node::Workload).or_else(pod).or_else(claim)
    }

    pub fn workload(&self, id: &Id) -> Option<&Workload> {
        self.workloads.get(id).map(Arc::as_ref)
    }

    pub fn workloads_of_kind<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Id> {
        self.workloads.keys().filter(move |id| id.kind_key() == key)
    }

    pub fn all_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Id> {
        self.starting_with(Id::start_of(namespace))
    }

    pub fn of_kind_in(&self, namespace: &str, key: &str) -> impl Iterator<Item = &Id> {
        self.starting_with(Id::start_of(&format!("{namespace}/{key}")))
    }

    /// The workloads that decide whether an object is counted, and at what price.
    pub fn sources_of<'a>(&'a self, id: &'a Id) -> impl Iterator<Item = &'a Workload> {
        let parent = self.parent_of_pod(id).and_then(|parent| self.workload(parent));
        self.workload(self.root_of(id)).into_iter().flat_map(|root| self.lineage(root)).chain(parent)
    }

    /// Puts `node` in the place of what had this id.
    pub fn set(&mut self, id: &Id, node: Option<Node>, touched: &mut BTreeSet<Id>) {
        self.replace(id, node, touched);
        for root in std::mem::take(&mut self.repriced) {
            self.price_takers.touch_through(&root, touched);
        }
    }

    /// Everything has to be counted again after this.
    pub fn retain_of_kind(&mut self, key: &str, is_kept: impl Fn(&Id) -> bool) {
        let gone: Vec<_> = self.workloads_of_kind(key).filter(|id| !is_kept(id)).cloned().collect();
        gone.iter().for_each(|id| self.set(id, None, &mut BTreeSet::new()));
    }

    /// Measures the roots that a change from `old` to `new` touches, before and after it. It leaves all as it was.
    pub fn compare<T>(
        &mut self,
        id: &Id,
        [old, new]: [Option<Node>; 2],
        measure: impl Fn(&Self, &BTreeSet<Id>) -> T,
    ) -> [T; 2] {
        let mut touched = BTreeSet::from([id.clone()]);
        let stored = self.replace(id, old.clone(), &mut BTreeSet::new());
        self.replace(id, new, &mut touched);
        touched.insert(self.root_of(id).clone());
        let after = measure(self, &touched);
        self.replace(id, old, &mut BTreeSet::new());
        let before = measure(self, &touched);
        self.replace(id, stored, &mut BTreeSet::new());
        // A pod does not pay for what it does to the price of other workloads.
        self.repriced.clear();
        [before, after]
    }

    /// Takes away the room of all that has expired.
    pub fn advance(&mut self, now: Timestamp, touched: &mut BTreeSet<Id>) {
        self.now = now;
        while let Some((_, id)) = self.deadlines.first().filter(|(time, _)| *time <= now).cloned() {
            self.set(&id, self.get(&id), touched);
        }
    }

    /// For when a kind has come to be known, or is no longer. Everything has to be counted again after this.
    pub fn relink_pods(&mut self) {
        let is_stale = |(id, entry): &(&Id, &PodEntry)| self.parent_of(id, &entry.pod) != entry.parent;
        let stale: Vec<_> = self.pods.iter().filter(is_stale).map(|(id, _)| id.clone()).collect();
        stale.iter().for_each(|id| self.relink_pod(id, &mut BTreeSet::new()));
    }

    /// The id itself, for a root and for what is not there.
    pub fn root_of<'a>(&'a self, id: &'a Id) -> &'a Id {
        match self.workload(id) {
            Some(workload) => self.owner_of(workload).map_or(id, |owner| &owner.id),
            None => {
                let of_claim = || self.claims.entries.get(id).map(|entry| &entry.root);
                self.pods.get(id).map(|entry| &entry.root).or_else(of_claim).unwrap_or(id)
            }
        }
    }

    /// Whether an object names an owner of a kind that we know, which is missing or has such an owner itself.
    pub fn lacks_owner_of(&self, id: &Id, node: &Node) -> bool {
        let Some((owner, _)) = node.owner(id) else { return false };
        if self.kinds.known(owner.kind_key()).is_none() {
            return matches!(node, Node::Claim(_)) && owner.kind_key() == POD_KEY && !self.pods.contains_key(&owner);
        }
        self.workload(&owner).is_none_or(|own| {
            self.owner_role(own).is_some() && own.owner.iter().any(|(top, _)| self.workload(top).is_none())
        })
    }

    /// What an object under review would hang from, with the uid that it gives. That may be of any kind, or not exist.
    pub fn parent_of_object(&self, id: &Id, object: &Object) -> Option<(Id, Box<str>)> {
        let owner = object.controller().and_then(|owner| Owner::deserialize(owner).ok());
        let owner = owner.map(|owner| (id.of_owner(&owner), owner.uid));
        let by_name = match owner.as_ref().map(|(owner, _)| owner.kind_key()) {
            Some(key) if self.kinds.known(key).is_some() => None,
            _ if id.kind_key() == POD_KEY => {
                object.label(POOL_LABEL).map(|pool| Id::new(id.namespace(), Kind::POOL, pool))
            }
            _ if id.kind() == Kind::VOLUME_CLAIM.name => self.claims.stateful_set_of(id).cloned(),
            Some(POD_KEY) if id.kind() != Kind::DEVICE_CLAIM.name => self.owner_by_label(id, |key| object.label(key)),
            _ => None,
        };
        by_name.map(|parent| (parent, "".into())).or(owner)
    }

    /// The user that a root is charged to.
    pub fn user_of(&self, root: &Id) -> Option<Arc<str>> {
        self.get(root)?.user()
    }

    /// The workload that a pod names, whether or not that exists.
    pub fn parent_of_pod(&self, id: &Id) -> Option<&Id> {
        self.pods.get(id)?.parent.as_ref()
    }

    /// The role of the kind that a workload names as its owner, if that kind makes such workloads.
    pub(super) fn owner_role(&self, workload: &Workload) -> Option<Role> {
        let role = self.kinds.known(workload.owner.as_ref()?.0.kind_key())?.role;
        role.children().iter().any(|child| kind_key(*child) == workload.id.kind_key()).then_some(role)
    }

    /// The owner that books for a workload. A CronJob books nothing, so its Jobs are roots.
    pub(super) fn owner_of(&self, workload: &Workload) -> Option<&Workload> {
        let (id, uid) = workload.owner.as_ref()?;
        let books = !matches!(self.owner_role(workload)?, Role::Schedule { .. });
        self.workload(id).filter(|owner| books && is_same_uid(&owner.uid, uid))
    }

    /// For a claim that has been served.
    pub(super) fn sandbox_of<'a>(&'a self, claim: &'a Workload) -> Option<&'a Workload> {
        self.kinds.get(claim.id.kind_key()).filter(|kind| matches!(kind.role, Role::Claim { .. }))?;
        self.children_of(claim).max_by_key(|child| child.replicas)
    }

    /// The workloads that it books for.
    pub(super) fn children_of<'a>(&'a self, owner: &'a Workload) -> impl Iterator<Item = &'a Workload> {
        let named = self.child_workloads.to(&owner.id).filter_map(|id| self.workload(id));
        named.filter(|child| self.owner_of(child).is_some())
    }

    pub(super) fn pods_of(&self, root: &Id) -> &[PodGroup] {
        self.pods_by_root.get(root).map_or(&[], Vec::as_slice)
    }

    pub(super) fn claims_of(&self, root: &Id) -> &[ClaimGroup] {
        self.claims.of_root(root)
    }

    /// The workload, what it refers to, and what that refers to: a claim, its warm pool and their template.
    pub(super) fn lineage<'a>(&'a self, workload: &'a Workload) -> Vec<&'a Workload> {
        let referred = |own: &'a Workload| own.references.iter().filter_map(|id| self.workload(id));
        let further = referred(workload).flat_map(|own| std::iter::once(own).chain(referred(own)));
        std::iter::once(workload).chain(further).collect()
    }

    fn starting_with(&self, start: Id) -> impl Iterator<Item = &Id> {
        let others = ids_from(&self.pods, start.clone()).chain(ids_from(&self.claims.entries, start.clone()));
        ids_from(&self.workloads, start).chain(others)
    }

    /// A workload that a pod owns is given to the workload that its label names. That pod comes and goes.
    fn past_pod(&self, node: Node) -> Node {
        let Node::Workload(own) = &node else { return node };
        if own.owner.as_ref().is_none_or(|(owner, _)| owner.kind_key() != POD_KEY) {
            return node;
        }
        match self.owner_by_label(&own.id, |key| own.labels.get(key)) {
            Some(owner) => Node::Workload(Workload { owner: Some((owner, "".into())), ..Workload::clone(own) }.into()),
            None => node,
        }
    }

    fn owner_by_label<'l>(&self, id: &Id, label: impl Fn(&str) -> Option<&'l str>) -> Option<Id> {
        self.kinds.iter().find_map(|(key, kind)| {
            let Role::Owner { label: name, .. } = kind.role else { return None };
            Some(Id::of_key(id.namespace(), key, label(name?)?))
        })
    }

    fn replace(&mut self, id: &Id, node: Option<Node>, touched: &mut BTreeSet<Id>) -> Option<Node> {
        let (old, node) = (self.get(id), node.and_then(|node| node.at(self.now)).map(|node| self.past_pod(node)));
        if old == node {
            return old;
        }
        if let Some(time) = old.as_ref().and_then(Node::deadline) {
            self.deadlines.remove(&(time, id.clone()));
        }
        self.deadlines.extend(node.as_ref().and_then(Node::deadline).map(|time| (time, id.clone())));
        match (node, &old) {
            (Some(Node::Workload(workload)), _) => self.set_workload(id, Some(workload), touched),
            (Some(Node::Pod(pod)), _) => self.set_pod(id, Some(pod), touched),
            (Some(Node::Claim(claim)), _) => self.set_claim(id, Some(claim), touched),
            (None, Some(Node::Pod(_))) => self.set_pod(id, None, touched),
            (None, Some(Node::Claim(_))) => self.set_claim(id, None, touched),
            (None, _) => self.set_workload(id, None, touched),
        }
        old
    }

    fn set_workload(&mut self, id: &Id, new: Option<Arc<Workload>>, touched: &mut BTreeSet<Id>) {
        let old = match new.clone() {
            Some(new) => self.workloads.insert(new.id.clone(), new),
            None => self.workloads.remove(id),
        };
        touched.insert(id.clone());
        for (workload, is_new) in [(&old, false), (&new, true)] {
            let Some(workload) = workload else { continue };
            if let Some((owner, _)) = &workload.owner {
                touched.insert(owner.clone());
                self.child_workloads.set(owner, &workload.id, is_new);
                self.workloads.get(owner).cloned().iter().for_each(|owner| self.link_references(owner, true));
            }
            self.link_references(workload, is_new);
            self.claims.link_workload(workload, is_new);
        }

        let both = old.as_deref().zip(new.as_deref());
        let is_relabelled = both.is_none_or(|(old, new)| old.labels != new.labels);
        let has_other_volumes = both.is_none_or(|(old, new)| old.volumes != new.volumes);
        if is_relabelled {
            self.referrers.touch_through(id, touched);
        } else if has_other_volumes
            || both.is_some_and(|(old, new)| old.price != new.price || old.references != new.references)
        {
            self.price_takers.touch_through(id, touched);
        }
        let is_moved = both.is_none_or(|(old, new)| old.uid != new.uid || old.owner != new.owner);
        if is_moved || is_relabelled {
            touched.extend(self.child_workloads.to(id).cloned());
        }
        if is_moved {
            let parents = self.child_workloads.to(id).chain([id]);
            let pods: Vec<_> = parents.flat_map(|parent| self.child_pods.to(parent)).cloned().collect();
            pods.iter().for_each(|pod| self.relink_pod(pod, touched));
        }
        if is_moved || has_other_volumes {
            let children = self.child_workloads.to(id).filter_map(|child| self.workloads.get(child));
            let parents = children.chain(&old).chain(&new);
            let claims = parents.flat_map(|own| self.claims.owned_by(&own.id).chain(self.claims.named_for(own)));
            self.relink_claims(claims.cloned().collect(), touched);
        }
    }

    fn link_references(&mut self, workload: &Workload, is_present: bool) {
        for target in &workload.references {
            let takes_price = is_present && self.sandbox_of(workload).is_none();
            self.referrers.set(target, &workload.id, is_present);
            self.price_takers.set(target, &workload.id, takes_price);
        }
    }

    fn relink_pod(&mut self, id: &Id, touched: &mut BTreeSet<Id>) {
        let pod = self.pods.get(id).map(|entry| entry.pod.clone());
        self.set_pod(id, pod, touched);
    }

    fn set_pod(&mut self, id: &Id, new: Option<Arc<PodSummary>>, touched: &mut BTreeSet<Id>) {
        let mut claims: Vec<_> = self.claims.owned_by(id).cloned().collect();
        if let Some(old) = self.pods.remove(id) {
            self.account_for(id, &old, false, touched);
            claims.extend(self.claims.link_pod(id, &old.pod, false));
        }
        if let Some(pod) = new {
            claims.extend(self.claims.link_pod(id, &pod, true));
            self.add_pod(id, pod, touched);
        }
        self.relink_claims(claims, touched);
    }

    fn add_pod(&mut self, id: &Id, pod: Arc<PodSummary>, touched: &mut BTreeSet<Id>) {
        let parent = self.parent_of(id, &pod);
        let uid = pod.owner.as_ref().filter(|_| controller_of(id, &pod) == parent).map_or("", |owner| &owner.uid);
        let found = parent.as_ref().and_then(|parent| self.workload(parent)).filter(|own| is_same_uid(&own.uid, uid));
        let root = found.map_or(id, |parent| self.root_of(&parent.id)).clone();
        // Share the allocation of the parent's id.
        let entry = PodEntry { parent: found.map(|own| own.id.clone()).or(parent), root, pod };
        self.account_for(id, &entry, true, touched);
        self.pods.insert(id.clone(), entry);
    }

    fn relink_claims(&mut self, ids: Vec<Id>, touched: &mut BTreeSet<Id>) {
        for id in ids {
            let claim = self.claims.entries.get(&id).map(|entry| entry.claim.clone());
            self.set_claim(&id, claim, touched);
        }
    }

    fn set_claim(&mut self, id: &Id, new: Option<Arc<PodClaim>>, touched: &mut BTreeSet<Id>) {
        let entry = new.map(|claim| {
            let parent = self.parent_of_claim(id, &claim);
            let usage = match &parent {
                Some((_, Node::Pod(_))) if claim.is_for_extended_resources => Use::PaidFor,
                // Another pod could take its devices to any node.
                Some((_, Node::Pod(pod))) => Use::OfPod(pod.cost.nodes.clone().filter(|_| !self.claims.is_shared(id))),
                Some((_, Node::Workload(workload))) => Use::Kept(workload.template_of(id.name())),
                _ if claim.is_volume => Use::Kept(None),
                _ => Use::OfPod(None),
            };
            let root = parent.as_ref().map_or(id, |(parent, _)| self.root_of(parent)).clone();
            ClaimEntry { claim, root, usage }
        });
        self.claims.set(id, entry, touched);
    }

    /// The workload that owns it, or else the StatefulSet that it is named for, or else the pod that owns it.
    fn parent_of_claim(&self, id: &Id, claim: &PodClaim) -> Option<(Id, Node)> {
        let found = |id: Id| self.get(&id).map(|node| (id, node));
        let owner = claim
            .owner
            .as_ref()
            .and_then(|owner| found(id.of_owner(owner)).filter(|(_, node)| is_same_uid(node.uid(), &owner.uid)));
        let by_name = || found(self.claims.stateful_set_of(id)?.clone());
        match owner {
            Some((ref id, Node::Workload(_))) if self.kinds.known(id.kind_key()).is_some() => owner,
            Some((_, Node::Pod(_))) => by_name().or(owner),
            _ => by_name(),
        }
    }

    /// Its controller if we know that kind, or else the SandboxPool of its label.
    fn parent_of(&self, id: &Id, pod: &PodSummary) -> Option<Id> {
        let known = controller_of(id, pod).filter(|owner| self.kinds.known(owner.kind_key()).is_some());
        known.or_else(|| Some(Id::new(id.namespace(), Kind::POOL, pod.pool()?)))
    }

    fn account_for(&mut self, id: &Id, entry: &PodEntry, is_added: bool, touched: &mut BTreeSet<Id>) {
        let PodEntry { pod, parent, root } = entry;
        parent.iter().for_each(|parent| self.child_pods.set(parent, id, is_added));
        touched.insert(root.clone());
        let groups = self.pods_by_root.entry(root.clone()).or_default();
        let is_alike = |own: &PodGroup| {
            own.price == pod.cost && own.containers == pod.containers && own.is_terminating == pod.is_terminating
        };
        let before = groups.len();
        match groups.iter().position(is_alike) {
            Some(index) if is_added => groups[index].count += 1,
            Some(index) if groups[index].count > 1 => groups[index].count -= 1,
            Some(index) => drop(groups.swap_remove(index)),
            None => {
                let PodSummary { containers, is_terminating, .. } = **pod;
                groups.reserve_exact(1);
                groups.push(PodGroup { price: pod.cost.clone(), containers, is_terminating, count: 1 });
            }
        }
        let has_other_prices = groups.len() != before;
        if groups.is_empty() {
            self.pods_by_root.remove(root);
        }
        // What is injected into a warm pool's pods sets the price of its claims too.
        let is_injected = |root| self.lineage(root).iter().all(|own| own.containers < pod.containers);
        if has_other_prices && self.workload(root).is_some_and(is_injected) {
            self.repriced.push(root.clone());
        }
    }
}

fn controller_of(id: &Id, pod: &PodSummary) -> Option<Id> {
    Some(id.of_owner(pod.owner.as_ref()?))
}

/// An object from a file has no uid, and a pool's label gives none.
pub(crate) fn is_same_uid(stored: &str, named: &str) -> bool {
    stored == named || stored.is_empty() || named.is_empty()
}

/// Those that begin with `start`.
fn ids_from<T>(map: &BTreeMap<Id, T>, start: Id) -> impl Iterator<Item = &Id> {
    map.range(start.clone()..).map(|(id, _)| id).take_while(move |id| id.starts_with(&start))
}
