//! Reads one file, or standard input for `-`, up to a limit.

use std::{fs::File, io, io::Read, path::Path};

use super::error::FileError;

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

pub(super) fn name(path: &Path) -> String {
    if path == Path::new("-") { "stdin".into() } else { path.display().to_string() }
}

pub(super) fn failure(path: &Path, message: impl std::fmt::Display) -> FileError {
    FileError::new(&name(path), None, message)
}
