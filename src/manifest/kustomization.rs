//! Finds the files that mean something else once kustomize has read them.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{read::read_file, stream::documents};
use crate::json::{entries, items};

const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// A kustomization with no other keys passes its resources on as they are.
const PLAIN: [&str; 5] = ["apiVersion", "kind", "metadata", "resources", "bases"];
const PATCHES: [&str; 3] = ["patches", "patchesStrategicMerge", "patchesJson6902"];
const MAX_SIZE: u64 = 4 << 20;

/// The kustomization of a folder.
pub(crate) fn file_in(folder: &Path) -> Option<PathBuf> {
    NAMES.iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

/// Whether the files in a folder are not what would be applied. One that cannot be read may do anything.
pub(super) fn changes_objects(folder: &Path) -> bool {
    let is_plain = |kustomization: Value| entries(&kustomization).all(|(key, _)| PLAIN.contains(&key.as_str()));
    file_in(folder).is_some_and(|file| !read(&file).is_some_and(is_plain))
}

/// The patches of the kustomizations in the folders above `path`, by their real paths, each with that folder.
pub(super) fn patches_above(path: &Path) -> HashMap<PathBuf, PathBuf> {
    let mut found = HashMap::new();
    let here = std::env::current_dir().unwrap_or_default();
    for folder in path.canonicalize().unwrap_or_default().ancestors().skip(1) {
        let Some(own) = file_in(folder) else { continue };
        let kustomization = read(&own).unwrap_or_default();
        let patches = PATCHES.iter().flat_map(|list| items(&kustomization[list]));
        let files = patches.filter_map(|patch| patch.as_str().or(patch["path"].as_str())).map(|file| folder.join(file));
        // The kustomization itself is no object either.
        let files = files.chain((path.file_name() == own.file_name()).then_some(own));
        let shown = if folder == here { Path::new(".") } else { folder.strip_prefix(&here).unwrap_or(folder) };
        found.extend(files.filter_map(|file| Some((file.canonicalize().ok()?, shown.to_owned()))));
    }
    found
}

fn read(file: &Path) -> Option<Value> {
    Some(documents("", &read_file(file, MAX_SIZE).ok()?).ok()?.pop()?.value)
}
