//! A kind that an entry describes, in the config or in the catalogue.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::{
    entry::{PodSetEntry, WorkloadEntry},
    expressions::{Deferred, Expressions},
    kind::{Controller, WorkloadKind, no_template},
    operators,
    planned::PlannedPod,
};
use crate::{
    framework::Violation,
    json::Path,
    objects::{Count, Kind, Layout, PodSet, Pool, Role, SetLayout, is_dns_label, is_dns_name, is_label_key},
};

/// The path of a field in the entry, and what is wrong with it.
pub(super) type Fault = (Path, String);

/// Makes the pods of each set from its template.
struct Described {
    pod_label: Option<&'static str>,
    unjudged: Vec<Path>,
}

impl Controller for Described {
    fn pods(&self, pool: &Pool, namespace: &str) -> Vec<PlannedPod> {
        let mut pods: Vec<_> = pool.pod_sets().iter().filter_map(|set| operators::pod(pool, namespace, set)).collect();
        if let Some(key) = self.pod_label {
            for planned in &mut pods {
                planned.pod.fill(Path::from("metadata.labels").key(key), pool.own_name());
            }
        }
        pods
    }

    /// A set may shrink, move in its list, or go.
    fn same_pods(&self, pool: &Pool, other: &Pool) -> bool {
        let mut before = self.pods(other, "");
        let mut take_place = |new: &PlannedPod| {
            let is_same = |old: &PlannedPod| new.origin.count <= old.origin.count && new.pod.view() == old.pod.view();
            before.iter().position(is_same).map(|place| before.remove(place)).is_some()
        };
        self.pods(pool, "").iter().all(&mut take_place)
            && self.unjudged.iter().all(|path| pool.at(path) == other.at(path))
    }

    fn faults(&self, pool: &Pool) -> Vec<Violation> {
        let faults = pool.evaluation().into_iter().flat_map(|evaluation| &evaluation.faults);
        faults.map(|(path, fault)| Violation::new("type", path.clone(), fault)).collect()
    }

    fn warnings(&self, pool: &Pool) -> Vec<String> {
        let sets = pool.pod_sets();
        let has_containers = |planned: PlannedPod| !planned.pod.spec_view().get("containers").is_empty();
        let lacks_template = |set: &&PodSet| set.pods > 0 && operators::pod(pool, "", set).is_none();
        let is_hollow = |set: &&PodSet| PlannedPod::of_set(pool, "", set).is_some_and(|own| !has_containers(own));
        let hollow = sets.iter().filter(is_hollow).map(|set| format!("{} has no spec.containers", set.template));
        let doubts = pool.evaluation().and_then(|evaluation| evaluation.warning.clone());
        let missing = sets.iter().filter(lacks_template).map(|set| &set.template);
        let missing = missing.chain(sets.is_empty().then_some(&pool.layout().template)).filter(|_| !pool.is_inactive());
        let given = self.unjudged.iter().filter(|path| !pool.at(path).is_empty());
        let unjudged = given
            .map(|path| format!("what {path} does to the pods is neither judged nor priced until they are created"));
        missing.map(no_template).chain(hollow).chain(unjudged).chain(doubts).collect()
    }
}

pub(super) fn kind(entry: &WorkloadEntry, is_from_catalogue: bool) -> Result<WorkloadKind, Fault> {
    let kind = identity(entry)?;
    let floor = entry.min_replicas.as_ref().map(|dotted| path("minReplicas", dotted)).transpose()?;
    require("minReplicas", floor.is_none() || entry.replicas.is_some(), "needs `replicas`")?;
    let count = match &entry.replicas {
        Some(replicas) => Count { floor, ..Count::at(path("replicas", replicas)?) },
        None => Count::fixed(1),
    };
    let inactive = entry
        .inactive
        .as_ref()
        .map(|source| expression("inactive", Deferred::new(source, &["object"]), is_from_catalogue))
        .transpose()?;
    let (sets, counts) = pod_sets(entry, is_from_catalogue)?.into_iter().unzip::<_, _, Vec<_>, Vec<_>>();
    let template = match sets.first() {
        Some(SetLayout { each, template }) => each.as_ref().unwrap_or(template).clone(),
        None => path("template", required("template", entry.template.as_deref())?)?,
    };
    let role = role(entry, kind)?;
    let has_rules = inactive.is_some() || !sets.is_empty();
    let layout = Layout {
        sets,
        rules: if has_rules { Some(Box::new(Expressions { inactive, counts })) } else { None },
        role,
        counts_as_kubernetes: is_from_catalogue,
        // A quota follows one step from a workload to its owner.
        is_ownable: !role.has_children(),
        is_pool: count.path.is_some() && !matches!(role, Role::Schedule { .. }),
        ..Layout::new(intern(&entry.name), kind, template, count)
    };
    let unjudged = entry.unjudged.iter().flatten().map(|dotted| path("unjudged", dotted)).collect::<Result<_, _>>()?;
    let described = WorkloadKind::new(layout, Described { pod_label: label("podLabel", &entry.pod_label)?, unjudged });
    Ok(WorkloadKind { has_scale: described.has_scale && entry.has_scale != Some(false), ..described })
}

