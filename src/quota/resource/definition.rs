//! The fields of a SandboxQuota. Their comments are the descriptions in its CRD.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::keys;
use crate::{
    json::{JsonBuf, Path, quote},
    objects::{
        is_dns_label,
        selector::{Selector, allow_pruning, validations},
    },
    resources::{Quantity, ResourceList},
};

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

/// A limit on the pods of any number of namespaces.
#[derive(Clone, Debug, Default, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(group = "poolgate.dev", version = "v1alpha1", kind = "SandboxQuota", shortname = "sbq")]
#[kube(status = "QuotaStatus", doc = "A limit on the pods of any number of namespaces.")]
#[kube(printcolumn = r#"{"name": "Used", "type": "string", "jsonPath": ".status.summary"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(transform = allow_pruning, transform = without_defaults)]
pub(crate) struct QuotaSpec {
    /// The namespaces in which it is in force. Absent or empty, it covers all that is in poolgate's scope.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = validations()))]
    pub namespace_selector: Option<Selector>,
    /// The workloads that count, each with all that it owns. Absent selects all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = validations()))]
    pub pool_selector: Option<Selector>,
    /// The families that count: scitix, agent-sandbox, kubernetes, kruise, or one from the config. Absent counts every pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64), inner(length(max = 63)))]
    pub workloads: Option<Vec<String>>,
    /// The limits: pods, pools, requests.NAME or limits.NAME, and a ResourceQuota's keys for storage and devices.
    #[serde(default, deserialize_with = "exact_limits")]
    #[schemars(schema_with = "limits_schema")]
    pub hard: ResourceList,
    /// How far real pods may pass each limit, as in a rollout: from 0% to 100%. The default is 25%.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("pattern" = "^(100|[0-9]{1,2})%$"))]
    pub surge: Option<Percent>,
    /// Further limits on the pods that may run on some nodes, such as those with one type of GPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "distinct_flavors")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub flavors: Vec<Flavor>,
    /// Further limits, on each of its namespaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per_namespace: Option<PerNamespace>,
    /// Further limits, on each user in all of its namespaces together. The user is the creator of the top owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per_user: Option<PerUser>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = allow_pruning)]
pub(crate) struct PerNamespace {
    /// The limits, as in spec.hard.
    #[serde(deserialize_with = "exact_limits")]
    #[schemars(schema_with = "limits_schema")]
    pub hard: ResourceList,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = allow_pruning)]
pub(crate) struct PerUser {
    /// The limits, as in spec.hard.
    #[serde(deserialize_with = "exact_limits")]
    #[schemars(schema_with = "limits_schema")]
    pub hard: ResourceList,
    /// The accounts that act for others. Each names the user in the annotation poolgate.dev/user, or else has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub delegates: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(transform = allow_pruning)]
pub(crate) struct Flavor {
    /// The status has its sums under flavors/NAME/KEY.
    #[schemars(extend("pattern" = "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"))]
    pub name: String,
    /// The labels that its nodes have. A pod is charged unless its nodeSelector or required affinity rules them out.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 16))]
    pub node_labels: BTreeMap<String, String>,
    /// The limits, as in spec.hard, but for pools and storage.
    #[serde(deserialize_with = "exact_limits")]
    #[schemars(schema_with = "flavor_limits_schema")]
    pub hard: ResourceList,
}

impl QuotaSpec {
    /// Each key that nothing counts, with what to say of it.
    pub fn unknown_keys(&self) -> Vec<(Path, String)> {
        let faults = |path: Path, limits: &ResourceList, fault: fn(&str) -> Option<String>| {
            let faults = limits.iter().filter_map(|(key, _)| Some((path.clone().key(key.to_owned()), fault(key)?)));
            faults.collect::<Vec<_>>()
        };
        let mut all = faults("spec.hard".into(), &self.hard, keys::fault);
        all.extend(
            self.per_namespace.iter().flat_map(|own| faults("spec.perNamespace.hard".into(), &own.hard, keys::fault)),
        );
        all.extend(self.per_user.iter().flat_map(|own| faults("spec.perUser.hard".into(), &own.hard, keys::fault)));
        for (index, flavor) in self.flavors.iter().enumerate() {
            all.extend(faults(
                Path::from("spec.flavors").index(index).key("hard"),
                &flavor.hard,
                keys::fault_in_flavor,
            ));
        }
        all
    }

