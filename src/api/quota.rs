//! The SandboxQuota resource, and the arithmetic of its ledger.
//!
//! Invariant: `used` plus the reservations is never less than what the stored pools cost. Every
//! rise in cost is reserved before it is stored, and a reservation goes only in the write that
//! counts a later version of its pool.

use std::{collections::HashMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::selector::{Labels, Selector, allow_pruning};
use crate::resources::{PodCost, Quantity, ResourceList};

const PLAIN_KEYS: [&str; 5] = ["pools", "replicas", "cpu", "memory", "ephemeral-storage"];
const KEY_RULE: &str = "a key must be pools, replicas, requests.NAME or limits.NAME";

/// A limit on the SandboxPools of any number of namespaces.
#[derive(Clone, Debug, Default, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(group = "poolgate.dev", version = "v1alpha1", kind = "SandboxQuota", shortname = "sbq")]
#[kube(status = "QuotaStatus", doc = "A limit on the SandboxPools of any number of namespaces.")]
#[kube(printcolumn = r#"{"name": "Used", "type": "string", "jsonPath": ".status.summary"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(transform = allow_pruning)]
pub(crate) struct QuotaSpec {
    /// The namespaces whose pools count. Absent selects all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<Selector>,
    /// The pools that count. Absent selects all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_selector: Option<Selector>,
    /// The limits: pools, replicas, and requests.NAME or limits.NAME for any resource.
    #[serde(deserialize_with = "known_keys")]
    #[schemars(with = "ResourceList", extend("maxProperties" = 64, "x-kubernetes-validations" = [{
        "rule": format!("self.all(k, k in {PLAIN_KEYS:?} || k.startsWith('requests.') || k.startsWith('limits.'))"),
        "message": KEY_RULE,
    }]))]
    pub hard: ResourceList,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QuotaStatus {
    /// What the pools cost when they were last counted.
    #[serde(default)]
    pub used: ResourceList,
    /// Room promised to admitted requests that have not been counted yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reservations: Vec<Reservation>,
    /// The generation of the spec that was counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The resourceVersion of the pools that were counted. A count never replaces a later one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counted_version: Option<String>,
    /// Usage and limits on one line, for kubectl get.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reservation {
    /// Tells one request's reservation from that of a retry.
    pub id: String,
    pub namespace: String,
    pub name: String,
    /// The pool's uid.
    pub uid: String,
    /// The version of the pool that the request changes. Empty for a new pool.
    #[serde(default)]
    pub resource_version: String,
    /// The rise in cost.
    pub amount: ResourceList,
    pub time: Time,
}

fn known_keys<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<ResourceList, D::Error> {
    let hard = ResourceList::deserialize(deserializer)?;
    let is_known = |key: &str| PLAIN_KEYS.contains(&key) || key.starts_with("requests.") || key.starts_with("limits.");
    if let Some((key, _)) = hard.iter().find(|(key, _)| !is_known(key)) {
        return Err(serde::de::Error::custom(format!("{key:?} is unknown: {KEY_RULE}")));
    }
    Ok(hard)
}

/// One version of a pool, as a quota sees it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Charge {
    pub labels: Labels,
    pub replicas: u32,
    pub price: PodCost,
}

impl Charge {
    /// What the pool costs under `key` whatever its size, and what each replica adds.
    fn rate(&self, key: &str) -> (Quantity, Quantity) {
        match key {
            "pools" => (1.into(), Quantity::ZERO),
            "replicas" => (Quantity::ZERO, 1.into()),
            _ => (Quantity::ZERO, self.price.by_quota_key(key).unwrap_or_default()),
        }
    }

    pub fn amount(&self, key: &str) -> Quantity {
        let (fixed, each) = self.rate(key);
        fixed + each * self.replicas
    }
}

/// A change to a pool, to be charged to every quota that selects it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Claim {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub old_version: String,
    pub namespace_labels: Labels,
    pub old: Option<Charge>,
    pub new: Charge,
    /// Over quota, the pool does not keep what it has paid for.
    pub strict: bool,
}

