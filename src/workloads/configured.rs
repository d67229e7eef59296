//! An entry of the config's `workloads`: a new scope for a built-in family, or a kind that paths describe.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    family::{Family, Scope},
    kind::{Controller, WorkloadKind},
    planned::PlannedPod,
    rollback::REPLICA_SET,
};
use crate::{
    json::Path,
    objects::{Count, Kind, Layout, Pool, Role, group_of, is_dns_label, is_dns_name, is_label_key},
};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a mapping with a name")]
pub(crate) struct WorkloadEntry {
    pub(super) name: String,
    scope: Option<Scope>,
    api_version: Option<String>,
    kind: Option<String>,
    resource: Option<String>,
    template: Option<String>,
    replicas: Option<String>,
    pod_label: Option<String>,
    /// Whether it makes its pods through ReplicaSets. By default only Argo's Rollout does.
    owns_replica_sets: Option<bool>,
}

type Fault = (Path, String);

/// Makes its pods from the template, and adds only the label that tells them apart.
struct Plain {
    pod_label: Option<&'static str>,
}

impl Controller for Plain {
    fn pods(&self, pool: &Pool, namespace: &str) -> Vec<PlannedPod> {
        let Some(mut planned) = PlannedPod::of(pool, namespace) else { return Vec::new() };
        if let Some(key) = self.pod_label {
            planned.pod.fill(Path::from("metadata.labels").key(key), pool.own_name());
        }
        vec![planned]
    }
}

impl WorkloadEntry {
    pub(super) fn apply(&self, families: &mut Vec<Family>) -> Result<(), Fault> {
        require("name", is_dns_label(&self.name), "must be a DNS label, such as rollouts")?;
        let known = families.iter_mut().find(|family| family.name == self.name);
        let description =
            [&self.api_version, &self.kind, &self.resource, &self.template, &self.replicas, &self.pod_label];
        let is_described = description.iter().any(|field| field.is_some()) || self.owns_replica_sets.is_some();
        match known {
            Some(known) if !is_described => {
                known.scope = self.scope.unwrap_or(known.scope);
            }
            Some(known) => {
                let is_replaceable = known.workloads.iter().all(|workload| workload.kind() != Kind::POOL);
                require("name", is_replaceable, "this one takes only a scope")?;
                *known = self.family()?;
            }
            None => families.push(self.family()?),
        }
        Ok(())
    }

    /// Another family that is switched on and has this entry's kind.
    pub(super) fn rival(&self, families: &[Family]) -> Option<&'static str> {
        let group = group_of(self.api_version.as_ref()?);
        let kind = self.kind.as_ref()?;
        if self.scope == Some(Scope::None) {
            return None;
        }
        let mut others = families.iter().filter(|family| family.name != self.name && family.scope != Scope::None);
        others.find(|family| family.has_kind(group, kind)).map(|family| family.name)
    }

    fn family(&self) -> Result<Family, Fault> {
        let api_version = required("apiVersion", self.api_version.as_deref())?;
        let is_valid = match api_version.split_once('/') {
            Some((group, version)) => is_dns_name(group) && is_dns_label(version),
            None => api_version == "v1",
        };
        require("apiVersion", is_valid, "must be a group and a version, such as argoproj.io/v1alpha1")?;
        let name = required("kind", self.kind.as_deref())?;
        require("kind", is_dns_label(&name.to_ascii_lowercase()), "must be the name of a kind, such as Rollout")?;
        let plural = required("resource", self.resource.as_deref())?;
        require("resource", is_dns_label(plural), "must be the kind's plural in lower case, such as rollouts")?;
        require("resource", (api_version, plural) != ("v1", "pods"), "a pod is no workload")?;

        let template = path("template", required("template", self.template.as_deref())?)?;
        let count = match &self.replicas {
            Some(replicas) => Count::at(path("replicas", replicas)?),
            None => Count::fixed(1),
        };
        require("podLabel", self.pod_label.as_deref().is_none_or(is_label_key), "must be the key of a label")?;

        let kind = Kind::new(intern(api_version), intern(name), intern(plural));
        let pod_label = self.pod_label.as_deref().map(intern);
        let name = intern(&self.name);
        let layout = Layout { role: self.role(kind), ..Layout::new(name, kind, template, count) };
        Ok(Family {
            name,
            scope: self.scope.unwrap_or(Scope::Enforced),
            pod_label,
            workloads: vec![WorkloadKind::new(layout, Plain { pod_label })],
        })
    }

    fn role(&self, kind: Kind) -> Role {
        let is_rollout = kind.group() == "argoproj.io" && kind.name == "Rollout";
        if self.owns_replica_sets.unwrap_or(is_rollout) { Role::Owner { child: REPLICA_SET } } else { Role::Pods }
    }
}

fn require(field: &'static str, holds: bool, rule: &str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err((field.into(), rule.into())) }
}

fn required<'a>(field: &'static str, value: Option<&'a str>) -> Result<&'a str, Fault> {
    let rule =
        "is required, unless the name is scitix, agent-sandbox, kubernetes or kruise and only the scope is given";
    value.ok_or_else(|| (field.into(), rule.into()))
}

fn path(field: &'static str, dotted: &str) -> Result<Path, Fault> {
    let is_key =
        |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    require(field, dotted.split('.').all(is_key), "must be field names joined by dots, such as spec.template")?;
    Ok(intern(dotted).into())
}

/// A [`Kind`] holds `&'static str`. Each text is leaked once, however often the config is loaded.
fn intern(text: &str) -> &'static str {
    static KNOWN: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut known = KNOWN.lock();
    if let Some(known) = known.get(text) {
        return known;
    }
    let leaked = text.to_owned().leak();
    known.insert(leaked);
    leaked
}
