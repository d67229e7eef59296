//! Any other workload costs the difference that it makes to the count.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;

use super::outcome::{Assessment, Doubt, cap, is_passed};
use crate::{
    framework::{Cap, Headroom},
    objects::Role,
    quota::{
        book::Book,
        charges::Charges,
        claim::{Claim, ItemChange},
        inventory::Items,
        item::{Id, Item, REPLICAS, rate_key},
        pending::{Pending, Proposal, Request},
        resource::SandboxQuota,
    },
    resources::ResourceList,
};

pub(super) fn assess(
    book: &Book,
    claim: &Claim,
    change: &ItemChange,
    items: &Items,
    mut headroom: Vec<Headroom>,
    now: Timestamp,
) -> Assessment {
    let quota = book.quota();
    let new = &change.new;
    let mut keys = quota.keys();
    keys.push(REPLICAS);
    keys.sort_unstable();
    keys.dedup();

    // The inventory of a command is empty, and what a DaemonSet has is in none.
    let is_old_unknown = matches!(new.layout.role, Role::Daemon) || (!items.is_watched && items.get(&new.id).is_none());
    let old = change.old.as_ref().filter(|_| is_old_unknown);
    let old = Pending::from_iter(old.map(|old| request(claim, proposal(quota, old, &keys))));
    let before = Charges { quota, items, pending: &[book.pending(), &old], pods: None, now };

    let mut proposal = proposal(quota, new, &keys);
    let moved_from = change.old.as_ref().filter(|old| old.demand.owner != new.demand.owner);
    let is_seen = |old: &Item| !items.is_watched || items.get(&old.id).is_some_and(|own| own.version >= old.version);
    if let Some(old) = moved_from.filter(|old| is_seen(old)) {
        give_credit(before, old, &mut proposal, &keys);
    }
    let trial = Trial::new(before, claim, &proposal, &keys);
    let mut rise = trial.rise(new.demand.replicas);
    let price = before.price(&proposal.demand).into_owned();
    let owners = before.owners_of(&new.id, &proposal.demand);

    let lacks_place = !rise.amount(REPLICAS).is_zero() && owners.iter().any(|owner| owner.replicas > 0);
    let mut doubt = None;
    if items.is_watched && !is_current(quota, items, new) {
        doubt = Some(Doubt::Behind);
    } else if items.is_watched && (lacks_place || moved_from.is_some_and(|old| !is_seen(old))) {
        doubt = Some(Doubt::MayBePaidFor);
    }
    let is_counted = proposal.is_selected || owners.iter().any(|owner| owner.is_selected);
    let is_copy = owners
        .iter()
        .any(|owner| keys.iter().all(|key| owner.each.amount(rate_key(key)) == price.amount(rate_key(key))));
    let is_template = matches!(new.layout.role, Role::Template);
    let dependents = if is_template { trial.replicas() } else { 0 };
    let judges_pods =
        if is_template { dependents > 0 || quota.spec.pool_selector.is_none() } else { is_counted && !is_copy };

    for row in &mut headroom {
        row.each = price.amount(rate_key(&row.resource));
        let left = (row.hard - row.used) - rise.amount(&row.resource);
        row.fit = new.demand.replicas.saturating_add(left.fits(row.each));
    }
    let mut shortage = None;
    if headroom.iter().any(|row| is_passed(row, &rise)) {
        shortage =
            if is_template { reprice(&mut headroom, &rise, dependents) } else { trial.tighten(&mut headroom, &rise) };
    }
    if !is_counted && shortage.is_none() {
        headroom.clear();
    }
    rise = quota.keys().into_iter().map(|key| (key, rise.amount(key).storable())).collect();
    // Claims take their price from a warm pool or a template, whether or not the quota selects that.
    let is_recorded = claim.may_cost() && (is_counted || is_template || !proposal.demand.references.is_empty());
    let proposal = if is_recorded { Some(proposal) } else { None };
    Assessment { rise: rise.nonzero(), proposal, headroom, shortage, judges_pods, doubt }
}

/// The claim, to be tried with any number of replicas.
struct Trial<'a> {
    before: Charges<'a>,
    request: Request,
    keys: &'a [&'a str],
    groups: BTreeSet<Id>,
    cost_before: ResourceList,
    may_cost: bool,
}

