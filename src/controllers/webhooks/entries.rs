//! The webhook entries that poolgate wants. Every field that the API server would default is
//! written out, so that a live entry can be compared with ours as it is.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{
        MatchCondition, MutatingWebhook, RuleWithOperations, ServiceReference, WebhookClientConfig,
    },
};
use serde_json::{Value, json};

use super::{routes, routes::Purpose};
use crate::{
    cluster::NAME,
    crds::{admission::AdmissionSpec, policy::FailurePolicy},
    engine::Manager,
    framework::{DEFAULT_TIMEOUT, Phase},
    jsonnet::{matching, syntax},
    objects::{
        Kind, NAMESPACE_LABEL, excluded_namespaces,
        selector::{Operator, Selector},
    },
    quota,
    quota::NamespaceTerms,
    registration::{KEYS_ANNOTATION, PathKeys, kind},
};

/// A validating webhook has the same fields, but for `reinvocationPolicy`.
type Webhook = MutatingWebhook;

/// Asks cert-manager to keep `caBundle` filled in.
pub(super) const INJECT_CA: &str = "cert-manager.io/inject-ca-from";

/// How the API server reaches poolgate.
#[derive(Clone, Debug)]
pub(crate) enum Address {
    /// With no closing slash.
    Url {
        base: String,
        host: String,
    },
    Service {
        name: String,
        port: u16,
    },
}

#[derive(Debug)]
pub(crate) struct Target {
    pub address: Address,
    /// poolgate's own namespace.
    pub home: String,
    /// The cert-manager Certificate whose CA is injected, in place of ours.
    pub ca_from: Option<String>,
}

/// What an entry needs besides the address: the CA by which the API server knows us, and the keys by which we know it.
#[derive(Default)]
pub(crate) struct Trust<'a> {
    pub ca: Option<&'a str>,
    pub keys: PathKeys,
}

impl Target {
    /// The name that the API server expects in our certificate.
    pub fn host(&self) -> String {
        match &self.address {
            Address::Url { host, .. } => host.clone(),
            Address::Service { name, .. } => format!("{name}.{}.svc", self.home),
        }
    }

