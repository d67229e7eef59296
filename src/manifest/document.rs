//! One document of a file, with the lines of its fields.

use std::{fmt, sync::Arc};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    error::FileError,
    yaml::{Lines, Parsed},
};
use crate::{json, json::Path};

/// One document of a file, or one item of a List in it.
#[derive(Debug)]
pub(crate) struct Document {
    pub file: Arc<str>,
    /// Counted from 1, leaving out empty documents.
    pub number: usize,
    pub value: Value,
    /// The keys that are given twice. The last value is kept, as kubectl does.
    pub repeats: Vec<FileError>,
    /// Where `value` is in the document: at its root, unless this is a part of it.
    root: Path,
    lines: Arc<Lines>,
}

impl Document {
    pub(super) fn new(file: &Arc<str>, number: usize, parsed: Parsed) -> Self {
        let repeats = parsed.repeats.into_iter().map(|repeat| FileError::new(file, Some(repeat.line), repeat.reason));
        Self {
            file: file.clone(),
            number,
            value: parsed.value,
            repeats: repeats.collect(),
            root: Path::default(),
            lines: Arc::new(parsed.lines),
        }
    }

    /// `value`, as the part of this document that stands at `path`.
    pub fn part(&self, path: Path, value: Value) -> Self {
        Self {
            file: self.file.clone(),
            number: self.number,
            value,
            repeats: Vec::new(),
            root: self.root.clone().join(path),
            lines: self.lines.clone(),
        }
    }

    pub(super) fn without_lines(self) -> Self {
        Self { lines: Arc::default(), ..self }
    }

    /// The line of the field at `path`, or of its nearest parent that the file has.
    pub fn line(&self, path: &Path) -> Option<usize> {
        let mut path = self.root.clone().join(path.clone());
        loop {
            if let Some(line) = self.lines.get(&path) {
                return Some(*line);
            }
            path.0.pop()?;
        }
    }

    pub fn error(&self, path: &Path, message: impl fmt::Display) -> FileError {
        let message = if path.is_root() { message.to_string() } else { format!("{path}: {message}") };
        FileError::new(&self.file, self.line(path), message)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        serde_path_to_error::deserialize(&self.value)
            .map_err(|error| self.error(&Path::of_error(&error), error.inner()))
    }
}

/// Replaces a List with its items. Those of a typed one, such as a PodList, need not say what they are.
pub(super) fn flatten(mut document: Document, into: &mut Vec<Document>) {
    let Some(kind) = json::text(&document.value["kind"]).strip_suffix("List").map(String::from) else {
        return into.push(document);
    };
    let items = match document.value.get_mut("items") {
        Some(Value::Array(items)) => std::mem::take(items),
        Some(Value::Null) => return,
        _ => return into.push(document),
    };
    for (index, mut item) in items.into_iter().enumerate() {
        if let Some(fields) = item.as_object_mut().filter(|_| !kind.is_empty()) {
            fields.entry("apiVersion").or_insert_with(|| document.value["apiVersion"].clone());
            fields.entry("kind").or_insert_with(|| kind.as_str().into());
        }
        let mut item = document.part(Path::from("items").index(index), item);
        item.repeats.append(&mut document.repeats);
        flatten(item, into);
    }
}