impl<'a> Trial<'a> {
    fn new(before: Charges<'a>, claim: &Claim, proposal: &Proposal, keys: &'a [&'a str]) -> Self {
        let mut groups = before.groups_of([&proposal.id]);
        groups.insert(proposal.demand.owner.as_ref().map_or(&proposal.id, |owner| &owner.id).clone());
        let cost_before = before.total(&groups, keys);
        Self {
            before,
            request: request(claim, proposal.clone()),
            keys,
            groups,
            cost_before,
            may_cost: claim.may_cost(),
        }
    }

    fn rise(&self, replicas: u32) -> ResourceList {
        if !self.may_cost {
            return ResourceList::default();
        }
        let mut request = self.request.clone();
        request.proposal.demand.replicas = replicas;
        let own = Pending::from_iter([request]);
        let pending = [self.before.pending, &[&own]].concat();
        let mut rise = Charges { pending: &pending, ..self.before }.total(&self.groups, self.keys);
        rise.subtract(&self.cost_before);
        rise
    }

    /// How many replicas all the objects that it affects ask for.
    fn replicas(&self) -> u32 {
        self.groups.iter().fold(0, |sum, id| sum.saturating_add(self.before.replicas(id)))
    }

    /// Gives each row that `rise` passes the most replicas that do not pass it. Returns the tightest.
    fn tighten(&self, rows: &mut [Headroom], rise: &ResourceList) -> Option<Cap> {
        let mut passed: Vec<_> = rows.iter_mut().filter(|row| is_passed(row, rise)).collect();
        for row in &mut passed {
            row.fit = 0;
            let mut refused = self.request.proposal.demand.replicas;
            while refused - row.fit > 1 {
                let replicas = row.fit.midpoint(refused);
                if is_passed(row, &self.rise(replicas)) {
                    refused = replicas;
                } else {
                    row.fit = replicas;
                }
            }
        }
        passed.into_iter().min_by_key(|row| row.fit).map(|row| cap(row))
    }
}

/// A template has no replicas of its own, so its shortage is told in those that use it.
fn reprice(rows: &mut [Headroom], rise: &ResourceList, dependents: u32) -> Option<Cap> {
    let mut passed: Vec<_> = rows.iter_mut().filter(|row| is_passed(row, rise)).collect();
    for row in &mut passed {
        let paid = row.each * dependents - rise.amount(&row.resource);
        row.fit = ((row.hard - row.used) + paid).fits(row.each).min(dependents.saturating_sub(1));
    }
    let row = passed.into_iter().min_by_key(|row| row.fit)?;
    let reason =
        format!("{} of {dependents} replicas fit, of the pools and claims that use this template. {row}", row.fit);
    Some(Cap { replicas: row.fit, reason })
}

fn proposal(quota: &SandboxQuota, item: &Item, keys: &[&str]) -> Proposal {
    let mut demand = item.demand.clone();
    demand.each = limited(&demand.each, keys);
    Proposal { id: item.id.clone(), demand, is_selected: quota.selects_item(item), credit: ResourceList::default() }
}

/// Only what the quota limits is written to its ledger.
fn limited(price: &ResourceList, keys: &[&str]) -> ResourceList {
    keys.iter().map(|key| (rate_key(key), price.amount(rate_key(key)))).collect::<ResourceList>().nonzero()
}

fn request(claim: &Claim, proposal: Proposal) -> Request {
    Request { uid: claim.uid.clone(), version: None, proposal }
}

/// A child that changes its owner takes along what it is charged now, beyond what that owner pays anyway.
fn give_credit(before: Charges<'_>, old: &Item, new: &mut Proposal, keys: &[&str]) {
    if new.demand.replicas > old.demand.replicas {
        return;
    }
    let owners = before.owners_of(&old.id, &old.demand);
    if owners.iter().any(|owner| !owner.is_selected) {
        return;
    }
    if owners.is_empty() {
        if !before.quota.selects_item(old) {
            return;
        }
        new.demand.is_pool = false;
    }
    let mut paid = ResourceList::default();
    owners.iter().filter(|owner| owner.replicas > 0).for_each(|owner| paid.raise_to(&owner.each));
    let mut credit = limited(&old.demand.each, keys);
    credit.subtract(&paid);
    new.credit = credit.nonzero();
}

/// Whether the item's family has been counted, and the inventory knows all that the ledger's writers knew of its
/// relations. Or else it could take for paid what one of them has given away.
fn is_current(quota: &SandboxQuota, items: &Items, item: &Item) -> bool {
    let Some(status) = quota.status.as_ref().filter(|_| quota.is_counted()) else { return false };
    let family = item.layout.family;
    let owner = item.demand.owner.as_ref().map(|owner| owner.id.kind_key());
    let known = [&status.counted_versions, &status.reserved_versions].map(|versions| versions.read(quota.version()));
    let mut related = known.into_iter().flatten().filter(|(own, kind, _)| *own == family || Some(*kind) == owner);
    status.counted_versions.has_family(family) && related.all(|(_, kind, version)| items.has_seen(kind, version))
}
