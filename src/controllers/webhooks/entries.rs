//! The webhook entries that poolgate wants. Every field that the API server would default is
//! written out, so that a live entry can be compared with ours as it is.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{
    cluster::NAME,
    crds::admission::AdmissionSpec,
    engine::Manager,
    framework::{DEFAULT_TIMEOUT, Hook, Phase},
    jsonnet::matching,
    objects::{
        ENFORCE_LABEL, Kind, NAMESPACE_LABEL, POOL_LABEL, excluded_namespaces,
        selector::{Operator, Selector},
    },
    quota,
};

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

impl Target {
    /// The name that the API server expects in our certificate.
    pub fn host(&self) -> String {
        match &self.address {
            Address::Url { host, .. } => host.clone(),
            Address::Service { name, .. } => format!("{name}.{}.svc", self.home),
        }
    }

    /// One configuration, with the entries of the plugin chain.
    pub fn configuration(&self, phase: Phase, manager: &Manager, ca: Option<&str>) -> Value {
        let mut metadata = json!({"name": NAME, "labels": {"app.kubernetes.io/name": NAME}});
        if let Some(certificate) = &self.ca_from {
            metadata["annotations"] = json!({INJECT_CA: certificate});
        }
        let mut entries = self.built_in(phase, manager);
        for entry in &mut entries {
            entry["clientConfig"] =
                self.client_config(if phase == Phase::Mutate { "/mutate" } else { "/validate" }, ca);
        }
        json!({"apiVersion": kind(phase).api_version, "kind": kind(phase).name, "metadata": metadata, "webhooks": entries})
    }

    pub fn client_config(&self, path: &str, ca: Option<&str>) -> Value {
        let mut config = match &self.address {
            Address::Url { base, .. } => json!({"url": format!("{base}{path}")}),
            Address::Service { name, port } => {
                json!({"service": {"namespace": self.home, "name": name, "port": port, "path": path}})
            }
        };
        if self.ca_from.is_none()
            && let Some(ca) = ca
        {
            config["caBundle"] = STANDARD.encode(ca).into();
        }
        config
    }

    /// `selector`, less the namespaces that must always be able to start.
    fn within(&self, selector: Selector) -> Selector {
        selector.and(NAMESPACE_LABEL, Operator::NotIn, &excluded_namespaces(&self.home))
    }

    fn built_in(&self, phase: Phase, manager: &Manager) -> Vec<Value> {
        let has = |hook| manager.chain.hooks.has(phase, hook);
        let has_ever = |hook| PHASES.iter().any(|&phase| manager.chain.hooks.has(phase, hook));
        let validates = phase == Phase::Validate;
        // A template goes through the pod hooks in /validate. `fit` lowers replicas in /mutate,
        // whichever phase finds the shortage.
        let sees = |hook| has(hook) || if validates { has_ever(Hook::CreatePod) } else { has_ever(hook) };
        // Even with no hook on updates, a pod must not drop its pool label and leave the scope.
        let guards_label = validates && (has_ever(Hook::CreatePod) || has_ever(Hook::UpdatePod));
        let pools = rules(
            Kind::POOL,
            &[
                (sees(Hook::CreatePool), "CREATE", &["sandboxpools"]),
                (sees(Hook::UpdatePool), "UPDATE", &["sandboxpools", "sandboxpools/scale"]),
                (has(Hook::DeletePool), "DELETE", &["sandboxpools"]),
            ],
        );
        let pods = rules(
            Kind::POD,
            &[
                (has(Hook::CreatePod), "CREATE", &["pods"]),
                (has(Hook::UpdatePod), "UPDATE", &["pods", "pods/ephemeralcontainers", "pods/resize"]),
                (guards_label && !has(Hook::UpdatePod), "UPDATE", &["pods"]),
            ],
        );
        let status = rules(Kind::POD, &[(guards_label, "UPDATE", &["pods/status"])]);

        let all = Selector::default;
        let labelled = || all().and(POOL_LABEL, Operator::Exists, &[]);
        let enforced = |operator| all().and(ENFORCE_LABEL, operator, &["true"]);
        let scopes = [
            ("pools", pools, all(), all()),
            ("pool-pods", pods.clone(), enforced(Operator::NotIn), labelled()),
            ("namespace-pods", pods, enforced(Operator::In), all()),
            ("pool-label", status, all(), labelled()),
        ];
        let entries = scopes.into_iter().filter(|(_, rules, ..)| !rules.is_empty()).map(|(name, rules, namespaces, objects)| {
            let mut entry = json!({
                "name": format!("{name}.poolgate.dev"),
                "admissionReviewVersions": ["v1"],
                "failurePolicy": manager.chain.failure_policy,
                "matchPolicy": "Equivalent",
                "namespaceSelector": self.within(namespaces),
                "objectSelector": objects,
                "rules": rules,
                "sideEffects": if validates && name == "pools" && quota::reserves(manager) { "NoneOnDryRun" } else { "None" },
                "timeoutSeconds": DEFAULT_TIMEOUT.as_secs(),
            });
            if name == "pool-label" {
                // The kubelet's own status updates never wait for us.
                let label = |of| format!("{of}.metadata.?labels[?'{POOL_LABEL}']");
                entry["matchConditions"] = json!([{"name": "label-changes", "expression": format!("{} != {}", label("object"), label("oldObject"))}]);
            }
            if !validates {
                entry["reinvocationPolicy"] = "IfNeeded".into();
            }
            entry
        });
        entries.collect()
    }

