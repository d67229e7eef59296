//! What controllers add to a template, and where each addition was written.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::{
    json::{Json, JsonBuf, Object, Path},
    objects::{Sources, limits},
};

/// Sets each entry of `given`, which was written at `written_at`, in the map at `map`.
pub(super) fn overlay(object: &mut Object, sources: &mut Sources, map: &Path, given: Json<'_>, written_at: &Path) {
    if given.entries().len() == 0 {
        return;
    }
    let entries = object.at(map).entries().chain(given.entries());
    let merged = JsonBuf::object(entries.map(|(key, value)| (key, value.to_buf())));
    object.set_json(map.clone(), merged);
    for (key, _) in given.entries() {
        sources.add(map.clone().key(key.to_owned()), written_at.clone().key(key.to_owned()));
    }
}

/// Adds a volume for each claim template, in the place of any that has its name. Returns the path of each
/// volume, and the index of its claim.
pub(super) fn add_claim_volumes(
    object: &mut Object,
    volumes: &Path,
    claims: Json<'_>,
    owner: &str,
) -> Vec<(Path, usize)> {
    if claims.is_empty() {
        return Vec::new();
    }
    let given = object.at(volumes).to_buf();
    let positions = positions_by_name(given.view());
    let mut added = Vec::new();
    // One more than the limit is enough for the pod to be refused.
    for (index, claim) in claims.items().enumerate().take(limits::MAX_VOLUMES + 1) {
        let name = claim.get("metadata").get("name").text();
        let volume = json!({"name": name, "persistentVolumeClaim": {"claimName": format!("{name}-{owner}")}});
        let path = match positions.get(name) {
            Some(&position) => {
                object.set(volumes.clone().index(position), volume);
                volumes.clone().index(position)
            }
            None => append(object, volumes, &volume),
        };
        added.push((path, index));
    }
    added
}

/// Adds an item to a list, and returns its path.
pub(super) fn append(object: &mut Object, list: &Path, item: &Value) -> Path {
    let path = list.clone().index(object.at(list).len());
    object.insert_json(list.clone(), usize::MAX, item.into());
    path
}

/// Of two items with one name, the first counts.
pub(super) fn positions_by_name(list: Json<'_>) -> HashMap<&str, usize> {
    list.items().enumerate().rev().map(|(index, item)| (item.get("name").text(), index)).collect()
}