impl Claim {
    /// Whether some quota, even one that is not cached yet, could have to be charged.
    pub fn may_cost(&self) -> bool {
        self.old.as_ref().is_none_or(|old| {
            old.labels != self.new.labels || self.new.price.exceeds(self.new.replicas, &old.price, old.replicas)
        })
    }
}

/// How many replicas one limit has room for.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Headroom {
    /// Such as `SandboxQuota team-a`.
    pub limit: String,
    pub resource: String,
    pub used: Quantity,
    pub hard: Quantity,
    pub each: Quantity,
    pub fit: u32,
}

impl fmt::Display for Headroom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { limit, resource, used, hard, each, .. } = self;
        write!(f, "{limit}, {resource}: {used} of {hard} used")?;
        if each.is_zero() { Ok(()) } else { write!(f, ", each replica needs {each}") }
    }
}

impl SandboxQuota {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn selects(&self, namespace: &Labels, pool: &Labels) -> bool {
        self.spec.namespace_selector.as_ref().is_none_or(|selector| selector.matches(namespace))
            && self.spec.pool_selector.as_ref().is_none_or(|selector| selector.matches(pool))
    }

    /// Whether the status describes the spec as it is now.
    pub fn is_counted(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.observed_generation == self.metadata.generation)
    }

    /// How much more the claim costs this quota than the pool did before.
    pub fn rise(&self, claim: &Claim) -> ResourceList {
        if !self.selects(&claim.namespace_labels, &claim.new.labels) {
            return ResourceList::default();
        }
        let rises = self.spec.hard.iter().map(|(key, _)| (key, claim.new.amount(key) - self.paid(claim, key)));
        rises.filter(|(_, rise)| !rise.is_zero()).collect()
    }

    /// The room under each limit. What the pool already pays for stays its own, even over quota.
    pub fn headroom(&self, claim: &Claim) -> Vec<Headroom> {
        if !self.selects(&claim.namespace_labels, &claim.new.labels) {
            return Vec::new();
        }
        let taken = self.taken(claim);
        let rows = self.spec.hard.iter().map(|(key, hard)| {
            let used = taken.amount(key);
            let paid = self.paid(claim, key);
            let room = if claim.strict { hard - (used - paid) } else { (hard - used) + paid };
            let (fixed, each) = claim.new.rate(key);
            let fit = if fixed > room { 0 } else { (room - fixed).fits(each) };
            Headroom { limit: format!("SandboxQuota {}", self.name()), resource: key.to_owned(), used, hard, each, fit }
        });
        rows.collect()
    }

    /// The tightest limit that the claim passes. One on pools refuses even a pool of no replicas.
    pub fn shortage(&self, claim: &Claim) -> Option<Headroom> {
        let rise = self.rise(claim);
        let passed = self
            .headroom(claim)
            .into_iter()
            .filter(|row| row.fit < claim.new.replicas || rise.amount(&row.resource) > row.hard - row.used);
        passed.min_by_key(|row| row.fit)
    }

    fn paid(&self, claim: &Claim, key: &str) -> Quantity {
        let old = claim.old.as_ref().filter(|old| self.selects(&claim.namespace_labels, &old.labels));
        old.map_or(Quantity::ZERO, |old| old.amount(key))
    }

    /// Usage and reservations, but for earlier tries of this claim. Of the requests that change one
    /// version of a pool, only one can be stored, so only the largest counts.
    fn taken(&self, claim: &Claim) -> ResourceList {
        let Some(status) = &self.status else { return ResourceList::default() };
        let mut largest = HashMap::<(&str, &str), ResourceList>::new();
        for reservation in &status.reservations {
            largest.entry((&reservation.uid, &reservation.resource_version)).or_default().raise_to(&reservation.amount);
        }
        largest.remove(&(claim.uid.as_str(), claim.old_version.as_str()));
        let mut taken = status.used.clone();
        largest.values().for_each(|amount| taken.add(amount));
        taken
    }
}