    /// The entry of a Jsonnet admission, without its `clientConfig`.
    pub fn dynamic(&self, namespace: &str, name: &str, spec: &AdmissionSpec) -> Value {
        let mut settings = spec.webhook_configuration.clone();
        let mut namespaces = settings.namespace_selector.take().unwrap_or_default();
        if !namespace.is_empty() {
            namespaces =
                Selector { match_labels: [(NAMESPACE_LABEL.into(), namespace.into())].into(), ..Selector::default() };
            settings.rules.iter_mut().for_each(|rule| rule.scope = Some("Namespaced".into()));
        }
        let forced = json!({"name": "poolgate.dev/recoverable", "expression": matching::forced_condition(namespace, &self.home)});
        let conditions: Vec<_> =
            std::iter::once(forced).chain(settings.match_conditions.iter().map(|condition| json!(condition))).collect();
        let mut entry = json!({
            "name": dynamic_name(namespace, name),
            "admissionReviewVersions": ["v1"],
            "failurePolicy": spec.failure_policy(),
            "matchConditions": conditions,
            "matchPolicy": settings.match_policy.as_deref().unwrap_or("Equivalent"),
            "namespaceSelector": self.within(namespaces),
            "objectSelector": settings.object_selector.unwrap_or_default(),
            "rules": settings.rules,
            "sideEffects": "None",
            "timeoutSeconds": spec.timeout_seconds(),
        });
        if spec.mutating {
            entry["reinvocationPolicy"] = settings.reinvocation_policy.as_deref().unwrap_or("Never").into();
        }
        entry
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

fn rules(kind: Kind, candidates: &[(bool, &str, &[&str])]) -> Vec<Value> {
    let wanted = candidates.iter().filter(|(is_wanted, ..)| *is_wanted);
    let rule = |(_, operation, resources): &(bool, &str, &[&str])| json!({"apiGroups": [kind.group()], "apiVersions": [kind.version()], "operations": [operation], "resources": resources, "scope": "Namespaced"});
    wanted.map(rule).collect()
}

/// The webhook of one Jsonnet admission.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Dynamic {
    /// An entry that the API server has accepted, without its `clientConfig`.
    Vetted(Phase, Value),
    /// Leave the live entry, if there is one: a bad edit must not switch a policy off.
    Keep,
}

/// By path, which is also the order of the entries.
pub(crate) type DynamicEntries = BTreeMap<String, (String, Dynamic)>;

pub(crate) fn kind(phase: Phase) -> Kind {
    const GROUP: &str = "admissionregistration.k8s.io/v1";
    match phase {
        Phase::Mutate => Kind::new(GROUP, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
        Phase::Validate => Kind::new(GROUP, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"),
    }
}

pub(crate) const PHASES: [Phase; 2] = [Phase::Mutate, Phase::Validate];
