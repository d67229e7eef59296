//! One version of a stored SandboxQuota, and what follows from it.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{
    amounts::Amounts,
    budget::{Budget, Subject},
    definition::{Flavor, QuotaSpec, QuotaStatus, SandboxQuota},
    keys::{is_pod_count, may_count_devices, split_flavor},
};
use crate::{
    json::{JsonBuf, clip, items, text},
    objects::{
        Enforcement, NAMESPACE_LABEL, SCITIX, Stored,
        selector::{Labels, Selector},
    },
    resources::{Quantity, ResourceList, is_volume_key},
};

const DEFAULT_SURGE: u32 = 25;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Value")]
pub(crate) struct QuotaSnapshot {
    pub name: String,
    pub uid: String,
    pub version: u64,
    pub generation: Option<i64>,
    pub spec: QuotaSpec,
    /// Those of `spec.hard` and of the flavors, under the keys that the status has.
    pub limits: ResourceList,
    /// The tightest of those and of the limits on each namespace and user. A count has all of these keys.
    pub tightest: ResourceList,
    pub counts_volumes: bool,
    pub counts_devices: bool,
    pub status: QuotaStatus,
    /// Why it cannot be read. Its spec then selects all that the real one may.
    pub fault: Option<String>,
    /// Whether the stored spec has yet to get the `workloads` that this one has.
    pub needs_migration: bool,
}

/// How much of a namespace a quota covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coverage {
    Whole,
    /// The families with the scope `all`, which is all that poolgate sees there.
    GlobalFamilies,
}

impl From<Value> for QuotaSnapshot {
    fn from(object: Value) -> Self {
        let (mut spec, fault) = match serde_path_to_error::deserialize::<_, SandboxQuota>(&object) {
            Ok(quota) => (quota.spec, None),
            Err(fault) => (widest(&object["spec"]), Some(fault.to_string())),
        };
        let status = QuotaStatus::deserialize(&object["status"]).unwrap_or_default();
        // Up to 0.2.0, whose counts had no ceiling, a quota with no list counted only SandboxPools.
        let needs_migration =
            spec.workloads.is_none() && status.observed_generation.is_some() && status.ceiling.is_none();
        if needs_migration {
            spec.workloads = Some(vec![SCITIX.into()]);
        }
        let limits = spec.limits();
        let mut tightest = limits.clone();
        let shares = spec.per_namespace.iter().map(|own| &own.hard).chain(spec.per_user.iter().map(|own| &own.hard));
        for (key, hard) in shares.flat_map(ResourceList::iter) {
            tightest.set(key, tightest.get(key).map_or(hard, |own| own.min(hard)));
        }
        let has_key =
            |is_it: fn(&str) -> bool| tightest.iter().any(|(key, _)| is_it(split_flavor(key).map_or(key, |own| own.1)));
        let metadata = &object["metadata"];
        Self {
            name: text(&metadata["name"]).to_owned(),
            uid: text(&metadata["uid"]).to_owned(),
            version: text(&metadata["resourceVersion"]).parse().unwrap_or(0),
            generation: metadata["generation"].as_i64(),
            counts_volumes: has_key(is_volume_key),
            counts_devices: has_key(may_count_devices),
            limits,
            tightest,
            spec,
            status,
            fault,
            needs_migration,
        }
    }
}

fn widest(spec: &Value) -> QuotaSpec {
    let selector = |field| Some(Selector::widest(JsonBuf::from(&spec[field]).view()));
    let families: Vec<_> = items(&spec["workloads"]).iter().map(|family| text(family).to_owned()).collect();
    QuotaSpec {
        namespace_selector: selector("namespaceSelector"),
        pool_selector: selector("poolSelector"),
        workloads: Some(families).filter(|families| !families.is_empty()),
        hard: [("pods", Quantity::ZERO)].into_iter().collect(),
        ..QuotaSpec::default()
    }
}

