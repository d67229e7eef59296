//! Tells the edits of a live configuration that we live with from those that we repair.
//!
//! Two are kept: the selector expressions that AKS adds, which it would add again at once, and a
//! `caBundle` that cert-manager was asked to inject.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::entries::{Dynamic, DynamicEntries, INJECT_CA, Target, Trust};
use crate::{
    engine::Manager,
    framework::Phase,
    json::{entries, items, text},
    quota::NamespaceTerms,
    registration::KEYS_ANNOTATION,
};

const AKS: [(&str, &str); 2] = [("control-plane", "true"), ("kubernetes.azure.com/managedby", "aks")];
const ANNOTATIONS: [&str; 2] = [INJECT_CA, KEYS_ANNOTATION];

/// What the entries follow from.
#[derive(Clone, Copy)]
pub(super) struct Sources<'a> {
    pub manager: &'a Manager,
    pub dynamic: &'a DynamicEntries,
    pub quotas: &'a NamespaceTerms,
}

/// The chain's entries and the admissions', with what we keep of `live`.
pub(super) fn desired(
    target: &Target,
    phase: Phase,
    Sources { manager, dynamic, quotas }: Sources<'_>,
    trust: &Trust<'_>,
    live: &Value,
) -> Value {
    let mut built_in = target.configuration(phase, manager, quotas, trust);
    let known: HashMap<_, _> = items(&live["webhooks"]).iter().map(|entry| (text(&entry["name"]), entry)).collect();
    let added = dynamic.iter().filter_map(|(path, (name, wanted))| {
        let mut entry = match wanted {
            Dynamic::Vetted(own, entry) if *own == phase => entry.clone(),
            Dynamic::Vetted(..) => return None,
            Dynamic::Keep => (*known.get(name.as_str())?).clone(),
        };
        entry["clientConfig"] = json!(target.client_config(path, trust));
        Some(entry)
    });
    let mut webhooks: Vec<_> = items(&built_in["webhooks"]).iter().cloned().chain(added).collect();
    if phase == Phase::Validate && !dynamic.is_empty() {
        webhooks.push(target.jsonnet_syntax(trust));
    }

    let injected =
        items(&live["webhooks"]).iter().map(|entry| &entry["clientConfig"]["caBundle"]).find(|ca| !ca.is_null());
    for entry in &mut webhooks {
        let live = known.get(text(&entry["name"])).copied().unwrap_or(&Value::Null);
        keep_aks(&mut entry["namespaceSelector"], &live["namespaceSelector"]);
        // A new entry borrows its neighbours' bundle, or its calls would fail until the injector came.
        let own = Some(&live["clientConfig"]["caBundle"]).filter(|ca| !ca.is_null());
        if target.ca_from.is_some()
            && let Some(ca) = own.or(injected)
        {
            entry["clientConfig"]["caBundle"] = ca.clone();
        }
    }
    built_in["webhooks"] = webhooks.into();
    built_in
}

fn keep_aks(wanted: &mut Value, live: &Value) {
    let is_aks = |expression: &&Value| {
        AKS.iter().any(|(key, value)| **expression == json!({"key": key, "operator": "NotIn", "values": [value]}))
    };
    let (theirs, rest): (Vec<_>, Vec<_>) = items(&live["matchExpressions"]).iter().partition(is_aks);
    if theirs.is_empty() {
        return;
    }
    let ours: Vec<_> = items(&wanted["matchExpressions"]).iter().collect();
    let missing = theirs.into_iter().filter(|expression| !ours.contains(expression));
    // If that is the only difference, their order stands too.
    wanted["matchExpressions"] = if rest == ours {
        live["matchExpressions"].clone()
    } else {
        ours.iter().copied().chain(missing).cloned().collect()
    };
}

pub(super) fn is_in_sync(live: &Value, desired: &Value, owner: Option<&str>) -> bool {
    let ours = &desired["metadata"];
    let metadata = &live["metadata"];
    let is_owner = |reference: &Value| reference["kind"] == "ClusterRole" && reference["name"].as_str() == owner;
    items(&live["webhooks"]) == items(&desired["webhooks"])
        && entries(&ours["labels"]).all(|(key, value)| metadata["labels"][key] == *value)
        && ANNOTATIONS.iter().all(|key| metadata["annotations"][key] == ours["annotations"][key])
        && (owner.is_none() || items(&metadata["ownerReferences"]).iter().any(is_owner))
}

/// `live` with nothing but our entries, for when an apply is not enough.
pub(super) fn replacement(mut live: Value, mut desired: Value) -> Value {
    live["webhooks"] = desired["webhooks"].take();
    let annotations = ANNOTATIONS.map(|key| (key, desired["metadata"]["annotations"][key].take()));
    json_patch::merge(&mut live["metadata"]["annotations"], &Value::from_iter(annotations));
    live
}
