//! Finds and reads the files that a command was given: files, folders, and `-` for standard input.

use std::{
    fs,
    fs::File,
    io,
    io::Read,
    path::{Path, PathBuf},
};

use super::{
    document::{Document, documents, flatten},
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

/// Every object in `paths`, with Lists unpacked. One bad file does not hide the others.
pub(crate) fn read_objects(paths: &[PathBuf]) -> Vec<Result<Document, FileError>> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        find(path, &mut files);
        if files.len() == before {
            files.push(Err(failure(path, "holds no .yaml, .yml or .json file")));
        }
    }
    let mut objects = Vec::new();
    for file in files {
        match file.and_then(|file| documents(&name(&file), &read_file(&file, MAX_MANIFEST)?)) {
            Err(error) => objects.push(Err(error)),
            Ok(documents) => {
                let mut items = Vec::new();
                documents.into_iter().for_each(|document| flatten(document, &mut items));
                objects.extend(items.into_iter().map(Ok));
            }
        }
    }
    objects
}

fn find(path: &Path, files: &mut Vec<Result<PathBuf, FileError>>) {
    if !path.is_dir() {
        return files.push(Ok(path.to_owned()));
    }
    let listing = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = match listing {
        Ok(entries) => entries,
        Err(error) => return files.push(Err(failure(path, error))),
    };
    entries.sort();
    for entry in entries {
        let is_hidden = entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_manifest = ["yaml", "yml", "json"]
            .iter()
            .any(|known| entry.extension().is_some_and(|own| own.eq_ignore_ascii_case(known)));
        // A link to a folder may lead in a circle.
        let is_wanted = if entry.is_dir() { !entry.is_symlink() } else { is_manifest };
        if is_wanted && !is_hidden {
            find(&entry, files);
        }
    }
}

fn name(path: &Path) -> String {
    if path == Path::new("-") { "stdin".into() } else { path.display().to_string() }
}

fn failure(path: &Path, message: impl std::fmt::Display) -> FileError {
    FileError::new(&name(path), None, message)
}
