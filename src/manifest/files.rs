//! Finds and reads the files that a command was given: files, folders, and `-` for standard input.

use std::{
    fs,
    fs::File,
    io,
    io::Read,
    path::{Path, PathBuf},
};

use super::{
    entry::{Entry, Origin, entries},
    error::FileError,
};

const MAX_MANIFEST: u64 = 64 << 20;

/// The bytes of a file, if there are no more than `limit`.
pub(crate) fn read_file(path: &Path, limit: u64) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    let read = if path == Path::new("-") {
        io::stdin().take(limit + 1).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
    };
    match read {
        Ok(length) if length as u64 > limit => Err(failure(path, format!("is larger than {} MiB", limit >> 20))),
        Ok(_) => Ok(bytes),
        Err(error) => Err(failure(path, error)),
    }
}

/// All that `paths` hold, in order. One bad file or document does not hide the others.
pub(crate) fn read_entries(paths: &[PathBuf]) -> Vec<Entry> {
    let mut entries = Vec::new();
    for path in paths {
        if !path.is_dir() {
            read(path, Origin::Named, &mut entries);
        } else if read_folder(path, &mut entries) == 0 {
            entries.push(Entry::Unusable(failure(path, "holds no .yaml, .yml or .json file")));
        }
    }
    entries
}

fn read(file: &Path, origin: Origin, into: &mut Vec<Entry>) {
    match read_file(file, MAX_MANIFEST) {
        Ok(bytes) if bytes.is_empty() && origin == Origin::Named => tracing::warn!("{} is empty", name(file)),
        Ok(bytes) => into.extend(entries(&name(file), &bytes, origin)),
        Err(error) => into.push(Entry::Unusable(error)),
    }
}

/// Returns how many files it has found, in this folder and below it.
fn read_folder(folder: &Path, into: &mut Vec<Entry>) -> usize {
    let listing = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match listing {
        Ok(paths) => paths,
        Err(error) => {
            into.push(Entry::Unusable(failure(folder, error)));
            return 1;
        }
    };
    paths.retain(|path| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")));
    paths.sort();
    let mut found = 0;
    for path in paths {
        if !path.is_dir() {
            if has_manifest_extension(&path) {
                read(&path, Origin::Found, into);
                found += 1;
            }
        } else if path.ends_with("templates") && folder.join("Chart.yaml").is_file() {
            into.push(Entry::Skipped(failure(
                &path,
                "it holds a chart's templates; check what `helm template` prints",
            )));
        } else if !path.is_symlink() {
            // A link to a folder may lead in a circle.
            found += read_folder(&path, into);
        }
    }
    found
}

fn has_manifest_extension(path: &Path) -> bool {
    path.extension().is_some_and(|own| ["yaml", "yml", "json"].iter().any(|known| own.eq_ignore_ascii_case(known)))
}

fn name(path: &Path) -> String {
    if path == Path::new("-") { "stdin".into() } else { path.display().to_string() }
}

fn failure(path: &Path, message: impl std::fmt::Display) -> FileError {
    FileError::new(&name(path), None, message)
}
