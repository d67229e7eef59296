//! A ResourceQuota: which pods it covers, and what it charges each.

use serde::Deserialize;

use crate::{
    framework::PricedPod,
    json::Json,
    objects::{
        Pod,
        selector::{Operator, Requirement},
    },
    resources::{DEVICES, PodCost, Quantity, ResourceList, is_volume_key},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Quota {
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub hard: ResourceList,
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<Scope>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scope {
    scope_name: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub used: ResourceList,
}

impl Quota {
    pub fn covers(&self, priced: &PricedPod) -> bool {
        self.spec.covers(priced.returned().unwrap_or(&priced.pod))
    }

    /// One with a scope counts no claim that we price.
    pub fn counts_claims(&self) -> bool {
        let Spec { hard, scopes, scope_selector } = &self.spec;
        let has_key = hard.iter().any(|(key, _)| is_volume_key(key) || key.ends_with(DEVICES));
        has_key && scopes.is_empty() && scope_selector.match_expressions.is_empty()
    }

    /// Nothing for a pod outside its scopes.
    pub fn charge(&self, priced: &PricedPod, key: &str) -> Quantity {
        if self.covers(priced) { charge(&priced.cost, key) } else { Quantity::ZERO }
    }
}

impl Spec {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.scopes.iter().all(|scope| in_scope(pod, scope, Operator::Exists, &[]))
            && self
                .scope_selector
                .match_expressions
                .iter()
                .all(|scope| in_scope(pod, &scope.scope_name, scope.operator, &scope.values))
    }
}

fn in_scope(pod: &Pod, scope: &str, operator: Operator, values: &[String]) -> bool {
    let spec = pod.spec_view();
    match scope {
        "Terminating" => !spec.get("activeDeadlineSeconds").is_null(),
        "NotTerminating" => spec.get("activeDeadlineSeconds").is_null(),
        "BestEffort" => is_best_effort(pod),
        "NotBestEffort" => !is_best_effort(pod),
        "PriorityClass" => {
            let class = Some(spec.get("priorityClassName").text()).filter(|class| !class.is_empty());
            Requirement { key: String::new(), operator, values: values.to_vec() }.holds(class)
        }
        "CrossNamespacePodAffinity" => crosses_namespaces(spec.get("affinity")),
        _ => false,
    }
}

fn is_best_effort(pod: &Pod) -> bool {
    let all =
        pod.containers().map(|container| container.view().get("resources")).chain([pod.spec_view().get("resources")]);
    let amounts =
        all.flat_map(|resources| resources.get("requests").entries().chain(resources.get("limits").entries()));
    amounts
        .filter(|(name, _)| *name == "cpu" || *name == "memory")
        .all(|(_, amount)| Quantity::from_json(amount) == Ok(Quantity::ZERO))
}

fn crosses_namespaces(affinity: Json<'_>) -> bool {
    ["podAffinity", "podAntiAffinity"].into_iter().any(|kind| {
        let required = affinity.get(kind).get("requiredDuringSchedulingIgnoredDuringExecution").items();
        let preferred = affinity
            .get(kind)
            .get("preferredDuringSchedulingIgnoredDuringExecution")
            .items()
            .map(|term| term.get("podAffinityTerm"));
        required
            .chain(preferred)
            .any(|term| !term.get("namespaces").is_empty() || !term.get("namespaceSelector").is_null())
    })
}

/// What ResourceQuota charges one pod under `key`.
pub(super) fn charge(cost: &PodCost, key: &str) -> Quantity {
    match key {
        "pods" | "count/pods" => 1.into(),
        _ if key.starts_with("limits.")
            && !matches!(key, "limits.cpu" | "limits.memory" | "limits.ephemeral-storage") =>
        {
            Quantity::ZERO
        }
        "cpu" | "memory" | "ephemeral-storage" => cost.requests.amount(key),
        // An extended resource is limited only as `requests.NAME`.
        _ if !["requests.", "limits.", "hugepages-"].iter().any(|prefix| key.starts_with(prefix)) => Quantity::ZERO,
        _ => cost.by_quota_key(key).unwrap_or_default(),
    }
}
