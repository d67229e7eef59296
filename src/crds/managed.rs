//! ManagedResource: a template that is rendered from live objects, and applied.

use std::{collections::HashSet, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::objects::{Stored, duration, is_path_segment, selector::Selector};

/// Each may be a watch, and is copied into every render.
const MAX_ENTRIES: usize = 32;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, CustomResource)]
#[kube(group = "poolgate.dev", version = "v1alpha1", kind = "ManagedResource", namespaced, status = "ManagedStatus")]
#[kube(doc = "A Jsonnet template that is rendered from live objects, and applied as a ServiceAccount.")]
#[kube(printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.status"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ManagedSpec {
    /// Jsonnet that returns an object, null, or a nested list of them.
    #[serde(default)]
    pub template: String,
    /// Whose rights every read and write has.
    #[serde(default)]
    pub service_account_ref: Named,
    /// What the template can read, through context().
    #[serde(default)]
    pub context: Vec<ContextEntry>,
    /// What makes the template render again.
    #[serde(default)]
    pub triggers: Vec<Trigger>,
    /// How long the first listing may take before that is an error. 2m if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_sync_timeout: Option<String>,
    /// How the rendered objects are applied.
    #[serde(default)]
    pub apply_options: ApplyOptions,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct Named {
    /// Its name.
    #[serde(default)]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct ContextEntry {
    /// The key under which the template finds the objects.
    pub name: String,
    pub resource: Selection,
}

/// A name, and one of interval, watchResource and watchContextResource.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Trigger {
    /// How the template tells this trigger from the others.
    pub name: String,
    /// A duration such as 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interval: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watch_resource: Option<Selection>,
    /// The name of an entry of the context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watch_context_resource: Option<Named>,
}

/// Objects of one kind.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Selection {
    /// The group and version of the kind, such as apps/v1.
    pub api_version: String,
    /// The name of the kind.
    pub kind: String,
    /// Only the object of this name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// If absent, the ManagedResource's own. If empty, all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<Selector>,
    /// Only the objects of these names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub match_names: Vec<String>,
    /// Not the objects of these names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore_names: Vec<String>,
    /// True if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strip_managed_fields: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ApplyOptions {
    /// managed-resource:NAME if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field_manager: Option<String>,
    /// Whether to take fields from other managers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub force: Option<bool>,
    /// Strict if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field_validation: Option<FieldValidation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum FieldValidation {
    Strict,
    Ignore,
}

/// What came of the last render.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub(crate) struct ManagedStatus {
    /// Ready, or the type of the error.
    #[serde(default)]
    pub status: String,
    /// Ready, with the message of the error.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

/// The context and the triggers, checked, with each distinct selection listed once.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Wiring {
    pub account: String,
    pub selections: Vec<Selection>,
    /// Names, with an index into `selections`.
    pub context: Vec<(String, usize)>,
    pub watches: Vec<(String, usize)>,
    pub intervals: Vec<(String, Duration)>,
    pub sync_timeout: Duration,
}

