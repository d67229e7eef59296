//! The CEL by which the API server tells a routine update: a scale-down, or one that changes only finalizers.
//!
//! No built-in plugin has anything to say of those, and they must pass while no replica answers.
//!
//! Invariant: the expressions fail on no object, since the API server would then refuse its request.
//!
//! The time that it takes to compile one grows with the square of its length, so no clause is written twice.

use std::collections::BTreeMap;

use crate::{
    json::Segment,
    objects::{Count, USER_ANNOTATION},
    workloads::WorkloadKind,
};

/// kubectl and the controllers of ReplicaSets write these as they scale.
const SCALING_ANNOTATIONS: [&str; 4] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/desired-replicas",
    "deployment.kubernetes.io/max-replicas",
    "rollout.argoproj.io/desired-replicas",
];
/// A map with more keys is not walked, which keeps the expression within the API server's budget.
const MAX_KEYS: usize = 256;
const IS_UPDATE: &str = "request.operation == 'UPDATE'";

pub(super) fn of_pods() -> String {
    let same = ["spec", "metadata.?labels", "metadata.?annotations", "metadata.?ownerReferences"].map(is_same);
    format!("{IS_UPDATE} && {}", same.join(" && "))
}

/// Binding a volume must not wait for us, and that changes both its spec and its annotations.
pub(super) fn of_claims(annotations: &[&str]) -> String {
    let fields = ["spec.?resources", "spec.?storageClassName", "metadata.?labels", "metadata.?ownerReferences"];
    let annotations = annotations.iter().map(|key| format!("metadata.?annotations[?{key:?}]"));
    let same: Vec<_> = fields.map(String::from).into_iter().chain(annotations).map(|field| is_same(&field)).collect();
    format!("{IS_UPDATE} && {}", same.join(" && "))
}

/// The labels of a pod change when a claim adopts its Sandbox.
pub(super) fn of_users() -> String {
    let user = format!("metadata.?annotations[?{USER_ANNOTATION:?}]");
    let same = [&user, "metadata.?labels", "metadata.?ownerReferences"].map(is_same);
    format!("{IS_UPDATE} && {}", same.join(" && "))
}

pub(super) fn of_workloads(workloads: &[&WorkloadKind]) -> String {
    let mut by_field = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for workload in workloads {
        let kind = workload.kind();
        let Some((field, lowered)) = only_lowers(&workload.layout.count) else { continue };
        let resource = format!("{}/{}/{}", kind.group(), kind.version(), kind.plural);
        by_field.entry(field).or_default().entry(lowered).or_default().push(resource);
    }
    let mut bodies = Vec::new();
    for (field, kinds) in by_field {
        let mut changes = vec![format!("object[?{field:?}] == oldObject[?{field:?}]")];
        for (lowered, kinds) in kinds {
            changes.push(format!(
                "([request.resource.group, request.resource.version, request.resource.resource].join('/') in {kinds:?} && {lowered})"
            ));
        }
        bodies.push(format!("({} && ({}))", is_same_but("", &["metadata", "status", field]), changes.join(" || ")));
    }
    if bodies.is_empty() {
        bodies.push(is_same_but("", &["metadata", "status"]));
    }
    let metadata = [
        is_same("metadata.?labels"),
        is_same("metadata.?ownerReferences"),
        is_same_but(".metadata.?annotations.orValue({})", &SCALING_ANNOTATIONS),
    ];
    let scale = is_no_higher(".?spec.?replicas", 0);
    let object = format!("{} && ({})", metadata.join(" && "), bodies.join(" || "));
    format!("{IS_UPDATE} && (request.kind.kind == 'Scale' ? {scale} : {object})")
}

/// The object's field that leads to the count, and that each map below it is the same, but for the key that leads on.
fn only_lowers(count: &Count) -> Option<(&str, String)> {
    let [Segment::Key(field), below @ ..] = count.path.as_ref()?.0.as_slice() else { return None };
    let mut clauses = Vec::new();
    let mut place = format!("[?{field:?}]");
    for segment in below {
        let Segment::Key(key) = segment else { return None };
        let map = format!("{place}.orValue({{}})");
        clauses.push(format!("type(object{map}) == map && type(oldObject{map}) == map"));
        clauses.push(is_same_but(&map, &[key]));
        place += &format!("[?{key:?}]");
    }
    clauses.push(is_no_higher(&place, count.default));
    Some((field, clauses.join(" && ")))
}

fn is_same(field: &str) -> String {
    format!("object.{field} == oldObject.{field}")
}

/// `map` leads from an object to one of its maps.
fn is_same_but(map: &str, keys: &[&str]) -> String {
    let is_kept = format!("k in {keys:?} || object{map}[?k] == oldObject{map}[?k]");
    let walked = format!("[object{map}, oldObject{map}].all(m, size(m) <= {MAX_KEYS} && m.all(k, {is_kept}))");
    if map.is_empty() { walked } else { format!("(object{map} == oldObject{map} || {walked})") }
}

fn is_no_higher(count: &str, default: u32) -> String {
    let [new, old] = ["object", "oldObject"].map(|object| format!("{object}{count}.orValue({default})"));
    format!("type({new}) == int && type({old}) == int && 0 <= {new} && {new} <= {old}")
}