impl QuotaSnapshot {
    pub fn of(stored: &Stored) -> Arc<Self> {
        let too_deep = |fault| Self { fault: Some(fault), name: stored.name().into(), ..Value::Null.into() };
        stored.decode().unwrap_or_else(|fault| Arc::new(too_deep(fault)))
    }

    /// The object that replaces its status, unless someone else has written first.
    pub fn with_status(&self, mut status: QuotaStatus) -> SandboxQuota {
        status.summary = self.summary(&status);
        let mut quota = SandboxQuota::new(&self.name, self.spec.clone());
        quota.metadata.resource_version = Some(self.version.to_string());
        quota.metadata.uid = Some(self.uid.clone());
        quota.metadata.generation = self.generation;
        quota.status = Some(status);
        quota
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.limits.iter().map(|(key, _)| key)
    }

    /// With those that only namespaces or users are held to.
    pub fn counted_keys(&self) -> impl Iterator<Item = &str> {
        self.tightest.iter().map(|(key, _)| key)
    }

    /// `None` if it has none for such a subject.
    pub fn limits_of(&self, subject: &Subject) -> Option<&ResourceList> {
        match subject {
            Subject::Quota => Some(&self.limits),
            Subject::Namespace(_) => self.spec.per_namespace.as_ref().map(|own| &own.hard),
            Subject::User(_) => self.spec.per_user.as_ref().map(|own| &own.hard),
        }
    }

    /// Whether it limits each namespace or each user.
    pub fn has_shares(&self) -> bool {
        self.spec.per_namespace.is_some() || self.spec.per_user.is_some()
    }

    /// Such as `SandboxQuota research, user alice`.
    pub fn title(&self, subject: &Subject) -> String {
        match subject {
            Subject::Quota => format!("SandboxQuota {}", self.name),
            Subject::Namespace(name) => format!("SandboxQuota {}, namespace {name}", self.name),
            Subject::User(name) => format!("SandboxQuota {}, user {}", self.name, clip(name, 253)),
        }
    }