    /// Those on the whole quota, under the keys that its status has.
    pub(super) fn limits(&self) -> ResourceList {
        let of_flavors = self
            .flavors
            .iter()
            .flat_map(|flavor| flavor.hard.iter().map(|(key, amount)| (keys::of_flavor(&flavor.name, key), amount)));
        self.hard.iter().map(|(key, amount)| (key.to_owned(), amount)).chain(of_flavors).collect()
    }
}

/// Written by poolgate.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = without_defaults, extend("x-kubernetes-preserve-unknown-fields" = true))]
pub(crate) struct QuotaStatus {
    /// What the workloads have booked.
    pub used: ResourceList,
    /// What the real pods hold, terminating ones included.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub running: ResourceList,
    /// What running can never pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<ResourceList>,
    /// The part of running that is in pods beyond their workloads' replicas, and not terminating.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub excess: ResourceList,
    /// The part of running that is in terminating pods.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub terminating: ResourceList,
    /// The usage of each key whose limit an admin has set below it. The ceiling is worked out from this
    /// amount, which only falls.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub grandfathered: ResourceList,
    /// As grandfathered, for the namespaces and users that are furthest over their own limits.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub grandfathered_shares: Vec<Share>,
    /// For each replica of poolgate, the room that it holds for requests which have not been counted yet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reservations: Vec<Reservation>,
    /// The generation of the spec that was counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The resourceVersion at which each kind was counted. A count never replaces a later one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counted_versions: BTreeMap<String, String>,
    /// A hash of the namespaces that were counted.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub counted_namespaces: String,
    /// Usage, limits and what is reserved on one line, for kubectl get.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub summary: String,
    /// Ready is false while the quota is no hard limit on all that it names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = without_defaults, extend("x-kubernetes-preserve-unknown-fields" = true))]
pub(crate) struct Reservation {
    /// The replica.
    pub id: String,
    /// What it may add to used.
    pub amount: ResourceList,
    /// What it may add to used and excess together.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub committed: ResourceList,
    /// What it may add to running.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub running: ResourceList,
    /// What it may add to single namespaces and users.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<Share>,
    /// When it was last renewed.
    pub time: Option<Time>,
    /// Empty, unless the reservation is one that 0.2.0 made for a single workload.
    pub namespace: String,
    /// Empty, unless 0.2.0 made the reservation.
    pub name: String,
    /// Empty, unless 0.2.0 made the reservation.
    pub uid: String,
    /// Empty, unless 0.2.0 made the reservation.
    pub resource_version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = without_defaults, extend("x-kubernetes-preserve-unknown-fields" = true))]
pub(crate) struct Share {
    /// Hashes of the namespaces and users that each have these amounts, with spaces between them.
    pub of: String,
    /// What each has booked.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub amount: ResourceList,
    /// What each has booked, plus what its pods beyond those bookings hold.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub committed: ResourceList,
    /// What the pods of each hold.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub running: ResourceList,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Percent(pub u32);

impl TryFrom<String> for Percent {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let number = text.strip_suffix('%').and_then(|number| number.parse().ok());
        number.filter(|number| *number <= 100).map(Self).ok_or("must be from 0% to 100%")
    }
}

impl From<Percent> for String {
    fn from(percent: Percent) -> Self {
        format!("{}%", percent.0)
    }
}

/// The API server would write them into every object.
fn without_defaults(schema: &mut Schema) {
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for property in properties.into_iter().flat_map(|all| all.values_mut()).filter_map(Value::as_object_mut) {
        property.remove("default");
    }
}

fn limits_schema(_: &mut SchemaGenerator) -> Schema {
    limits_schema_for(&format!("{}|{}", keys::OF_PODS, keys::OF_OTHERS))
}

fn flavor_limits_schema(_: &mut SchemaGenerator) -> Schema {
    limits_schema_for(keys::OF_PODS)
}

/// poolgate refuses an unknown key first, and names the nearest. This rule holds while no replica answers.
fn limits_schema_for(keys: &str) -> Schema {
    let is_known = format!("k.matches('^({keys})$')");
    json_schema!({
        "type": "object",
        "maxProperties": 64,
        "additionalProperties": {"x-kubernetes-int-or-string": true, "minimum": 0, "pattern": LIMIT_PATTERN},
        "x-kubernetes-validations": [{
            "rule": format!("self.all(k, {is_known} || (oldSelf.hasValue() && k in oldSelf.value()))"),
            "optionalOldSelf": true,
            "message": "nothing is counted under one of the keys; write them like pods, requests.cpu or requests.nvidia.com/gpu",
        }],
    })
}

fn distinct_flavors<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Flavor>, D::Error> {
    let flavors = Vec::<Flavor>::deserialize(deserializer)?;
    let mut names = BTreeSet::new();
    let is_faulty =
        |own: &&Flavor| !is_dns_label(&own.name) || !names.insert(own.name.clone()) || own.node_labels.is_empty();
    match flavors.iter().find(is_faulty) {
        Some(Flavor { name, .. }) => Err(serde::de::Error::custom(format!(
            "the flavor {name:?} needs nodeLabels, and a DNS label for a name that no other flavor has"
        ))),
        None => Ok(flavors),
    }
}

/// A limit is never rounded, unlike the amounts that are counted against it.
fn exact_limits<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<ResourceList, D::Error> {
    let given = Option::<BTreeMap<String, Option<Value>>>::deserialize(deserializer)?;
    let limits = given.into_iter().flatten().map(|(key, amount)| {
        let amount = JsonBuf::from(&amount.unwrap_or(0.into()));
        match Quantity::from_json(amount.view()) {
            Ok(amount) => Ok((key, amount)),
            Err(error) => Err(format!("{key}: {} {error}", quote(amount.view()))),
        }
    });
    limits.collect::<Result<_, _>>().map_err(serde::de::Error::custom)
}