impl ManagedSpec {
    pub fn wiring(&self) -> Result<Wiring, String> {
        let parse =
            |field: &str, text: &str| duration::parse(text).map_err(|error| format!("{field}: {text:?} {error}"));
        let timeout = parse("spec.cacheSyncTimeout", self.cache_sync_timeout.as_deref().unwrap_or("0"))?;
        let mut wiring = Wiring {
            account: Some(self.service_account_ref.name.as_str())
                .filter(|name| !name.is_empty())
                .unwrap_or("default")
                .to_owned(),
            selections: Vec::new(),
            context: Vec::new(),
            watches: Vec::new(),
            intervals: Vec::new(),
            sync_timeout: if timeout.is_zero() { Duration::from_secs(120) } else { timeout },
        };
        if self.context.len().max(self.triggers.len()) > MAX_ENTRIES {
            return Err(format!("spec.context and spec.triggers may each have {MAX_ENTRIES} entries"));
        }
        unique("spec.context", self.context.iter().map(|entry| &entry.name))?;
        unique("spec.triggers", self.triggers.iter().map(|trigger| &trigger.name))?;
        for entry in &self.context {
            let index = wiring.select(&entry.resource)?;
            wiring.context.push((entry.name.clone(), index));
        }
        for Trigger { name, interval, watch_resource, watch_context_resource } in &self.triggers {
            let field = format!("trigger {name:?}");
            let interval =
                interval.as_ref().map(|text| parse(&field, text)).transpose()?.filter(|interval| !interval.is_zero());
            let index = match (interval, watch_resource, watch_context_resource) {
                (Some(interval), None, None) => {
                    wiring.intervals.push((name.clone(), interval.max(Duration::from_millis(100))));
                    continue;
                }
                (None, Some(selection), None) => wiring.select(selection)?,
                (None, None, Some(entry)) => {
                    let found = wiring.context.iter().find(|(name, _)| *name == entry.name);
                    found.ok_or_else(|| format!("{field}: spec.context has no entry named {:?}", entry.name))?.1
                }
                _ => {
                    return Err(format!(
                        "{field}: needs exactly one of interval, watchResource and watchContextResource"
                    ));
                }
            };
            wiring.watches.push((name.clone(), index));
        }
        Ok(wiring)
    }
}

fn unique<'a>(field: &str, mut names: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = HashSet::new();
    names
        .find(|name| name.is_empty() || !seen.insert(*name))
        .map_or(Ok(()), |name| Err(format!("{field}: the name {name:?} is empty, or is used twice")))
}

impl Wiring {
    fn select(&mut self, selection: &Selection) -> Result<usize, String> {
        if let Some(name) =
            [&selection.name].into_iter().chain(&selection.namespace).find(|name| !is_path_segment(name))
        {
            return Err(format!("{name:?} is not the name of a {} or of a namespace", selection.kind));
        }
        Ok(self.selections.iter().position(|known| known == selection).unwrap_or_else(|| {
            self.selections.push(selection.clone());
            self.selections.len() - 1
        }))
    }
}

impl Selection {
    /// Empty for all namespaces, and for a kind that has none.
    pub fn namespace<'a>(&'a self, own: &'a str, is_namespaced: bool) -> &'a str {
        if is_namespaced { self.namespace.as_deref().unwrap_or(own) } else { "" }
    }

    /// By name and labels.
    pub fn admits(&self, object: &Stored) -> bool {
        let lists = |names: &[String]| names.iter().any(|name| name == object.name());
        (self.name.is_empty() || self.name == object.name())
            && (self.match_names.is_empty() || lists(&self.match_names))
            && !lists(&self.ignore_names)
            && self.label_selector.as_ref().is_none_or(|selector| selector.matches(object.labels()))
    }

    /// The `labelSelector` and the `fieldSelector` of a request.
    pub fn queries(&self) -> (String, String) {
        let fields = if self.name.is_empty() { String::new() } else { format!("metadata.name={}", self.name) };
        (self.label_selector.as_ref().map(Selector::query).unwrap_or_default(), fields)
    }

    /// The object as the template sees it. The items of a list do not say what kind they are.
    pub fn present(&self, object: &Stored) -> Stored {
        type Fields = std::collections::BTreeMap<String, Box<serde_json::value::RawValue>>;
        let rewrite = || -> serde_json::Result<Stored> {
            use serde_json::value::to_raw_value;
            let mut fields: Fields = serde_json::from_str(object.text())?;
            fields.extend([
                ("apiVersion".into(), to_raw_value(&self.api_version)?),
                ("kind".into(), to_raw_value(&self.kind)?),
            ]);
            if self.strip_managed_fields != Some(false)
                && let Some(raw) = fields.get_mut("metadata")
            {
                let mut metadata: Fields = serde_json::from_str(raw.get())?;
                metadata.remove("managedFields");
                *raw = to_raw_value(&metadata)?;
            }
            serde_json::from_str(&serde_json::to_string(&fields)?)
        };
        rewrite().unwrap_or_else(|_| object.clone())
    }
}