    /// The flavor that a key is for, and the key that it has in that flavor.
    pub fn flavor_of<'k>(&self, key: &'k str) -> (Option<&Flavor>, &'k str) {
        let Some((name, key)) = split_flavor(key) else { return (None, key) };
        (self.spec.flavors.iter().find(|flavor| flavor.name == name), key)
    }

    /// `amounts` under each of its keys, and no other.
    pub fn under_keys(&self, amounts: &ResourceList) -> ResourceList {
        self.keys().map(|key| (key, amounts.amount(key).storable())).collect()
    }

    /// The largest part of any limit that `amounts` take, in billionths.
    pub fn largest_share(&self, amounts: &ResourceList) -> u64 {
        let taken = self.tightest.iter().map(|(key, hard)| (amounts.amount(key).as_f64() / hard.as_f64() * 1e9).ceil());
        taken.map(|share| share as u64).max().unwrap_or(0)
    }

    pub fn has_spec_of(&self, other: &Self) -> bool {
        self.uid == other.uid && self.generation == other.generation
    }

    /// Whether they count the same objects, whatever their limits.
    pub fn selects_like(&self, other: &Self) -> bool {
        self.namespace_selector() == other.namespace_selector()
            && self.spec.pool_selector == other.spec.pool_selector
            && self.spec.workloads == other.spec.workloads
    }

    pub fn counts_family(&self, family: &str) -> bool {
        self.spec.workloads.as_ref().is_none_or(|families| families.iter().any(|own| own == family))
    }

    pub fn namespace_selector(&self) -> Option<&Selector> {
        self.spec.namespace_selector.as_ref().filter(|selector| !selector.is_empty())
    }

    /// `labels` are `None` for a namespace that is not among the files.
    pub fn coverage(&self, namespace: &str, labels: Option<&Labels>) -> Option<Coverage> {
        let label = |key: &str| match key {
            NAMESPACE_LABEL => Some(namespace),
            _ => labels?.get(key).map(String::as_str),
        };
        match self.namespace_selector() {
            Some(selector) => selector.matches_by(label).then_some(Coverage::Whole),
            None if labels.is_none_or(|labels| Enforcement::of(labels).is_some()) => Some(Coverage::Whole),
            None => Some(Coverage::GlobalFamilies),
        }
    }

    /// Whether the status describes the spec as it is now.
    pub fn is_counted(&self) -> bool {
        self.status.observed_generation == self.generation
    }

    /// Whether its status was written by 0.2.0, or through a CRD of that version. It then has no ledger.
    pub fn has_old_status(&self) -> bool {
        self.status.observed_generation.is_some() && self.status.ceiling.is_none()
    }

    /// One that is later than the quota itself comes from the backup of another cluster, and reads as 0.
    pub fn counted_version(&self, kind: &str) -> Option<u64> {
        let version = self.status.counted_versions.get(kind)?.parse().ok();
        Some(version.filter(|version| *version <= self.version).unwrap_or(0))
    }

    /// What the replicas hold for a subject, but for the one with this id.
    pub fn reserved_beside(&self, id: &str, subject: &Subject) -> Amounts {
        let others = self.status.reservations.iter().filter(|held| held.id != id);
        if *subject == Subject::Quota {
            return others.fold(Amounts::default(), |sum, held| sum.plus(&held.into()));
        }
        let digest = &subject.digest();
        let shares =
            others.flat_map(|held| &held.shares).flat_map(|share| share.of.matches(digest).map(move |_| share));
        shares.fold(Amounts::default(), |sum, share| sum.plus(&share.into()))
    }

    pub fn reserved(&self) -> Amounts {
        self.reserved_beside("", &Subject::Quota)
    }

    /// That of the whole quota.
    pub fn budget(&self) -> Budget {
        let QuotaStatus { used, excess, running, terminating, grandfathered, ceiling, .. } = &self.status;
        Budget {
            hard: self.limits.clone(),
            used: used.clone(),
            excess: excess.clone(),
            running: running.clone(),
            terminating: terminating.clone(),
            grandfathered: grandfathered.clone(),
            ceiling: ceiling.clone().unwrap_or_default(),
        }
    }

    /// What an admin has left a namespace or a user with, over its limits.
    pub fn grandfathered_share(&self, subject: &Subject) -> ResourceList {
        let digest = subject.digest();
        let share = self.status.grandfathered_shares.iter().find(|share| share.of == digest);
        share.map(|share| share.amount.clone()).unwrap_or_default()
    }

    /// As with `maxSurge`, it is at least one replica, so that a small team can roll out too. Storage has none.
    pub fn surge(&self, key: &str, hard: Quantity, dearest_replica: Quantity) -> Quantity {
        let surge = match self.spec.surge.map_or(DEFAULT_SURGE, |percent| percent.0) {
            _ if is_volume_key(key) => Quantity::ZERO,
            0 => Quantity::ZERO,
            percent => hard.percent(percent).max(dearest_replica).min(hard),
        };
        if is_pod_count(self.flavor_of(key).1) { surge.fits(1.into()).into() } else { surge }
    }

    fn summary(&self, status: &QuotaStatus) -> String {
        if let Some(fault) = &self.fault {
            return format!("invalid: {}", clip(fault, 512));
        }
        let limits = self.limits.iter().map(|(key, hard)| {
            let used = status.used.amount(key);
            match status.reservations.iter().fold(Quantity::ZERO, |sum, held| sum + held.amount.amount(key)) {
                Quantity::ZERO => format!("{key}: {used}/{hard}"),
                reserved => format!("{key}: {used}/{hard} (+{reserved} reserved)"),
            }
        });
        let summary = limits.collect::<Vec<_>>().join(", ");
        match status.conditions.iter().find(|ready| ready.status == "False") {
            Some(ready) => format!("not a hard limit ({}): {summary}", ready.reason),
            None => summary,
        }
    }
}
