//! The kinds that the inventory can hold, and how far each has been seen.

use std::collections::BTreeMap;

use super::id::kind_key;
use crate::{
    objects::{Classes, KUBERNETES, Kind, Role},
    quota::resource::QuotaSnapshot,
    workloads::{Scope, WorkloadKind, Workloads},
};

pub(crate) const POD_KEY: &str = "Pod.";

/// Beside pods, the kinds that come from the cache, each with whether it is for volumes. The others are for devices.
const OF_CLAIMS: [(Kind, bool); 5] = [
    (Kind::VOLUME_CLAIM, true),
    (Kind::STORAGE_CLASS, true),
    (Kind::DEVICE_CLAIM, false),
    (Kind::DEVICE_TEMPLATE, false),
    (Kind::DEVICE_CLASS, false),
];

#[derive(Debug, Default)]
pub(crate) struct Kinds {
    /// By [`kind_key`].
    by_key: BTreeMap<String, KindState>,
    /// These book nothing and are not held, but what they make has their user.
    blueprints: Vec<Kind>,
}

#[derive(Clone, Debug)]
pub(crate) struct KindState {
    pub family: &'static str,
    pub is_workload: bool,
    pub counts_as_kubernetes: bool,
    pub has_pod_sets: bool,
    pub role: Role,
    /// Whether its family has the scope `all`.
    pub is_global: bool,
    /// The version that is being watched. An owner of a kind that has none is one that we do not know.
    pub served: Option<Kind>,
    /// Whether it may not be listed, or its listing keeps failing. Quotas then do without it.
    pub is_unreadable: bool,
    /// Whether its watch has failed, and has yet to come back.
    pub is_lost: bool,
    pub progress: Progress,
}

/// How far the watch of one kind has come, in resourceVersions.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// Every write up to here is known. `None` until the kind has been listed.
    pub seen: Option<u64>,
    /// The last write that is known, which every other replica's `seen` will reach.
    pub latest: u64,
    /// The last write of a listing that is under way. Its objects come in no order.
    listing: Option<u64>,
}

impl Progress {
    pub fn begin_listing(&mut self) {
        self.listing = Some(0);
    }

    pub fn saw(&mut self, version: u64) {
        match &mut self.listing {
            Some(latest) => *latest = version.max(*latest),
            None => {
                *self = Self { seen: self.seen.max(Some(version)), latest: self.latest.max(version), listing: None }
            }
        }
    }

    pub fn end_listing(&mut self) {
        let latest = self.listing.take().unwrap_or(0);
        self.saw(latest);
    }

    pub fn reached(&mut self, version: u64) {
        self.seen = self.seen.map(|seen| seen.max(version));
    }
}

impl KindState {
    fn new(family: &'static str, role: Role) -> Self {
        let progress = Progress::default();
        Self {
            family,
            is_workload: true,
            counts_as_kubernetes: false,
            has_pod_sets: false,
            role,
            is_global: false,
            served: None,
            is_unreadable: false,
            is_lost: false,
            progress,
        }
    }

    pub fn stop_watching(&mut self) {
        *self = Self { served: None, is_unreadable: false, is_lost: false, progress: Progress::default(), ..*self };
    }

    pub fn is_counted_by(&self, quota: &QuotaSnapshot) -> bool {
        quota.counts_family(self.family) || (self.counts_as_kubernetes && quota.counts_family(KUBERNETES))
    }
}

impl Kinds {
    /// Takes the kinds of a config, and keeps what is known of each.
    pub fn describe(&mut self, workloads: &Workloads) {
        let mut known = std::mem::take(&mut self.by_key);
        self.by_key.extend(known.extract_if(.., |_, kind| !kind.is_workload));
        self.blueprints.clear();
        for family in workloads.families() {
            for WorkloadKind { layout, is_namespaced, .. } in family.versions().map(|versions| &*versions[0]) {
                if matches!(layout.role, Role::Blueprint) {
                    self.blueprints.extend(is_namespaced.then_some(layout.kind));
                    continue;
                }
                let key = kind_key(layout.kind);
                let mut kind = known.remove(&key).unwrap_or_else(|| KindState::new(family.name, layout.role));
                kind.family = family.name;
                kind.counts_as_kubernetes = layout.counts_as_kubernetes;
                kind.has_pod_sets = !layout.sets.is_empty();
                kind.role = layout.role;
                kind.is_global = family.scope == Scope::All;
                self.by_key.insert(key, kind);
            }
        }
        for kind in OF_CLAIMS.map(|(kind, _)| kind).into_iter().chain([Kind::POD]) {
            self.cached(kind);
        }
    }

