//! The keys of a config. Their comments are the descriptions in its schema.

use std::cmp::Reverse;

use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    crds::policy::{FailurePolicy, Mode},
    engine::{Entry, Exemption, Match},
    framework::{Handle, Registry, RegistryError},
    json::Path,
    workloads::{WorkloadEntry, Workloads},
};

/// The config of poolgate: which plugins run, in what order, where, and how hard.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a mapping with apiVersion, kind and plugins")]
pub(super) struct File {
    pub api_version: Option<String>,
    pub kind: Option<String>,
    #[serde(default)]
    pub failure_policy: FailurePolicy,
    /// Changes the scope of a built-in family of workloads, or describes a kind of your own.
    #[serde(default)]
    pub workloads: Vec<WorkloadEntry>,
    /// The chain, in the order in which it runs.
    // Required, and not null: a file that was cut short must not turn into "admit everything".
    pub plugins: Vec<PluginEntry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping with a name")]
pub(super) struct PluginEntry {
    name: String,
    mode: Option<Mode>,
    /// The plugin's own arguments.
    #[serde(default)]
    args: Value,
    /// Where it applies. Everywhere, if absent.
    #[serde(default)]
    r#match: Match,
    /// What it lets pass.
    #[serde(default)]
    exemptions: Vec<Exemption>,
}

impl PluginEntry {
    /// `position` is its place in the chain.
    pub fn build(
        mut self,
        position: usize,
        registry: &Registry,
        handle: &Handle,
        workloads: &Workloads,
    ) -> Result<Entry, (Path, String)> {
        let plugin = registry.build(&self.name, handle, &self.args.into()).map_err(|error| match error {
            RegistryError::Args(error) => (Path::from("args").join(error.path), error.message),
            other => ("name".into(), other.to_string()),
        })?;
        let entry = Entry::new(plugin);
        let known = entry.checks();
        for (index, exemption) in self.exemptions.iter_mut().enumerate() {
            let at = Path::from("exemptions").index(index);
            exemption.path = Path::from("plugins").index(position).join(at.clone()).to_string();
            if exemption.is_unconditional() {
                return Err((at, "is empty of conditions, and would exempt everything".into()));
            }
            for (index, check) in exemption.checks.iter().flatten().enumerate() {
                if !known.contains(&check.as_str()) {
                    return Err((
                        at.key("checks").index(index),
                        format!("unknown check {check:?}; there are: {}", known.join(", ")),
                    ));
                }
            }
        }
        self.exemptions.sort_by_key(|exemption| Reverse(exemption.expiry().unwrap_or(Timestamp::MAX)));
        let scope = self.r#match.resolve(workloads).map_err(|(path, fault)| (Path::from("match").join(path), fault))?;
        let is_built_in = registry.is_built_in(&self.name);
        Ok(Entry { is_built_in, mode: self.mode.unwrap_or_default(), scope, exemptions: self.exemptions, ..entry })
    }
}
