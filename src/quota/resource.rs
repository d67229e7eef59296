//! The SandboxQuota resource.
//!
//! Invariant: `used`, `withheld` and the reservations together are never less than what the stored workloads
//! cost. Every rise in cost is reserved before it is stored, and a reservation goes only in the write that
//! counts a later version of its object.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    item::Item,
    pending::{Proposal, Request},
    versions::Versions,
};
use crate::{
    json::{JsonBuf, quote},
    objects::{
        SCITIX,
        selector::{Labels, Selector, allow_pruning, validations},
    },
    resources::{Quantity, ResourceList},
};

const PLAIN_KEYS: [&str; 5] = ["pools", "replicas", "cpu", "memory", "ephemeral-storage"];
const KEY_RULE: &str = "a key must be pools, replicas, requests.NAME or limits.NAME";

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

/// A limit on the workloads of any number of namespaces.
#[derive(Clone, Debug, Default, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(group = "poolgate.dev", version = "v1alpha1", kind = "SandboxQuota", shortname = "sbq")]
#[kube(status = "QuotaStatus", doc = "A limit on the workloads of any number of namespaces.")]
#[kube(printcolumn = r#"{"name": "Used", "type": "string", "jsonPath": ".status.summary"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(transform = allow_pruning)]
pub(crate) struct QuotaSpec {
    /// The namespaces whose workloads count. Absent selects all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = validations()))]
    pub namespace_selector: Option<Selector>,
    /// The workloads that count, each with all that it owns. Absent selects all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = validations()))]
    pub pool_selector: Option<Selector>,
    /// The families that count: scitix, agent-sandbox, kubernetes, kruise, or one from the config. Absent is scitix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64), inner(length(max = 63)))]
    pub workloads: Option<Vec<String>>,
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
    /// What the workloads cost when they were last counted.
    #[serde(default)]
    pub used: ResourceList,
    /// Room promised to admitted requests that have not been counted yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reservations: Vec<Reservation>,
    /// Room that has come free, but that those requests may still take: the place of an owner that has gone.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub withheld: ResourceList,
    /// The generation of the spec that was counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The resourceVersion of the pools that were counted. A count never replaces a later one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counted_version: Option<String>,
    /// The same for each other kind that was counted, as FAMILY/KIND.GROUP.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub counted_versions: Versions,
    /// How far those kinds had been seen for the reservations. None is added from an earlier view.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub reserved_versions: Versions,
    /// Usage, limits and what is reserved on one line, for kubectl get.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// Ready is false while the quota is no hard limit on all that it names.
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
    /// The object's uid.
    pub uid: String,
    /// The version of the object that the request changes. Empty for a new one.
    #[serde(default)]
    pub resource_version: String,
    /// The rise in cost.
    pub amount: ResourceList,
    pub time: Time,
    /// What the object would ask for, as JSON, unless it is a SandboxPool.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "as_text")]
    #[schemars(with = "Option<String>")]
    pub workload: Option<Proposal>,
}

/// The API server's work on each write of the ledger grows with its values, and a string is only one.
mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    use crate::quota::pending::Proposal;

    pub fn serialize<S: Serializer>(proposal: &Option<Proposal>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(proposal).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Proposal>, D::Error> {
        let text = Option::<String>::deserialize(deserializer)?;
        text.map(|text| serde_json::from_str(&text)).transpose().map_err(de::Error::custom)
    }
}

impl Reservation {
    /// At least its bytes as JSON.
    pub fn size(&self) -> usize {
        let amounts: usize = self.amount.iter().map(|(key, _)| key.len() + 28).sum();
        let text = self.workload.as_ref().and_then(|own| serde_json::to_string(own).ok()).unwrap_or_default();
        let workload = text.len() + text.matches(['"', '\\']).count();
        152 + self.namespace.len() + self.name.len() + self.uid.len() + amounts + workload
    }

    /// 0 for a creation.
    pub fn old_version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    pub(super) fn request(&self) -> Option<Request> {
        Some(Request { uid: self.uid.clone(), version: Some(self.old_version()), proposal: self.workload.clone()? })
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

    pub fn families(&self) -> Vec<&str> {
        match &self.spec.workloads {
            Some(families) => families.iter().map(String::as_str).collect(),
            None => vec![SCITIX],
        }
    }

    pub fn counts(&self, family: &str) -> bool {
        self.spec.workloads.as_ref().map_or(family == SCITIX, |families| families.iter().any(|own| own == family))
    }

    pub fn selects_namespace(&self, labels: &Labels) -> bool {
        self.spec.namespace_selector.as_ref().is_none_or(|selector| selector.matches(labels))
    }

    pub fn selects_pool(&self, labels: &Labels) -> bool {
        self.spec.pool_selector.as_ref().is_none_or(|selector| selector.matches(labels))
    }

    pub fn selects_item(&self, item: &Item) -> bool {
        self.spec.pool_selector.as_ref().is_none_or(|selector| item.matches(selector))
    }

    pub fn keys(&self) -> Vec<&str> {
        self.spec.hard.iter().map(|(key, _)| key).collect()
    }

    pub fn version(&self) -> u64 {
        self.metadata.resource_version.as_ref().and_then(|own| own.parse().ok()).unwrap_or(0)
    }

    /// Whether the status describes the spec as it is now.
    pub fn is_counted(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.observed_generation == self.metadata.generation)
    }

    pub fn reservations(&self) -> &[Reservation] {
        self.status.as_ref().map_or(&[], |status| &status.reservations)
    }

    pub fn used(&self, key: &str) -> Quantity {
        self.status.as_ref().map_or(Quantity::ZERO, |status| status.used.amount(key))
    }
}