    /// For files and commands, which wait for no watch.
    pub fn describe_as_listed(&mut self, workloads: &Workloads) {
        self.describe(workloads);
        for workload in workloads.iter() {
            if let Some(kind) = self.get_mut(&kind_key(workload.kind())) {
                kind.served.get_or_insert(workload.kind());
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<&KindState> {
        self.by_key.get(key)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut KindState> {
        self.by_key.get_mut(key)
    }

    /// For a kind that is no workload.
    pub fn cached(&mut self, kind: Kind) -> &mut KindState {
        let new = || KindState { served: Some(kind), is_workload: false, ..KindState::new(KUBERNETES, Role::Pods) };
        self.by_key.entry(kind_key(kind)).or_insert_with(new)
    }

    /// The kinds of claims, and of what prices them, that a quota has keys for.
    pub fn of_claims(quota: &QuotaSnapshot) -> impl Iterator<Item = Kind> {
        let is_needed = |is_for_volumes| if is_for_volumes { quota.counts_volumes } else { quota.counts_devices };
        OF_CLAIMS.into_iter().filter(move |(_, is_for_volumes)| is_needed(*is_for_volumes)).map(|(kind, _)| kind)
    }

    /// The kind of an owner, if its objects are in the inventory. A template owns nothing.
    pub fn known(&self, key: &str) -> Option<&KindState> {
        self.get(key).filter(|kind| kind.is_workload && kind.served.is_some() && !matches!(kind.role, Role::Template))
    }

    /// Whether an object of one kind is charged to the root of an owner of another.
    pub fn is_charged_with(&self, child: &str, owner: &str) -> bool {
        let role = self.known(owner).map(|kind| kind.role);
        match self.get(child) {
            Some(kind) if !kind.is_workload => role.is_some() || (owner == POD_KEY && child != POD_KEY),
            _ => role.is_some_and(|role| {
                !matches!(role, Role::Schedule { .. }) && role.children().iter().any(|own| kind_key(*own) == child)
            }),
        }
    }

    /// Whether a quota with `perUser` asks for a record on this kind. It does not on workloads that it does not watch.
    pub fn is_recorded_for(&self, quota: &QuotaSnapshot, key: &str) -> bool {
        self.get(key).is_none_or(|kind| !kind.is_workload) || self.needed_by(quota).any(|(own, _)| own == key)
    }

    pub fn is_global(&self, key: &str) -> bool {
        self.get(key).is_some_and(|kind| kind.is_global)
    }

    /// Whether objects of this kind are given a user.
    pub fn has_user(&self, key: &str) -> bool {
        match self.get(key) {
            Some(kind) if kind.is_workload => !matches!(kind.role, Role::Template),
            Some(kind) => kind.served.is_some_and(|served| !Classes::KINDS.contains(&served)),
            None => self.served(key).is_some(),
        }
    }

    /// The version in which objects of a kind can be read.
    pub fn served(&self, key: &str) -> Option<Kind> {
        self.get(key)
            .map_or_else(|| self.blueprints.iter().copied().find(|own| kind_key(*own) == key), |kind| kind.served)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &KindState)> {
        self.by_key.iter().map(|(key, kind)| (key.as_str(), kind))
    }

    /// The kinds that a count of the quota rests on. To tell which pods no family owns takes all of them.
    pub fn needed_by<'a>(&'a self, quota: &'a QuotaSnapshot) -> impl Iterator<Item = (&'a str, &'a KindState)> {
        let is_child = move |key: &str| {
            let counted = self.by_key.values().filter(|kind| quota.counts_family(kind.family));
            counted.flat_map(|kind| kind.role.children()).any(|child| kind_key(*child) == key)
        };
        let needs_all = quota.counts_family(KUBERNETES);
        self.iter().filter(move |(key, kind)| match kind.is_workload {
            true => needs_all || quota.counts_family(kind.family) || is_child(key),
            false => *key == POD_KEY || Self::of_claims(quota).any(|needed| kind.served == Some(needed)),
        })
    }

    pub fn are_listed_for(&self, quota: &QuotaSnapshot) -> bool {
        self.needed_by(quota).all(|(_, kind)| kind.progress.seen.is_some() || kind.is_unreadable)
    }
}
