//! The SandboxQuota resource, and the arithmetic of its ledger.
//!
//! Invariant: `used` plus the reservations is never less than what the stored pools cost. Every
//! rise in cost is reserved before it is stored, and a reservation goes only in the write that
//! counts a later version of its pool.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::claim::Claim;
use crate::{
    framework::Headroom,
    json::{JsonBuf, quote},
    objects::selector::{Labels, Selector, allow_pruning, validations},
    resources::{Quantity, ResourceList},
};

const PLAIN_KEYS: [&str; 5] = ["pools", "replicas", "cpu", "memory", "ephemeral-storage"];
const KEY_RULE: &str = "a key must be pools, replicas, requests.NAME or limits.NAME";
/// etcd stores no object past 1.5 MiB, and each write of the ledger sends all of it.
const MAX_LEDGER: usize = 640 << 10;
/// A quantity of up to about 8Ei: each unit with the digits that it leaves room for. A rule in CEL would
/// say it better, but its estimated cost is more than Kubernetes allows. Go's regexp misreads `E|[eE]`.
const LIMIT_PATTERN: &str = concat!(
    r"^\+?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([num]|[eE]-[0-9]{1,2})$",
    r"|^\+?0*(\.[0-9]+|[0-9]{1,19}(\.[0-9]*)?)$",
    r"|^\+?0*(\.[0-9]+|[0-9]{1,16}(\.[0-9]*)?)(k|Ki|[eE]\+?0?[0-3])$",
    r"|^\+?0*(\.[0-9]+|[0-9]{1,13}(\.[0-9]*)?)(Mi?|[eE]\+?0?[4-6])$",
    r"|^\+?0*(\.[0-9]+|[0-9]{1,10}(\.[0-9]*)?)(Gi?|[eE]\+?0?[7-9])$",
    r"|^\+?0*(\.[0-9]+|[0-9]{1,7}(\.[0-9]*)?)(Ti?|[eE]\+?1[0-2])$",
    r"|^\+?0*(\.[0-9]+|[0-9]{1,4}(\.[0-9]*)?)(Pi?|[eE]\+?1[3-5])$",
    r"|^\+?0*(\.[0-9]+|[0-9](\.[0-9]*)?)(e\+?1[6-8]|E(\+?1[6-8])?)$",
    r"|^\+?0*(\.[0-9]+|[0-7](\.[0-9]*)?|8(\.0*)?)Ei$",
);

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
    #[schemars(extend("x-kubernetes-validations" = validations()))]
    pub namespace_selector: Option<Selector>,
    /// The pools that count. Absent selects all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = validations()))]
    pub pool_selector: Option<Selector>,
    /// The limits: pools, replicas, and requests.NAME or limits.NAME for any resource. Each is at most 8Ei.
    #[serde(deserialize_with = "exact_limits")]
    #[schemars(with = "ResourceList", extend("maxProperties" = 64, "x-kubernetes-validations" = [{
        "rule": format!("self.all(k, k in {PLAIN_KEYS:?} || k.startsWith('requests.') || k.startsWith('limits.'))"),
        "message": KEY_RULE,
    }], "additionalProperties" = {"x-kubernetes-int-or-string": true, "minimum": 0, "pattern": LIMIT_PATTERN}))]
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
    /// Usage, limits and what is reserved on one line, for kubectl get.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// Ready is there, and false, while the spec cannot be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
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

impl Reservation {
    /// At least its bytes as JSON.
    fn size(&self) -> usize {
        let amounts: usize = self.amount.iter().map(|(key, _)| key.len() + 28).sum();
        140 + self.namespace.len() + self.name.len() + self.uid.len() + amounts
    }
}

/// A limit is never rounded, unlike the amounts that are counted against it.
fn exact_limits<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<ResourceList, D::Error> {
    let is_known = |key: &str| PLAIN_KEYS.contains(&key) || key.starts_with("requests.") || key.starts_with("limits.");
    let given = Option::<BTreeMap<String, Option<Value>>>::deserialize(deserializer)?;
    let limits = given.into_iter().flatten().map(|(key, amount)| {
        if !is_known(&key) {
            return Err(format!("{key:?} is unknown: {KEY_RULE}"));
        }
        let amount = JsonBuf::from(&amount.unwrap_or(0.into()));
        match Quantity::from_json(amount.view()) {
            Ok(amount) => Ok((key, amount)),
            Err(error) => Err(format!("{key}: {} {error}", quote(amount.view()))),
        }
    });
    limits.collect::<Result<_, _>>().map_err(serde::de::Error::custom)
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
        let reservations = self.reserved(Some(claim));
        let rows = self.spec.hard.iter().map(|(key, hard)| {
            let reserved = reservations.amount(key);
            let used = self.used(key) + reserved;
            let paid = self.paid(claim, key);
            let room = if claim.is_probe { hard - (used - paid) } else { (hard - used) + paid };
            let (fixed, each) = claim.new.rate(key);
            let fit = if fixed > room { 0 } else { (room - fixed).fits(each) };
            Headroom {
                limit: format!("SandboxQuota {}", self.name()),
                resource: key.to_owned(),
                used,
                reserved,
                hard,
                each,
                fit,
            }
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

    pub fn reservations(&self) -> &[Reservation] {
        self.status.as_ref().map_or(&[], |status| &status.reservations)
    }

    /// One namespace gets half of the ledger, so that it cannot shut the quota's other namespaces out.
    pub fn has_room_for(&self, new: &Reservation) -> bool {
        let all = || self.reservations().iter().chain([new]);
        let own = all().filter(|held| held.namespace == new.namespace);
        all().map(Reservation::size).sum::<usize>() <= MAX_LEDGER
            && own.map(Reservation::size).sum::<usize>() <= MAX_LEDGER / 2
    }

    /// Brings `status.summary` into line with the rest of the status.
    pub fn summarise(&mut self) {
        let reserved = self.reserved(None);
        let limits = self.spec.hard.iter().map(|(key, hard)| match reserved.amount(key) {
            Quantity::ZERO => format!("{key}: {}/{hard}", self.used(key)),
            reserved => format!("{key}: {}/{hard} (+{reserved} reserved)", self.used(key)),
        });
        self.status.get_or_insert_default().summary = Some(limits.collect::<Vec<_>>().join(", "));
    }

    fn used(&self, key: &str) -> Quantity {
        self.status.as_ref().map_or(Quantity::ZERO, |status| status.used.amount(key))
    }

    fn paid(&self, claim: &Claim, key: &str) -> Quantity {
        let old = claim.old.as_ref().filter(|old| self.selects(&claim.namespace_labels, &old.labels));
        old.map_or(Quantity::ZERO, |old| old.amount(key))
    }

    /// The reservations, but for earlier tries of `claim`. Of the requests that change one version of a
    /// pool, only one can be stored, so only the largest counts.
    fn reserved(&self, claim: Option<&Claim>) -> ResourceList {
        let mut largest = HashMap::<(&str, &str), ResourceList>::new();
        for reservation in self.reservations() {
            largest.entry((&reservation.uid, &reservation.resource_version)).or_default().raise_to(&reservation.amount);
        }
        if let Some(claim) = claim {
            largest.remove(&(claim.uid.as_str(), claim.old_version.as_str()));
        }
        let mut reserved = ResourceList::default();
        largest.values().for_each(|amount| reserved.add(amount));
        reserved
    }
}
