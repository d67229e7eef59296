//! Admission, ClusterAdmission and JsonnetLibrary: policies that live in the cluster.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::admissionregistration::v1::{MatchCondition, RuleWithOperations},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::policy::{FailurePolicy, Mode};
use crate::objects::{Kind, selector::Selector};

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema, CustomResource)]
#[kube(group = "poolgate.dev", version = "v1alpha1", kind = "Admission", namespaced, status = "AdmissionStatus")]
#[kube(doc = "A Jsonnet policy for the objects of its own namespace.")]
#[kube(printcolumn = r#"{"name": "Mutating", "type": "boolean", "jsonPath": ".spec.mutating"}"#)]
#[kube(printcolumn = r#"{"name": "Mode", "type": "string", "jsonPath": ".spec.mode"}"#)]
#[kube(printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[0].status"}"#)]
#[kube(printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[0].reason"}"#)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AdmissionSpec {
    /// Whether the template may patch the object.
    #[serde(default)]
    pub mutating: bool,
    /// Jsonnet that returns allowed(), denied() or patched().
    #[serde(default)]
    pub template: String,
    /// What a denial leads to. Under warn and audit, no patch lands.
    #[serde(default)]
    pub mode: Mode,
    /// How long the API server waits for the template. 5 if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 30))]
    pub timeout_seconds: Option<u16>,
    /// Which requests the template sees.
    #[serde(default)]
    pub webhook_configuration: WebhookSettings,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WebhookSettings {
    /// The operations and resources to be called for, as in a webhook configuration.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleWithOperations>,
    /// What an error in the template leads to. Fail if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure_policy: Option<FailurePolicy>,
    /// Exact or Equivalent, which is the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub match_policy: Option<String>,
    /// Never, which is the default, or IfNeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reinvocation_policy: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object_selector: Option<Selector>,
    /// For a ClusterAdmission. An Admission sees only its own namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<Selector>,
    /// CEL conditions that a request must meet too, as in a webhook configuration.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub match_conditions: Vec<MatchCondition>,
    /// The same as spec.timeoutSeconds, which wins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 30))]
    pub timeout_seconds: Option<u16>,
}

/// Written by poolgate.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub(crate) struct AdmissionStatus {
    /// Ready says whether the policy is in force, and if not, why.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema, CustomResource)]
#[kube(group = "poolgate.dev", version = "v1alpha1", kind = "JsonnetLibrary", plural = "jsonnetlibraries", namespaced)]
#[kube(doc = "Files that templates import as NAME/KEY, or from poolgate's namespace as lib/NAME/KEY.")]
pub(crate) struct LibrarySpec {
    /// File name to source.
    #[serde(default)]
    pub data: BTreeMap<String, String>,
}

impl AdmissionSpec {
    pub fn timeout_seconds(&self) -> u16 {
        self.timeout_seconds.or(self.webhook_configuration.timeout_seconds).unwrap_or(5).clamp(1, 30)
    }

    /// A policy that only warns must not block when poolgate is away either.
    pub fn failure_policy(&self) -> FailurePolicy {
        match self.mode {
            Mode::Enforce => self.webhook_configuration.failure_policy.unwrap_or_default(),
            Mode::Warn | Mode::Audit => FailurePolicy::Ignore,
        }
    }
}

/// The two kinds have one spec, and are both read as [`Admission`]. The namespace tells them apart.
pub(crate) fn kind_in(namespace: &str) -> Kind {
    if namespace.is_empty() { Kind::CLUSTER_ADMISSION } else { Kind::ADMISSION }
}

/// How messages and metrics name an admission.
pub(crate) fn title(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { format!("ClusterAdmission {name}") } else { format!("Admission {namespace}/{name}") }
}

/// The resources of our own group that an admission never sees, so that it can always be undone.
pub(crate) fn hidden_resources(namespace: &str) -> &'static [&'static str] {
    if namespace.is_empty() { &["clusteradmissions", "sandboxquotas"] } else { &["admissions"] }
}
