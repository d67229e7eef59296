//! What one quota charges for the stored workloads, with any pending requests taken as stored too.
//!
//! The leader counts with this, and a request is priced as the difference that it makes to it. So a template's
//! edit, an adoption and a controller's create need no rules of their own, and neither do their races.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

use super::{
    group::{Child, Group, Root},
    inventory::Items,
    item::{Demand, Id, Item},
    links::Links,
    pending::Pending,
    resource::SandboxQuota,
};
use crate::{
    objects::Role,
    resources::{PodCost, Quantity, ResourceList},
    store::OwnedPods,
};

/// A claim refers to a pool, and that to a template.
const REFERENCE_DEPTH: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct Charges<'a> {
    pub quota: &'a SandboxQuota,
    pub items: &'a Items,
    pub pending: &'a [&'a Pending],
    /// Only the leader's count looks at pods.
    pub pods: Option<&'a OwnedPods>,
    pub now: Timestamp,
}

/// A version that an object has, or may get.
#[derive(Clone, Copy)]
struct Version<'a> {
    uid: &'a str,
    demand: &'a Demand,
    replicas: u32,
    is_selected: bool,
    is_stored: bool,
    credit: Option<&'a ResourceList>,
}

impl<'a> Charges<'a> {
    /// The cost of the groups under each of `keys`.
    pub fn total<'i>(self, groups: impl IntoIterator<Item = &'i Id>, keys: &[&str]) -> ResourceList {
        let mut totals = vec![Quantity::ZERO; keys.len()];
        for id in groups {
            let group = self.group(id);
            for (total, key) in totals.iter_mut().zip(keys) {
                *total = *total + group.cost(key);
            }
        }
        keys.iter().zip(totals).collect()
    }

    /// The groups whose cost depends on these objects.
    pub fn groups_of<'i>(self, ids: impl IntoIterator<Item = &'i Id>) -> BTreeSet<Id> {
        let mut groups = BTreeSet::new();
        let mut seen = BTreeSet::new();
        let mut queue: Vec<Id> = ids.into_iter().cloned().collect();
        while let Some(id) = queue.pop() {
            if !seen.insert(id.clone()) {
                continue;
            }
            let versions = self.versions(&id);
            groups.extend(
                versions.iter().map(|version| version.demand.owner.as_ref().map_or(&id, |owner| &owner.id)).cloned(),
            );
            queue.extend(self.links().flat_map(|links| links.referrers_of(&id)).cloned());
        }
        groups
    }

    /// The versions of the object that have places for a child which names it so.
    pub fn owners_of(self, child: &Id, demand: &'a Demand) -> Vec<Root<'a>> {
        let Some(owner) = &demand.owner else { return Vec::new() };
        let roots = self.roots(&owner.id).into_iter().flatten();
        roots.filter(|root| root.owns(child.kind_name(), &owner.uid)).collect()
    }

    /// The most replicas that the object asks for.
    pub fn replicas(self, id: &Id) -> u32 {
        let selected = self.roots(id).into_iter().flatten().filter(|root| root.is_selected);
        selected.map(|root| root.replicas).max().unwrap_or(0)
    }

    /// Its own price, or that of the dearest template that it may get.
    pub fn price(self, demand: &'a Demand) -> Cow<'a, ResourceList> {
        let mut price = Cow::Borrowed(&demand.each);
        let mut references: Vec<_> = demand.references.iter().collect();
        for _ in 0..REFERENCE_DEPTH {
            for version in std::mem::take(&mut references).into_iter().flat_map(|id| self.versions(id)) {
                price.to_mut().raise_to(&version.demand.each);
                references.extend(&version.demand.references);
            }
        }
        price
    }

    fn group<'g>(self, id: &'g Id) -> Group<'g>
    where
        'a: 'g,
    {
        let mut group = Group { roots: self.roots(id), ..Group::default() };
        let children: BTreeSet<_> = self.links().flat_map(|links| links.children_of(id)).collect();
        for child in children {
            Charges::add_child(self, &mut group, id, child);
        }
        group
    }

    fn roots(self, id: &Id) -> Vec<Option<Root<'a>>> {
        let mut versions = self.versions(id);
        versions.retain(|version| version.demand.owner.is_none());
        let stored = versions.first().copied().filter(|version| version.is_stored);
        let mut roots = Vec::new();
        if stored.is_none() {
            roots.push(None);
        }
        for version in versions {
            let Version { uid, demand, replicas, is_selected, .. } = version;
            let pods = self.pods_of(id);
            // An owner's children say what it has. Of any other, where pods are not looked at, the stored version does.
            let stored = stored.filter(|stored| stored.uid == uid && demand.owns.is_none() && pods.is_empty());
            let replaces = stored.map(|stored| (stored.replicas.min(replicas), &stored.demand.each));
            let each = less(self.price(demand), version.credit);
            roots.push(Some(Root { uid, is_selected, demand, replicas, each, pods, replaces }));
        }
        roots
    }

    fn add_child(self, group: &mut Group<'a>, owner: &Id, id: &'a Id) {
        let versions = self.versions(id);
        let mut credit = ResourceList::default();
        versions.iter().filter_map(|version| version.credit).for_each(|own| credit.raise_to(own));
        let is_new = !versions.iter().any(|version| version.is_stored && version.replicas > 0);

        let mut by_owner_uid = BTreeMap::<&str, Child<'a>>::new();
        for version in versions {
            let Version { demand, replicas, is_selected, .. } = version;
            let Some(named) = demand.owner.as_ref().filter(|named| named.id == *owner) else { continue };
            // What it takes with it must not also make room for its old owner to grow in.
            if version.is_stored && !credit.is_empty() {
                group.leaving.add(&credit.iter().map(|(key, amount)| (key, amount * replicas)).collect());
            }
            let each =
                less(Cow::Borrowed(&demand.each), if version.is_stored { Some(&credit) } else { version.credit });
            if let Some(child) = by_owner_uid.get_mut(&*named.uid) {
                child.replicas = child.replicas.max(replicas);
                child.each.to_mut().raise_to(&each);
                child.is_pool |= demand.is_pool;
                child.is_selected |= is_selected;
                continue;
            }
            let owner_uid = &*named.uid;
            let pods = self.pods_of(id);
            let child = Child {
                kind: id.kind_name(),
                owner_uid,
                demand,
                replicas,
                each,
                pods,
                is_pool: demand.is_pool,
                is_selected,
                is_new,
            };
            by_owner_uid.insert(owner_uid, child);
        }
        group.children.extend(by_owner_uid.into_values());
    }

    /// The stored one comes first.
    fn versions(self, id: &Id) -> Vec<Version<'a>> {
        let stored = self.items.get(id).map(Arc::as_ref).filter(|item| self.quota.counts(item.layout.family));
        let mut versions = Vec::from_iter(stored.map(|item| Version {
            uid: &item.uid,
            demand: &item.demand,
            replicas: self.stored_replicas(item),
            is_selected: self.quota.selects_item(item),
            is_stored: true,
            credit: None,
        }));
        for request in self.pending.iter().flat_map(|pending| pending.get(id)) {
            if stored.is_some_and(|stored| request.is_decided_by(stored)) {
                continue;
            }
            let proposal = &request.proposal;
            let is_bound = stored.is_some_and(|stored| stored.is_bound && *stored.uid == *request.uid);
            versions.push(Version {
                uid: &request.uid,
                demand: &proposal.demand,
                replicas: if is_bound { 0 } else { proposal.demand.replicas },
                is_selected: proposal.is_selected,
                is_stored: false,
                credit: request.credit_against(stored),
            });
        }
        versions
    }

    /// Each pod of a DaemonSet may be replaced by one at its template's price.
    fn stored_replicas(self, item: &Item) -> u32 {
        match item.layout.role {
            Role::Daemon => self.pods_of(&item.id).len().try_into().unwrap_or(u32::MAX),
            _ => item.replicas_at(self.now),
        }
    }

    fn links(self) -> impl Iterator<Item = &'a Links> {
        self.pending.iter().map(|pending| &pending.links).chain([&self.items.links])
    }

    fn pods_of(self, id: &Id) -> Vec<&'a PodCost> {
        self.pods.map(|pods| pods.of(id.namespace(), id.kind_name(), id.name()).collect()).unwrap_or_default()
    }
}

fn less<'a>(mut price: Cow<'a, ResourceList>, credit: Option<&ResourceList>) -> Cow<'a, ResourceList> {
    if let Some(credit) = credit.filter(|credit| !credit.is_empty()) {
        price.to_mut().subtract(credit);
    }
    price
}
