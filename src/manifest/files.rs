//! Finds and reads the files that a command was given: files, folders, and `-` for standard input.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use super::{
    entry::{Entry, Origin, entries},
    kustomization,
    read::{failure, name, read_file},
};

const MAX_MANIFEST: u64 = 64 << 20;

/// All that `paths` hold, in order. One bad file or document does not hide the others.
///
/// What kustomize would change is unusable, so that a patch is never taken for an object.
pub(crate) fn read_entries(paths: &[PathBuf]) -> Vec<Entry> {
    Reader { minds_kustomize: true, ..Reader::default() }.read_all(paths)
}

/// As [`read_entries`], for a search among files that are not applied.
pub(crate) fn search_entries(paths: &[PathBuf]) -> Vec<Entry> {
    Reader { minds_kustomize: false, ..Reader::default() }.read_all(paths)
}

/// What a program has printed, which `source` is named for. No line of it is one of that file.
pub(crate) fn rendered_entries(source: &Path, bytes: &[u8]) -> Vec<Entry> {
    let without_lines = |entry| match entry {
        Entry::Object(document) => Entry::Object(document.without_lines()),
        other => other,
    };
    entries(&name(source), bytes, Origin::Named).into_iter().map(without_lines).collect()
}

#[derive(Default)]
struct Reader {
    minds_kustomize: bool,
    patches: HashMap<PathBuf, PathBuf>,
    entries: Vec<Entry>,
}

impl Reader {
    fn read_all(mut self, paths: &[PathBuf]) -> Vec<Entry> {
        for path in paths {
            if self.minds_kustomize {
                self.patches = kustomization::patches_above(path);
            }
            if path.is_dir() {
                if self.read_folder(path) == 0 {
                    self.refuse(path, "holds no .yaml, .yml or .json file");
                }
            } else {
                self.read(path, Origin::Named);
            }
        }
        self.entries
    }

    fn read(&mut self, file: &Path, origin: Origin) {
        if let Some(folder) = file.canonicalize().ok().and_then(|real| self.patches.get(&real)) {
            return self.refuse(file, format!("is a part of a kustomization, and no object; {}", advice(folder)));
        }
        match read_file(file, MAX_MANIFEST) {
            Ok(bytes) if bytes.is_empty() && origin == Origin::Named => tracing::warn!("{} is empty", name(file)),
            Ok(bytes) => self.entries.extend(entries(&name(file), &bytes, origin)),
            Err(error) => self.entries.push(Entry::Unusable(error)),
        }
    }

    /// Returns how many files it has found, in this folder and below it.
    fn read_folder(&mut self, folder: &Path) -> usize {
        if self.minds_kustomize && kustomization::changes_objects(folder) {
            self.refuse(folder, format!("has a kustomization that changes its objects; {}", advice(folder)));
            return 1;
        }
        let listing = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = match listing {
            Ok(paths) => paths,
            Err(error) => {
                self.refuse(folder, error);
                return 1;
            }
        };
        paths.retain(|path| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")));
        paths.sort();
        let mut found = 0;
        for path in paths {
            if !path.is_dir() {
                if has_manifest_extension(&path) {
                    self.read(&path, Origin::Found);
                    found += 1;
                }
            } else if path.ends_with("templates") && folder.join("Chart.yaml").is_file() {
                let why = "it holds a chart's templates; check what `helm template` prints";
                self.entries.push(Entry::Skipped(failure(&path, why)));
            } else if !path.is_symlink() {
                // A link to a folder may lead in a circle.
                found += self.read_folder(&path);
            }
        }
        found
    }

    fn refuse(&mut self, path: &Path, why: impl std::fmt::Display) {
        self.entries.push(Entry::Unusable(failure(path, why)));
    }
}

fn advice(folder: &Path) -> String {
    format!("use `check -k {}`, or pipe in what `kubectl kustomize` prints", folder.display())
}

fn has_manifest_extension(path: &Path) -> bool {
    path.extension().is_some_and(|own| ["yaml", "yml", "json"].iter().any(|known| own.eq_ignore_ascii_case(known)))
}
