//! Which requests an admission sees. In a cluster the API server decides this, and the handler
//! repeats only the exclusions. Offline, all of it is decided here.

use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use serde_json::value::RawValue;

use crate::{
    crds::admission::{WebhookSettings, hidden_resources},
    objects::{Kind, Stored, excluded_namespaces, selector::Labels},
    review::Request,
};

/// What the pool controller makes is a tenant's, so it is not hidden with the rest of poolgate's own
/// requests.
const TENANTS: [&str; 2] = ["pods", "persistentvolumeclaims"];
/// So is what `preflight` dry-runs in a controller's place.
const DRY_RUN: [&str; 4] = ["replicasets", "jobs", "sandboxes", "sandboxpools"];

/// The matchCondition that is forced onto every admission. [`is_hidden`] says the same in Rust.
pub(crate) fn forced_condition(namespace: &str, home: &str) -> String {
    format!(
        "!(request.resource.group == '{}' && request.resource.resource in {:?}) && \
         !(request.userInfo.username.startsWith('system:serviceaccount:{home}:') && !(request.resource.resource in {TENANTS:?}) && \
         !(request.dryRun && request.resource.resource in {DRY_RUN:?}))",
        Kind::ADMISSION.group(),
        hidden_resources(namespace),
    )
}

/// Whether the request is one of those that keep a cluster recoverable.
pub(super) fn is_hidden(request: &Request<'_>, namespace: &str, home: &str) -> bool {
    let resource = &request.resource;
    let account =
        request.user_info.username.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
    let name = &*resource.resource;
    let is_tenants = TENANTS.contains(&name) || (request.dry_run && DRY_RUN.contains(&name));
    (resource.group == Kind::ADMISSION.group() && hidden_resources(namespace).contains(&name))
        || (account.is_some_and(|(namespace, _)| namespace == home) && !is_tenants)
        || excluded_namespaces(home).contains(&request.namespace.as_str())
}

/// Whether the API server would call an admission in `namespace`, matchConditions aside.
pub(crate) fn selects(
    settings: &WebhookSettings,
    namespace: &str,
    home: &str,
    request: &Request<'_>,
    namespace_labels: &Labels,
) -> bool {
    let labels = |raw: Option<&RawValue>| Some(serde_json::from_str::<Stored>(raw?.get()).ok()?.labels().clone());
    let objects: Vec<_> = [request.object, request.old_object].into_iter().filter_map(labels).collect();
    let is_namespace = request.resource.resource == "namespaces" && request.resource.group.is_empty();
    let is_namespaced = !request.namespace.is_empty() && !is_namespace;

    let in_namespace = match (&settings.namespace_selector, objects.first()) {
        _ if !namespace.is_empty() => is_namespaced && request.namespace == namespace,
        (Some(selector), Some(own)) if is_namespace => {
            selector.matches(&namespace_labels.clone().into_iter().chain(own.clone()).collect())
        }
        (Some(selector), _) if is_namespaced => selector.matches(namespace_labels),
        _ => true,
    };
    let scope = |rule: &RuleWithOperations| match rule.scope.as_deref() {
        _ if !namespace.is_empty() => true,
        Some("Cluster") => !is_namespaced,
        Some("Namespaced") => is_namespaced,
        _ => true,
    };
    in_namespace
        && !is_hidden(request, namespace, home)
        && !request.resource.resource.ends_with("webhookconfigurations")
        && settings
            .object_selector
            .as_ref()
            .is_none_or(|selector| selector.is_empty() || objects.iter().any(|labels| selector.matches(labels)))
        && settings.rules.iter().any(|rule| scope(rule) && covers(rule, request))
}

fn covers(rule: &RuleWithOperations, request: &Request<'_>) -> bool {
    let is = |pattern: &str, value: &str| pattern == "*" || pattern == value;
    let lists =
        |patterns: &Option<Vec<String>>, value: &str| patterns.iter().flatten().any(|pattern| is(pattern, value));
    lists(&rule.operations, request.operation.as_str())
        && lists(&rule.api_groups, &request.resource.group)
        && lists(&rule.api_versions, &request.resource.version)
        && rule.resources.iter().flatten().any(|pattern| {
            let (resource, subresource) = pattern.split_once('/').unwrap_or((pattern, ""));
            is(resource, &request.resource.resource) && is(subresource, &request.sub_resource)
        })
}