fn identity(entry: &WorkloadEntry) -> Result<Kind, Fault> {
    let api_version = required("apiVersion", entry.api_version.as_deref())?;
    let is_valid = match api_version.split_once('/') {
        Some((group, version)) => is_dns_name(group) && is_dns_label(version),
        None => api_version == "v1",
    };
    require("apiVersion", is_valid, "must be a group and a version, such as argoproj.io/v1alpha1")?;
    let name = required("kind", entry.kind.as_deref())?;
    require("kind", is_dns_label(&name.to_ascii_lowercase()), "must be the name of a kind, such as Rollout")?;
    let plural = required("resource", entry.resource.as_deref())?;
    require("resource", is_dns_label(plural), "must be the kind's plural in lower case, such as rollouts")?;
    require("resource", (api_version, plural) != ("v1", "pods"), "a pod is no workload")?;
    Ok(Kind::new(intern(api_version), intern(name), intern(plural)))
}

/// Each with its count.
fn pod_sets(entry: &WorkloadEntry, is_from_catalogue: bool) -> Result<Vec<(SetLayout, Option<Deferred>)>, Fault> {
    let Some(sets) = &entry.pod_sets else { return Ok(Vec::new()) };
    require("podSets", !sets.is_empty(), "must not be empty")?;
    require("template", entry.template.is_none(), "cannot go with podSets; make it one of them")?;
    let set = |PodSetEntry { each, template, count }: &PodSetEntry| {
        let inputs: &[_] = if each.is_some() { &["object", "item"] } else { &["object"] };
        require(
            "each",
            !each.as_ref().is_some_and(|each| each.starts_with("object.")),
            "is a path and not CEL; leave out `object.`",
        )?;
        let each = each.as_ref().map(|each| path("each", each)).transpose()?;
        let count = count
            .as_ref()
            .map(|source| expression("count", Deferred::new(source, inputs), is_from_catalogue))
            .transpose()?;
        Ok((SetLayout { each, template: path("template", template)? }, count))
    };
    let at = |index, (field, fault): Fault| (Path::from("podSets").index(index).join(field), fault);
    sets.iter().enumerate().map(|(index, own)| set(own).map_err(|fault| at(index, fault))).collect()
}

fn role(entry: &WorkloadEntry, kind: Kind) -> Result<Role, Fault> {
    if let Some(child) = &entry.schedules {
        require("schedules", entry.owns.is_none(), "cannot go with owns")?;
        return Ok(Role::Schedule { child: &kinds("schedules", [child.as_str()])?[0] });
    }
    let is_rollout = kind.group() == "argoproj.io" && kind.name == "Rollout";
    let sets = entry.owns_replica_sets.unwrap_or(is_rollout && entry.owns.is_none()).then_some("ReplicaSet.apps");
    let children = kinds("owns", entry.owns.iter().flatten().map(String::as_str).chain(sets))?;
    let label = label("ownerLabel", &entry.owner_label)?;
    Ok(if children.is_empty() { Role::Pods } else { Role::Owner { children, label } })
}

/// From such as `Job.batch`. Owners are told by their group and their kind alone.
fn kinds<'a>(field: &'static str, names: impl IntoIterator<Item = &'a str>) -> Result<&'static [Kind], Fault> {
    static KNOWN: Mutex<BTreeSet<&'static [Kind]>> = Mutex::new(BTreeSet::new());
    let kind = |name: &str| {
        let (name, group) = name.split_once('.').unwrap_or((name, ""));
        let is_valid = name.starts_with(|first: char| first.is_ascii_uppercase()) && is_dns_name(group);
        require(field, is_valid, "must be a kind with its group, such as Job.batch")?;
        Ok(Kind::new(intern(&format!("{group}/v1")), intern(name), ""))
    };
    let kinds = names.into_iter().map(kind).collect::<Result<Vec<_>, _>>()?;
    let mut known = KNOWN.lock();
    let leaked = known.get(kinds.as_slice()).copied().unwrap_or_else(|| kinds.leak());
    known.insert(leaked);
    Ok(leaked)
}

pub(super) fn label(field: &'static str, key: &Option<String>) -> Result<Option<&'static str>, Fault> {
    require(field, key.as_deref().is_none_or(is_label_key), "must be the key of a label")?;
    Ok(key.as_deref().map(intern))
}

/// The tests check those of the catalogue.
fn expression(field: &'static str, expression: Deferred, is_from_catalogue: bool) -> Result<Deferred, Fault> {
    if !is_from_catalogue {
        expression.compile().map_err(|fault| (field.into(), fault))?;
    }
    Ok(expression)
}

pub(super) fn require(field: &'static str, holds: bool, rule: &str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err((field.into(), rule.into())) }
}

fn required<'a>(field: &'static str, value: Option<&'a str>) -> Result<&'a str, Fault> {
    let rule = "is required, unless the name is that of a built-in family and only the scope is given";
    value.ok_or_else(|| (field.into(), rule.into()))
}

fn path(field: &'static str, dotted: &str) -> Result<Path, Fault> {
    let is_key =
        |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    require(field, dotted.split('.').all(is_key), "must be field names joined by dots, such as spec.template")?;
    Ok(intern(dotted).into())
}

/// A [`Kind`] holds `&'static str`. Each text is leaked once, however often the config is loaded.
pub(super) fn intern(text: &str) -> &'static str {
    static KNOWN: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut known = KNOWN.lock();
    if let Some(known) = known.get(text) {
        return known;
    }
    let leaked = text.to_owned().leak();
    known.insert(leaked);
    leaked
}
