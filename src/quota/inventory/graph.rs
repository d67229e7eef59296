//! Who owns whom, and who refers to whom.
//!
//! Invariant: a change names every root whose cost it may alter, and takes time in proportion to those.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

use super::{
    id::{Id, kind_key},
    kinds::{Kinds, POD_KEY},
    workload::Workload,
};
use crate::{
    objects::{Kind, PodSummary, Role},
    resources::PodCost,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Node {
    Workload(Arc<Workload>),
    Pod(Arc<PodSummary>),
}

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

/// Each pair is an object that may not exist, and one that names it.
type Links = BTreeSet<(Id, Id)>;

#[derive(Debug, Default)]
pub(crate) struct Inventory {
    pub kinds: Kinds,
    /// Whether it has all that is stored. Among files, an owner that is missing may only have been left out.
    pub is_complete: bool,
    workloads: BTreeMap<Id, Arc<Workload>>,
    pods: BTreeMap<Id, PodEntry>,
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

impl Node {
    pub fn uid(&self) -> &str {
        match self {
            Self::Workload(workload) => &workload.uid,
            Self::Pod(pod) => &pod.uid,
        }
    }

    /// Its replicas, and what it says that each costs.
    pub fn size(&self) -> (u32, &PodCost) {
        match self {
            Self::Workload(workload) => (workload.replicas, &workload.price),
            Self::Pod(pod) => (1, &pod.cost),
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        match self {
            Self::Workload(workload) => workload.expires_at,
            Self::Pod(pod) => pod.grace_ends_at,
        }
    }

    /// What is left of it at this time.
    fn at(self, now: Timestamp) -> Option<Self> {
        match self {
            _ if self.deadline().is_none_or(|time| time > now) => Some(self),
            Self::Workload(own) => {
                Some(Self::Workload(Workload { replicas: 0, expires_at: None, ..Arc::unwrap_or_clone(own) }.into()))
            }
            Self::Pod(_) => None,
        }
    }
}

impl Inventory {
    pub fn get(&self, id: &Id) -> Option<Node> {
        let pod = || self.pods.get(id).map(|entry| Node::Pod(entry.pod.clone()));
        self.workloads.get(id).cloned().map(Node::Workload).or_else(pod)
    }

    pub fn workload(&self, id: &Id) -> Option<&Workload> {
        self.workloads.get(id).map(Arc::as_ref)
    }

    pub fn workloads_of_kind<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Id> {
        self.workloads.keys().filter(move |id| id.kind_key() == key)
    }

    pub fn all_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Id> {
        ids_from(&self.workloads, Id::start_of(namespace)).chain(self.pods_in(namespace))
    }

    pub fn of_kind_in(&self, namespace: &str, key: &str) -> impl Iterator<Item = &Id> {
        let start = Id::start_of(&format!("{namespace}/{key}"));
        ids_from(&self.workloads, start.clone()).chain(ids_from(&self.pods, start))
    }

    /// The workloads that decide whether an object is counted, and at what price.
    pub fn sources_of<'a>(&'a self, id: &'a Id) -> impl Iterator<Item = &'a Workload> {
        let parent = self.parent_of_pod(id).and_then(|parent| self.workload(parent));
        self.workload(self.root_of(id)).into_iter().flat_map(|root| self.lineage(root)).chain(parent)
    }

    pub fn pods_in(&self, namespace: &str) -> impl Iterator<Item = &Id> {
        ids_from(&self.pods, Id::start_of(namespace))
    }

    /// Puts `node` in the place of what had this id.
    pub fn set(&mut self, id: &Id, node: Option<Node>, touched: &mut BTreeSet<Id>) {
        self.replace(id, node, touched);
        for root in std::mem::take(&mut self.repriced) {
            touch_through(&self.price_takers, &root, touched);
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
            None => self.pods.get(id).map_or(id, |entry| &entry.root),
        }
    }

    /// Whether an object names an owner of a kind that we know, which is missing or has such an owner itself.
    pub fn lacks_owner_of(&self, id: &Id, node: &Node) -> bool {
        let named = match node {
            Node::Workload(own) => own.owner.as_ref().map(|(owner, _)| owner.clone()),
            Node::Pod(own) => controller_of(id, own),
        };
        let Some(owner) = named.filter(|owner| self.kinds.known(owner.kind_key()).is_some()) else { return false };
        self.workload(&owner).is_none_or(|own| {
            self.owner_role(own).is_some() && own.owner.iter().any(|(top, _)| self.workload(top).is_none())
        })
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
        let named = linked_to(&self.child_workloads, &owner.id).filter_map(|id| self.workload(id));
        named.filter(|child| self.owner_of(child).is_some())
    }

    pub(super) fn pods_of(&self, root: &Id) -> &[PodGroup] {
        self.pods_by_root.get(root).map_or(&[], Vec::as_slice)
    }

    /// The workload, what it refers to, and what that refers to: a claim, its warm pool and their template.
    pub(super) fn lineage<'a>(&'a self, workload: &'a Workload) -> Vec<&'a Workload> {
        let referred = |own: &'a Workload| own.references.iter().filter_map(|id| self.workload(id));
        let further = referred(workload).flat_map(|own| std::iter::once(own).chain(referred(own)));
        std::iter::once(workload).chain(further).collect()
    }

    /// A workload that a pod owns is given to the workload that its label names. That pod comes and goes.
    fn past_pod(&self, node: Node) -> Node {
        let Node::Workload(own) = &node else { return node };
        if own.owner.as_ref().is_none_or(|(owner, _)| owner.kind_key() != POD_KEY) {
            return node;
        }
        let named = self.kinds.iter().find_map(|(key, kind)| {
            let Role::Owner { label, .. } = kind.role else { return None };
            Some(Id::of_key(own.id.namespace(), key, own.labels.get(label?)?))
        });
        match named {
            Some(owner) => Node::Workload(Workload { owner: Some((owner, "".into())), ..Workload::clone(own) }.into()),
            None => node,
        }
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
        match node {
            Some(Node::Workload(workload)) => self.set_workload(id, Some(workload), touched),
            Some(Node::Pod(pod)) => self.set_pod(id, Some(pod), touched),
            None if id.kind_key() == POD_KEY => self.set_pod(id, None, touched),
            None => self.set_workload(id, None, touched),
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
                set_link(&mut self.child_workloads, owner, &workload.id, is_new);
                self.workloads.get(owner).cloned().iter().for_each(|owner| self.link_references(owner, true));
            }
            self.link_references(workload, is_new);
        }

        let both = old.as_deref().zip(new.as_deref());
        let is_relabelled = both.is_none_or(|(old, new)| old.labels != new.labels);
        if is_relabelled {
            touch_through(&self.referrers, id, touched);
        } else if both.is_some_and(|(old, new)| old.price != new.price || old.references != new.references) {
            touch_through(&self.price_takers, id, touched);
        }
        let is_moved = both.is_none_or(|(old, new)| old.uid != new.uid || old.owner != new.owner);
        if is_moved || is_relabelled {
            touched.extend(linked_to(&self.child_workloads, id).cloned());
        }
        if is_moved {
            let parents = linked_to(&self.child_workloads, id).chain([id]);
            let pods: Vec<_> = parents.flat_map(|parent| linked_to(&self.child_pods, parent)).cloned().collect();
            pods.iter().for_each(|pod| self.relink_pod(pod, touched));
        }
    }

    fn link_references(&mut self, workload: &Workload, is_present: bool) {
        for target in &workload.references {
            let takes_price = is_present && self.sandbox_of(workload).is_none();
            set_link(&mut self.referrers, target, &workload.id, is_present);
            set_link(&mut self.price_takers, target, &workload.id, takes_price);
        }
    }

    fn relink_pod(&mut self, id: &Id, touched: &mut BTreeSet<Id>) {
        let pod = self.pods.get(id).map(|entry| entry.pod.clone());
        self.set_pod(id, pod, touched);
    }

    fn set_pod(&mut self, id: &Id, new: Option<Arc<PodSummary>>, touched: &mut BTreeSet<Id>) {
        if let Some(old) = self.pods.remove(id) {
            self.account_for(id, &old, false, touched);
        }
        let Some(pod) = new else { return };
        let parent = self.parent_of(id, &pod);
        let uid = pod.owner.as_ref().filter(|_| controller_of(id, &pod) == parent).map_or("", |owner| &owner.uid);
        let found = parent.as_ref().and_then(|parent| self.workload(parent)).filter(|own| is_same_uid(&own.uid, uid));
        let root = found.map_or(id, |parent| self.root_of(&parent.id)).clone();
        // Share the allocation of the parent's id.
        let entry = PodEntry { parent: found.map(|own| own.id.clone()).or(parent), root, pod };
        self.account_for(id, &entry, true, touched);
        self.pods.insert(id.clone(), entry);
    }

    /// Its controller if we know that kind, or else the SandboxPool of its label.
    fn parent_of(&self, id: &Id, pod: &PodSummary) -> Option<Id> {
        let known = controller_of(id, pod).filter(|owner| self.kinds.known(owner.kind_key()).is_some());
        known.or_else(|| Some(Id::new(id.namespace(), Kind::POOL, pod.pool()?)))
    }

    fn account_for(&mut self, id: &Id, entry: &PodEntry, is_added: bool, touched: &mut BTreeSet<Id>) {
        let PodEntry { pod, parent, root } = entry;
        parent.iter().for_each(|parent| set_link(&mut self.child_pods, parent, id, is_added));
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

pub(super) fn controller_of(id: &Id, pod: &PodSummary) -> Option<Id> {
    let owner = pod.owner.as_ref()?;
    Some(Id::of_reference(id.namespace(), &owner.api_version, &owner.kind, &owner.name))
}

/// An object from a file has no uid, and a pool's label gives none.
fn is_same_uid(stored: &str, named: &str) -> bool {
    stored == named || stored.is_empty() || named.is_empty()
}

fn set_link(links: &mut Links, target: &Id, source: &Id, is_present: bool) {
    let link = (target.clone(), source.clone());
    if is_present {
        links.insert(link);
    } else {
        links.remove(&link);
    }
}

fn linked_to<'a>(links: &'a Links, target: &'a Id) -> impl Iterator<Item = &'a Id> {
    links.range((target.clone(), Id::default())..).take_while(move |(first, _)| first == target).map(|(_, id)| id)
}

/// Those that refer to `id`, and those that refer to them.
fn touch_through(links: &Links, id: &Id, touched: &mut BTreeSet<Id>) {
    for referrer in linked_to(links, id) {
        touched.extend(linked_to(links, referrer).chain([referrer]).cloned());
    }
}

/// Those that begin with `start`.
fn ids_from<T>(map: &BTreeMap<Id, T>, start: Id) -> impl Iterator<Item = &Id> {
    map.range(start.clone()..).map(|(id, _)| id).take_while(move |id| id.starts_with(&start))
}