    /// One configuration, with the entries of the plugin chain.
    pub fn configuration(
        &self,
        phase: Phase,
        manager: &Manager,
        quota_terms: &NamespaceTerms,
        trust: &Trust<'_>,
    ) -> Value {
        let mut metadata = json!({"name": NAME, "labels": {"app.kubernetes.io/name": NAME}});
        if let Some(certificate) = &self.ca_from {
            metadata["annotations"][INJECT_CA] = certificate.as_str().into();
        }
        if let Some(keys) = trust.keys.annotation() {
            metadata["annotations"][KEYS_ANNOTATION] = keys.into();
        }
        let webhooks = self.built_in(phase, manager, quota_terms, trust);
        let kind = kind(phase);
        json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "webhooks": webhooks})
    }

    pub fn client_config(&self, route: &str, trust: &Trust<'_>) -> WebhookClientConfig {
        let path = trust.keys.path(route);
        let mut config = WebhookClientConfig::default();
        match &self.address {
            Address::Url { base, .. } => config.url = Some(format!("{base}{path}")),
            Address::Service { name, port } => {
                config.service = Some(ServiceReference {
                    namespace: self.home.clone(),
                    name: name.clone(),
                    port: Some(i32::from(*port)),
                    path: Some(path),
                });
            }
        }
        if self.ca_from.is_none() {
            config.ca_bundle = trust.ca.map(|ca| ByteString(ca.into()));
        }
        config
    }

    /// `selector`, less the namespaces that must always be able to start.
    fn within(&self, selector: Selector) -> Selector {
        selector.and(NAMESPACE_LABEL, Operator::NotIn, &excluded_namespaces(&self.home))
    }

    fn webhook(
        &self,
        name: String,
        rules: Vec<RuleWithOperations>,
        namespaces: Selector,
        objects: Selector,
    ) -> Webhook {
        Webhook {
            name,
            admission_review_versions: vec!["v1".into()],
            match_policy: Some("Equivalent".into()),
            namespace_selector: Some(self.within(namespaces).into()),
            object_selector: Some(objects.into()),
            rules: Some(rules),
            side_effects: "None".into(),
            ..Webhook::default()
        }
    }

    fn built_in(
        &self,
        phase: Phase,
        manager: &Manager,
        quota_terms: &NamespaceTerms,
        trust: &Trust<'_>,
    ) -> Vec<Webhook> {
        let mut webhooks = Vec::new();
        for route in routes::all(phase, &manager.chain, quota_terms) {
            let name = format!("{}.poolgate.dev", route.name);
            let mut webhook = self.webhook(name, route.rules, route.namespaces, route.objects);
            let path = if phase == Phase::Mutate { "/mutate" } else { "/validate" };
            let suffix = match route.purpose {
                Purpose::Chain => "",
                Purpose::Quota => "-quota",
                Purpose::User => "-user",
            };
            webhook.client_config = self.client_config(&format!("{path}{suffix}"), trust);
            let policy = if route.fails_open { FailurePolicy::Ignore } else { manager.chain.failure_policy };
            webhook.failure_policy = Some(format!("{policy:?}"));
            webhook.timeout_seconds = Some(DEFAULT_TIMEOUT.as_secs() as i32);
            webhook.match_conditions = Some(route.conditions).filter(|conditions| !conditions.is_empty());
            match phase {
                Phase::Mutate if route.purpose == Purpose::User => webhook.reinvocation_policy = Some("Never".into()),
                Phase::Mutate => webhook.reinvocation_policy = Some("IfNeeded".into()),
                Phase::Validate if route.is_counted && quota::reserves(manager) => {
                    webhook.side_effects = "NoneOnDryRun".into();
                }
                Phase::Validate => {}
            }
            webhooks.push(webhook);
        }
        webhooks
    }

    /// It never blocks when poolgate is away, so it may see the shared libraries in poolgate's own namespace too.
    pub fn jsonnet_syntax(&self, trust: &Trust<'_>) -> Value {
        let kinds = [Kind::ADMISSION, Kind::CLUSTER_ADMISSION, Kind::LIBRARY];
        let rule = RuleWithOperations {
            api_groups: Some(vec![Kind::ADMISSION.group().into()]),
            api_versions: Some(vec![Kind::ADMISSION.version().into()]),
            operations: Some(vec!["CREATE".into(), "UPDATE".into()]),
            resources: Some(kinds.map(|kind| kind.plural.into()).into()),
            scope: Some("*".into()),
        };
        json!(Webhook {
            client_config: self.client_config(syntax::PATH, trust),
            failure_policy: Some("Ignore".into()),
            namespace_selector: Some(Selector::default().into()),
            timeout_seconds: Some(5),
            ..self.webhook("jsonnet.poolgate.dev".into(), vec![rule], Selector::default(), Selector::default())
        })
    }

    /// The entry of a Jsonnet admission, with an empty `clientConfig`.
    pub fn dynamic(&self, namespace: &str, name: &str, spec: &AdmissionSpec) -> Value {
        let mut settings = spec.webhook_configuration.clone();
        let mut namespaces = settings.namespace_selector.take().unwrap_or_default();
        if !namespace.is_empty() {
            namespaces =
                Selector { match_labels: [(NAMESPACE_LABEL.into(), namespace.into())].into(), ..Selector::default() };
            settings.rules.iter_mut().for_each(|rule| rule.scope = Some("Namespaced".into()));
        }
        let objects = settings.object_selector.unwrap_or_default();
        let mut webhook = self.webhook(dynamic_name(namespace, name), settings.rules, namespaces, objects);
        let expression = matching::forced_condition(namespace, &self.home);
        let forced = MatchCondition { name: "poolgate.dev/recoverable".into(), expression };
        webhook.match_conditions = Some([vec![forced], settings.match_conditions].concat());
        webhook.match_policy = settings.match_policy.or(webhook.match_policy);
        webhook.failure_policy = Some(format!("{:?}", spec.failure_policy()));
        webhook.timeout_seconds = Some(spec.timeout_seconds() as i32);
        if spec.mutating {
            webhook.reinvocation_policy = settings.reinvocation_policy.or(Some("Never".into()));
        }
        json!(webhook)
    }
}

/// A namespace has no dots, so no two admissions get the same name.
pub(crate) fn dynamic_name(namespace: &str, name: &str) -> String {
    if namespace.is_empty() {
        format!("{name}.clusteradmission.poolgate.dev")
    } else {
        format!("{name}.{namespace}.admission.poolgate.dev")
    }
}

pub(crate) fn dynamic_path(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { format!("/dynamic-cluster/{name}") } else { format!("/dynamic/{namespace}/{name}") }
}

/// The webhook of one Jsonnet admission.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Dynamic {
    /// An entry that the API server has accepted, with an empty `clientConfig`.
    Vetted(Phase, Value),
    /// Leave the live entry, if there is one: a bad edit must not switch a policy off.
    Keep,
}

/// By path, which is also the order of the entries.
pub(crate) type DynamicEntries = BTreeMap<String, (String, Dynamic)>;
