//! Reads YAML and JSON files the way kubectl does, and remembers the line of every field.

mod files;
mod scalar;
mod yaml;

use std::{borrow::Cow, collections::HashMap, fmt, sync::Arc};

pub(crate) use files::{read_file, read_objects};
use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};

use crate::json::{
    Path, {self},
};

/// A problem in a file, with its line where that is known.
#[derive(Debug, thiserror::Error)]
pub(crate) struct FileError {
    pub file: Arc<str>,
    pub line: Option<usize>,
    pub message: String,
}

impl FileError {
    pub fn new(file: &str, line: Option<usize>, message: impl fmt::Display) -> Self {
        Self { file: file.into(), line, message: message.to_string() }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}: line {line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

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

type Lines = HashMap<Path, usize>;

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

#[derive(Debug, thiserror::Error)]
#[error("the text is not UTF-8, nor UTF-16 with a byte order mark; save it as UTF-8")]
pub(crate) struct NotText {
    line: usize,
}

/// UTF-8, or what a byte order mark says. Neither YAML nor JSON allows a NUL.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') {
        let line = text.lines().take_while(|line| !line.contains(['\0', char::REPLACEMENT_CHARACTER])).count() + 1;
        return Err(NotText { line });
    }
    Ok(text)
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

/// One value, or for a stream of documents, a list of them.
pub(crate) fn parse_yaml(text: &str) -> Result<Value, String> {
    let documents = yaml::parse(text).map_err(|error| format!("line {}: {}", error.line, error.reason))?;
    let mut values = documents.into_iter().map(|(value, _)| value);
    let is_stream = values.len() > 1 || text.lines().any(|line| line.split(' ').next() == Some("---"));
    Ok(if is_stream { values.collect() } else { values.next().unwrap_or_default() })
}

fn json_documents(text: &str) -> Option<Vec<Value>> {
    text.trim_start().starts_with('{').then_some(())?;
    let stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    stream.map(|raw| serde_json::from_str(raw.ok()?.get()).ok()).collect()
}

/// Replaces a List with its items.
fn flatten(mut document: Document, into: &mut Vec<Document>) {
    let is_list = json::text(&document.value["kind"]).ends_with("List");
    match document.value.get_mut("items").filter(|_| is_list) {
        Some(Value::Array(items)) => {
            for (index, value) in items.drain(..).enumerate() {
                let root = document.root.clone().key("items").index(index);
                let (file, lines) = (document.file.clone(), document.lines.clone());
                flatten(Document { file, number: document.number, value, root, lines }, into);
            }
        }
        Some(Value::Null) => {}
        _ => into.push(document),
    }
}

/// A value as YAML that kubectl reads back unchanged.
pub(crate) fn to_yaml(value: &Value) -> String {
    // JSON is YAML too, should the writer ever refuse a value.
    serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value}\n"))
}

#[cfg(test)]
mod tests;
