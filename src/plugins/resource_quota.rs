//! `resource-quota`: refuses a pool whose pods would not fit the namespace's ResourceQuotas.
//!
//! This is an estimate. It reserves nothing, and does not see the pods that other pools have yet
//! to make. ResourceQuota itself still has the last word, pod by pod.

use async_trait::async_trait;
use serde::Deserialize;

use super::unset;
use crate::{
    framework::{Context, Error, Handle, Headroom, Hook, Hooks, Plugin},
    json::Json,
    objects::{
        ContainerKind, Kind, Pod, Pool,
        selector::{Operator, Requirement},
    },
    resources::{PodCost, Quantity, ResourceList},
};

pub(crate) struct ResourceQuota;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Quota {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    hard: ResourceList,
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
struct Status {
    used: ResourceList,
}

impl Spec {
    fn covers(&self, pod: &Pod) -> bool {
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
fn charge(cost: &PodCost, key: &str) -> Quantity {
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

impl ResourceQuota {
    fn check(cx: &mut Context<'_>, pool: &Pool, is_stored: bool) -> Result<(), Error> {
        let Some((sizing, replica)) = cx.sizing().and_then(|sizing| Some((sizing, sizing.new.as_ref()?))) else {
            return Ok(());
        };
        let cache = cx.handle().cache();
        let own = if is_stored { cache.pods().of_workload(cx.namespace(), pool) } else { Vec::new() };
        let mut violations = Vec::new();
        for stored in cache.list(Kind::RESOURCE_QUOTA, Some(cx.namespace())) {
            let limit = format!("ResourceQuota {}", stored.name());
            let quota = stored
                .decode::<Quota>()
                .map_err(|fault| Error::internal(format!("{limit} cannot be read: {fault}")))?;
            if !quota.spec.covers(replica.returned().unwrap_or(&replica.pod)) {
                continue;
            }
            let keys = quota.spec.hard.iter().map(|(key, _)| key);
            violations.extend(unset::violations(
                &limit,
                keys,
                &replica.pod,
                pool,
                &[ContainerKind::Init, ContainerKind::App],
            ));

            // The pool's pods are part of `used`, and are among the replicas that it asks for.
            let was_covered = sizing.old.as_ref().is_some_and(|old| quota.spec.covers(&old.pod));
            let own = if was_covered { own.as_slice() } else { &[] };
            let rows = quota.spec.hard.iter().map(|(key, hard)| {
                let used = quota.status.used.amount(key);
                let each = charge(&replica.cost, key);
                let held = own.iter().fold(Quantity::ZERO, |sum, pod| sum + charge(&pod.cost, key));
                Headroom {
                    limit: limit.clone(),
                    resource: key.to_owned(),
                    used,
                    reserved: Quantity::ZERO,
                    hard,
                    each,
                    fit: ((hard - used) + held).fits(each),
                }
            });
            let rows: Vec<_> = rows.filter(|row| !row.each.is_zero()).collect();
            if (sizing.grows || !was_covered)
                && let Some(tightest) = rows.iter().min_by_key(|row| row.fit)
            {
                cx.cap(tightest.fit, tightest.to_string());
            }
            cx.report(rows);
        }
        Error::violations(violations)
    }
}

#[async_trait]
impl Plugin for ResourceQuota {
    fn name(&self) -> &'static str {
        "resource-quota"
    }

    fn hooks(&self) -> Hooks {
        Hooks::validate(&[Hook::CreatePool, Hook::UpdatePool]).estimating()
    }

    fn checks(&self) -> Vec<&'static str> {
        vec![unset::CHECK]
    }

    async fn start(&self, handle: &Handle) -> Result<(), Error> {
        handle.watch(Kind::RESOURCE_QUOTA);
        handle.watch(Kind::POD);
        Ok(())
    }

    async fn pre_create_pool(&self, cx: &mut Context<'_>, pool: &mut Pool) -> Result<(), Error> {
        Self::check(cx, pool, false)
    }

    async fn pre_update_pool(&self, cx: &mut Context<'_>, pool: &mut Pool, _: &Pool) -> Result<(), Error> {
        Self::check(cx, pool, true)
    }
}
