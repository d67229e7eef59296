//! What `kubectl apply` makes of an object that exists: a field that no manifest has set stays as it is.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use crate::json::{entries, items, text};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// In a built-in kind, the lists that other tools add to. Every other list is replaced.
const BY_NAME: [&str; 4] = ["containers", "initContainers", "env", "volumes"];

#[derive(Clone, Copy)]
pub(super) enum Lists {
    Replaced,
    MergedByName,
}

/// `last` is the manifest that was applied before `new`, or null.
pub(super) fn merge(live: &Value, last: &Value, new: &Value, lists: Lists) -> Value {
    let (Value::Object(live), Value::Object(new)) = (live, new) else { return new.clone() };
    let kept = live.iter().filter(|(key, _)| last.get(key).is_none() && !new.contains_key(*key));
    let mut merged: Map<_, _> = kept.map(|(key, value)| (key.clone(), value.clone())).collect();
    for (key, value) in new.iter().filter(|(_, value)| !value.is_null()) {
        let live = live.get(key).unwrap_or(&Value::Null);
        let value = match (lists, value) {
            (Lists::MergedByName, Value::Array(new)) if BY_NAME.contains(&key.as_str()) => {
                merge_by_name(items(live), items(&last[key]), new)
            }
            _ => merge(live, &last[key], value, lists),
        };
        merged.insert(key.clone(), value);
    }
    merged.into()
}

/// The manifest's own items keep their places, so that a path in a message leads to their lines.
fn merge_by_name(live: &[Value], last: &[Value], new: &[Value]) -> Value {
    fn name(item: &Value) -> &str {
        text(&item["name"])
    }
    let [live_by_name, last_by_name] =
        [live, last].map(|list| list.iter().map(|item| (name(item), item)).collect::<HashMap<_, _>>());
    let mut merged = Vec::new();
    for item in new {
        let [live, last] = [&live_by_name, &last_by_name].map(|known| *known.get(name(item)).unwrap_or(&&Value::Null));
        merged.push(merge(live, last, item, Lists::MergedByName));
    }
    let written: HashSet<_> = new.iter().chain(last).map(name).collect();
    merged.extend(live.iter().filter(|item| !written.contains(name(item))).cloned());
    merged.into()
}

/// For an object from `--objects`. One with no uid was written by hand, and stands for its own manifest, less what
/// others set: a platform its labels and annotations, and an autoscaler its count.
pub(super) fn last_applied(live: &Value) -> Value {
    let metadata = &live["metadata"];
    if let Ok(recorded) = serde_json::from_str(text(&metadata["annotations"][LAST_APPLIED])) {
        return recorded;
    }
    if !text(&metadata["uid"]).is_empty() {
        return Value::Null;
    }
    let mut manifest = without_status(live);
    manifest["metadata"] = Value::Null;
    if let Some(Value::Object(spec)) = manifest.get_mut("spec") {
        spec.remove("replicas");
    }
    manifest
}

pub(super) fn without_status(object: &Value) -> Value {
    entries(object).filter(|(key, _)| *key != "status").map(|(key, value)| (key.clone(), value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_goes_only_if_the_last_manifest_had_it() {
        let live = json!({"spec": {"replicas": 7, "paused": true, "note": "a", "gone": 1}});
        let last = json!({"spec": {"paused": true, "note": "a"}});
        let new = json!({"spec": {"note": "b", "gone": null}});
        assert_eq!(merge(&live, &last, &new, Lists::Replaced), json!({"spec": {"replicas": 7, "note": "b"}}));
    }

    #[test]
    fn a_built_in_kind_keeps_a_container_that_another_tool_has_added() {
        let live = json!({"containers": [{"name": "mesh"}, {"name": "old"}, {"name": "a", "image": "1", "tty": true}]});
        let last = json!({"containers": [{"name": "old"}, {"name": "a", "image": "1"}]});
        let new = json!({"containers": [{"name": "a", "image": "2"}]});
        let merged = json!({"containers": [{"name": "a", "image": "2", "tty": true}, {"name": "mesh"}]});
        assert_eq!(merge(&live, &last, &new, Lists::MergedByName), merged);
        assert_eq!(merge(&live, &last, &new, Lists::Replaced), new);
    }
}
