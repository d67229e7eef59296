//! How large a pod or a pool may be, far above real use.
//!
//! This is checked before any pod is built or any hook is called, and it stops at the first fault.
//! Within these limits the work of a review is linear, and what it allocates is bounded.

use std::collections::HashSet;

use super::pod::ContainerKind;
use crate::json::{Json, JsonBuf, Path, Segment};

pub(crate) const MAX_CONTAINERS: usize = 1000;
pub(crate) const MAX_VOLUMES: usize = 1000;
const MAX_MOUNTS: usize = 1000;
/// Each is tried on each node.
const MAX_AFFINITY: usize = 1000;
/// Pricing and packing take time for each resource, on each node.
const MAX_RESOURCES: usize = 64;
/// Each entry can bring a violation or an edit, of some hundred bytes.
const MAX_ENTRIES: usize = 20_000;
/// Names are copied into pods, paths and messages. Kubernetes allows none of more than 317 bytes.
const MAX_NAME: usize = 1024;
/// An object with more fields than this is a map, and they count as entries.
const STRUCT_FIELDS: usize = 16;
/// Lists of strings that no plugin has anything to say about one by one.
const PLAIN_LISTS: [&str; 3] = ["args", "command", "values"];

/// Above this a review may take milliseconds. A container or an affinity term weighs as 50 values.
const COSTLY: usize = 5000;

/// The field that is past a limit, and what the limit is.
pub(crate) type Excess = (Path, String);

/// Checks a pod, or all of a pool but its templates.
pub(crate) fn check(object: Json<'_>) -> Result<(), Excess> {
    check_pod(object)?;
    if object.is_surely_within(MAX_ENTRIES, MAX_NAME) {
        return Ok(());
    }
    let mut entries = 0;
    for part in ["metadata", "spec"] {
        count_entries(object.get(part), false, &mut entries).map_err(|excess| within(part.into(), excess))?;
    }
    Ok(())
}

/// Whether judging it is too much work for a thread that serves other requests.
/// `pods` are the object itself, or its templates.
pub(crate) fn is_costly<'a>(object: &JsonBuf, pods: impl IntoIterator<Item = Json<'a>>) -> bool {
    object.parsed_values() + pods.into_iter().map(weight_of_parts).sum::<usize>() > COSTLY
}

/// Whether a pod of few bytes is costly all the same.
pub(crate) fn has_many_parts(pod: Json<'_>) -> bool {
    weight_of_parts(pod) > COSTLY
}

fn weight_of_parts(pod: Json<'_>) -> usize {
    let spec = pod.get("spec");
    50 * (container_count(spec) + affinity_count(spec))
}

pub(crate) fn check_template(object: Json<'_>, template: &Path) -> Result<(), Excess> {
    check_pod(object.at(template)).map_err(|excess| within(template.clone(), excess))
}

fn container_count(spec: Json<'_>) -> usize {
    ContainerKind::ALL.iter().map(|kind| spec.get(kind.field()).len()).sum()
}

fn affinity_count(spec: Json<'_>) -> usize {
    let required = spec.get("affinity").get("nodeAffinity").get("requiredDuringSchedulingIgnoredDuringExecution");
    let terms = required.get("nodeSelectorTerms").items();
    terms.map(|term| 1 + term.get("matchExpressions").len() + term.get("matchFields").len()).sum()
}

fn check_pod(pod: Json<'_>) -> Result<(), Excess> {
    let metadata = pod.get("metadata");
    for field in ["name", "generateName", "namespace", "uid", "resourceVersion"] {
        check_name(metadata.get(field), || Path::from("metadata").key(field))?;
    }
    for (key, value) in metadata.get("labels").entries() {
        check_name(value, || Path::from("metadata.labels").key(key.to_owned()))?;
    }

    let spec = pod.get("spec");
    check_count(container_count(spec), MAX_CONTAINERS, "containers", || "spec".into())?;
    check_count(spec.get("volumes").len(), MAX_VOLUMES, "volumes", || "spec.volumes".into())?;
    check_count(affinity_count(spec), MAX_AFFINITY, "terms and expressions", || "spec.affinity.nodeAffinity".into())?;
    check_name(spec.get("runtimeClassName"), || "spec.runtimeClassName".into())?;
    for list in ContainerKind::ALL.map(ContainerKind::field) {
        for (index, container) in spec.get(list).items().enumerate() {
            let at = |field| Path::from("spec").key(list).index(index).key(field);
            check_name(container.get("name"), || at("name"))?;
            check_name(container.get("image"), || at("image"))?;
            check_count(container.get("volumeMounts").len(), MAX_MOUNTS, "mounts", || at("volumeMounts"))?;
        }
    }
    check_resources(spec)
}

fn check_resources(spec: Json<'_>) -> Result<(), Excess> {
    let owners = spec.get("containers").items().chain(spec.get("initContainers").items()).chain([spec]);
    let lists = owners.flat_map(|owner| ["requests", "limits"].map(|list| owner.get("resources").get(list)));
    let lists = lists.chain([spec.get("overhead")]);
    if lists.clone().map(Json::len).sum::<usize>() <= MAX_RESOURCES {
        return Ok(());
    }
    let mut names = HashSet::new();
    for (name, _) in lists.flat_map(Json::entries) {
        names.insert(name);
        if names.len() > MAX_RESOURCES {
            return Err(("spec".into(), format!("must not name more than {MAX_RESOURCES} different resources")));
        }
    }
    Ok(())
}

fn check_count(count: usize, most: usize, what: &str, path: impl FnOnce() -> Path) -> Result<(), Excess> {
    if count > most { Err((path(), format!("must have at most {most} {what}, not {count}"))) } else { Ok(()) }
}

pub(crate) fn check_name(name: Json<'_>, path: impl FnOnce() -> Path) -> Result<(), Excess> {
    check_count(name.text().len(), MAX_NAME, "bytes", path)
}

fn count_entries(value: Json<'_>, is_plain_list: bool, entries: &mut usize) -> Result<(), Excess> {
    if is_plain_list && value.is_list() && value.items().all(|item| item.as_str().is_some()) {
        return Ok(());
    }
    if value.is_list() || value.len() > STRUCT_FIELDS {
        *entries += value.len();
    }
    if *entries > MAX_ENTRIES {
        return Err((Path::default(), format!("takes the object past {MAX_ENTRIES} entries in its lists and maps")));
    }
    for (index, item) in value.items().enumerate() {
        count_entries(item, false, entries).map_err(|excess| within(Path(vec![Segment::Index(index)]), excess))?;
    }
    for (key, field) in value.entries() {
        if key.len() > MAX_NAME {
            return Err((Path::default(), format!("must have no key of more than {MAX_NAME} bytes")));
        }
        if !field.is_empty() {
            count_entries(field, PLAIN_LISTS.contains(&key), entries)
                .map_err(|excess| within(Path::default().key(key.to_owned()), excess))?;
        }
    }
    Ok(())
}

fn within(parent: Path, (path, limit): Excess) -> Excess {
    (parent.join(path), limit)
}
