//! The documents of a file, each with the lines of its fields.

use std::{fmt, sync::Arc};

use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};

use super::{error::FileError, text::decode, yaml, yaml::Lines};
use crate::{json, json::Path};

/// One document of a file, or one item of a List in it.
#[derive(Debug)]
pub(crate) struct Document {
    pub file: Arc<str>,
    /// Counted from 1, leaving out empty documents.
    pub number: usize,
    pub value: Value,
    /// Where `value` is in the document: the root, or an item of a List.
    root: Path,
    lines: Arc<Lines>,
}

impl Document {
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

/// The documents in the bytes of a file. Empty ones are left out.
pub(crate) fn documents(file: &str, bytes: &[u8]) -> Result<Vec<Document>, FileError> {
    let text = decode(bytes).map_err(|error| FileError::new(file, Some(error.line), error))?;
    let yaml = yaml::parse(&text);
    // JSON is nearly YAML, but for surrogate pairs and for documents with nothing between them.
    let parsed = match (json_documents(&text), yaml) {
        (Some(values), yaml) if !yaml.as_ref().is_err_and(yaml::YamlError::is_repeated_key) => {
            let mut lines = yaml.into_iter().flatten().map(|(_, lines)| lines);
            values.into_iter().map(|value| (value, lines.next().unwrap_or_default())).collect()
        }
        (_, yaml) => yaml.map_err(|error| FileError::new(file, Some(error.line), error.reason))?,
    };
    let file = Arc::<str>::from(file);
    let filled = parsed.into_iter().filter(|(value, _)| !value.is_null());
    let documents = filled.zip(1..).map(|((value, lines), number)| Document {
        file: file.clone(),
        number,
        value,
        root: Path::default(),
        lines: Arc::new(lines),
    });
    Ok(documents.collect())
}

fn json_documents(text: &str) -> Option<Vec<Value>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    stream.map(|raw| serde_json::from_str(raw.ok()?.get()).ok()).collect()
}

/// Replaces a List with its items.
pub(super) fn flatten(mut document: Document, into: &mut Vec<Document>) {
    let is_list = json::text(&document.value["kind"]).ends_with("List");
    match document.value.get_mut("items") {
        Some(Value::Array(items)) if is_list => {
            for (index, value) in items.drain(..).enumerate() {
                let root = document.root.clone().key("items").index(index);
                let file = document.file.clone();
                let lines = document.lines.clone();
                flatten(Document { file, number: document.number, value, root, lines }, into);
            }
        }
        Some(Value::Null) => {}
        _ => into.push(document),
    }
}
