//! The SandboxQuotaView resource: what a tenant may know of a quota.
//!
//! Invariant: it names no other namespace, so it has neither the quota's namespaceSelector nor its conditions.

use futures::TryStreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, CustomResource, CustomResourceExt, api::ListParams};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    cluster,
    objects::{API_VERSION, Kind, NAMESPACE_LABEL, Stored, selector::Selector},
    quota::{
        resource::{Flavor, QuotaSnapshot},
        state::Sum,
    },
    resources::ResourceList,
    store::{Cache, Reach, Update},
};

/// How many workloads a view lists.
const LISTED: usize = 10;

/// A view has no spec. This only gives it a CRD.
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(group = "poolgate.dev", version = "v1alpha1", kind = "SandboxQuotaView", shortname = "sbqv", namespaced)]
#[kube(status = "ViewStatus", doc = "A SandboxQuota that applies to this namespace. poolgate writes it.")]
#[kube(printcolumn = r#"{"name": "Used", "type": "string", "jsonPath": ".status.summary"}"#)]
#[kube(printcolumn = r#"{"name": "Here", "type": "string", "jsonPath": ".status.summaryHere"}"#)]
struct NoSpec {}

/// Written by poolgate.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ViewStatus {
    /// The limits.
    pub hard: ResourceList,
    /// The limits on the pods that may run on some nodes. Their sums are under flavors/NAME/KEY.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_objects")]
    pub flavors: Vec<Flavor>,
    /// The limits on this namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_namespace: Option<ResourceList>,
    /// The limits on each user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_user: Option<ResourceList>,
    /// What the quota's workloads have booked, in all of its namespaces.
    pub used: ResourceList,
    /// What its real pods hold, terminating ones included.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub running: ResourceList,
    /// What running can never pass.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub ceiling: ResourceList,
    /// Room promised to admitted requests that have not been counted yet.
    pub reserved: ResourceList,
    /// The part of used that is in this namespace.
    pub used_here: ResourceList,
    /// The workloads of this namespace that take the most of any limit, from the largest down.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub largest: Vec<Booking>,
    /// The families that count. With none, every pod does.
    pub workloads: Vec<String>,
    /// The workloads that count. Absent selects all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool_selector: Option<Selector>,
    /// Usage and limits on one line, for kubectl get.
    pub summary: String,
    /// The same for usedHere.
    pub summary_here: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(super) struct Booking {
    /// The workload's kind.
    kind: String,
    /// Its name.
    name: String,
    /// What it has booked.
    used: ResourceList,
}

/// What one namespace has booked.
#[derive(Default)]
pub(super) struct Share {
    pub used: ResourceList,
    pub largest: Vec<Booking>,
}

impl Share {
    pub fn of(quota: &QuotaSnapshot, sum: &Sum) -> Self {
        let largest = sum.largest(|cost| quota.largest_share(&cost.booked)).take(LISTED);
        let largest = largest.map(|(id, cost)| Booking {
            kind: id.kind().into(),
            name: id.name().into(),
            used: cost.booked.clone(),
        });
        Self { used: sum.total.booked.clone(), largest: largest.collect() }
    }
}

/// A stored view.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct View {
    pub status: ViewStatus,
}

/// They were validated in the quota.
fn any_objects(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}})
}

/// Its status is no subresource, so that one request creates a whole view.
pub(crate) fn crd() -> CustomResourceDefinition {
    let mut crd = SandboxQuotaView::crd();
    for version in &mut crd.spec.versions {
        version.subresources = None;
        if let Some(schema) = version.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut()) {
            schema.required = None;
            schema.properties.get_or_insert_default().remove("spec");
        }
    }
    crd
}

impl ViewStatus {
    pub fn new(quota: &QuotaSnapshot, workloads: &[String], share: Option<&Share>) -> Self {
        let status = &quota.status;
        let booked = |key| share.map(|share| share.used.amount(key)).unwrap_or_default();
        let used_here: ResourceList = quota.counted_keys().map(|key| (key, booked(key).storable())).collect();
        Self {
            hard: quota.spec.hard.clone(),
            flavors: quota.spec.flavors.clone(),
            per_namespace: quota.spec.per_namespace.as_ref().map(|own| own.hard.clone()),
            per_user: quota.spec.per_user.as_ref().map(|own| own.hard.clone()),
            used: quota.under_keys(&status.used),
            running: status.running.clone(),
            ceiling: status.ceiling.clone().unwrap_or_default(),
            reserved: quota.under_keys(&quota.reserved().booked),
            largest: share.map(|share| share.largest.clone()).unwrap_or_default(),
            workloads: workloads.to_vec(),
            pool_selector: quota.spec.pool_selector.clone(),
            summary: status.summary.clone(),
            summary_here: used_here.iter().map(|(key, used)| format!("{key}: {used}")).collect::<Vec<_>>().join(", "),
            used_here,
        }
    }

    /// Whether they differ in nothing that the namespace itself or the quota's spec has changed.
    pub fn differs_only_in_totals(&self, other: &Self) -> bool {
        let Self { used, running, ceiling, reserved, summary, .. } = self.clone();
        *self == Self { used, running, ceiling, reserved, summary, ..other.clone() }
    }

    pub fn into_view(self, quota: &Stored, namespace: &str) -> Value {
        let owner =
            json!({"apiVersion": API_VERSION, "kind": Kind::QUOTA.name, "name": quota.name(), "uid": quota.uid()});
        json!({
            "apiVersion": API_VERSION,
            "kind": Kind::QUOTA_VIEW.name,
            "metadata": {"namespace": namespace, "name": quota.name(), "ownerReferences": [owner]},
            "status": self,
        })
    }

    /// One that holds for the view's namespace as the real one does.
    fn into_quota(self, view: &Stored) -> Value {
        let here = json!({"matchLabels": {NAMESPACE_LABEL: view.namespace()}});
        let workloads = Some(self.workloads).filter(|families| !families.is_empty());
        let [per_namespace, per_user] =
            [self.per_namespace, self.per_user].map(|own| own.map(|hard| json!({"hard": hard})));
        json!({
            "metadata": {"name": view.name()},
            "spec": {
                "namespaceSelector": here,
                "hard": self.hard,
                "flavors": self.flavors,
                "perNamespace": per_namespace,
                "perUser": per_user,
                "workloads": workloads,
                "poolSelector": self.pool_selector,
            },
            "status": {"used": self.used, "reservations": [{"id": "all", "amount": self.reserved}]},
        })
    }
}

/// For a command whose user may not list quotas: the views of one namespace take their place, if there can be any.
pub(crate) async fn load_views(client: &Client, cache: &Cache, namespace: &str) -> Result<(), String> {
    let api = cluster::api(client, &Kind::QUOTA_VIEW.resource(), namespace);
    let describe = |error| format!("cannot list {}: {}", Kind::QUOTA_VIEW.plural, cluster::describe(&error));
    // A missing CRD would pass for an empty list.
    match api.list_metadata(&ListParams::default().limit(1)).await {
        Err(error) if matches!(cluster::code(&error), Some(403 | 404)) => return Ok(()),
        listed => drop(listed.map_err(describe)?),
    }
    for stored in cluster::list_pages(api, ListParams::default()).try_concat().await.map_err(describe)? {
        let quota = stored.parse::<View>()?.status.into_quota(&stored);
        cache.update(Kind::QUOTA, Update::Put(Stored::from_value(&quota).map_err(|error| error.to_string())?));
    }
    cache.set_reach(Kind::QUOTA, Reach::Namespace);
    Ok(())
}
