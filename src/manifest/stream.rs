//! The documents of a file. As in kubectl, it is split at `---` first, so that a fault costs only its own document.

use std::sync::Arc;

use serde_json::{Value, value::RawValue};

use super::{
    document::Document,
    error::FileError,
    text::decode,
    yaml,
    yaml::{Parsed, Size, YamlError},
};

pub(super) enum Piece<'a> {
    Document(Document),
    /// As Helm leaves of a template that is switched off.
    Empty,
    /// With its text.
    Broken(FileError, &'a str),
}

/// For a file that is of no use unless all of it is sound, such as a config. Empty documents are left out.
pub(crate) fn documents(file: &str, bytes: &[u8]) -> Result<Vec<Document>, FileError> {
    let text = decode(bytes).map_err(|error| FileError::new(file, Some(error.line), error))?;
    documents_after(file, 0, &text)
}

/// As [`documents`], for text that stands after the first `lines_before` lines of its file.
pub(crate) fn documents_after(file: &str, lines_before: usize, text: &str) -> Result<Vec<Document>, FileError> {
    let mut documents = Vec::new();
    for piece in pieces(file, lines_before, text) {
        match piece {
            Piece::Document(mut document) if !document.repeats.is_empty() => return Err(document.repeats.remove(0)),
            Piece::Document(document) => documents.push(document),
            Piece::Empty => {}
            Piece::Broken(error, _) => return Err(error),
        }
    }
    Ok(documents)
}

pub(super) fn pieces<'a>(file: &str, mut lines_before: usize, text: &'a str) -> Vec<Piece<'a>> {
    let file = Arc::<str>::from(file);
    let mut copied = Size::default();
    let mut pieces = Vec::new();
    let mut number = 0;
    for text in split(text) {
        match parse(text, lines_before, &mut copied) {
            Ok(documents) => {
                for parsed in documents {
                    if parsed.value.is_null() {
                        pieces.push(Piece::Empty);
                        continue;
                    }
                    number += 1;
                    pieces.push(Piece::Document(Document::new(&file, number, parsed)));
                }
            }
            Err(error) => {
                number += 1;
                pieces.push(Piece::Broken(FileError::new(&file, Some(error.line), error.reason), text));
            }
        }
        lines_before += text.matches('\n').count();
    }
    pieces
}

/// Each part but the first opens with its `---`, or with the directives before that.
fn split(text: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut position = 0;
    let mut directives = None;
    for line in text.split_inclusive('\n') {
        let is_marker = line.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(is_blank));
        // Files that were joined with `---` keep their byte order marks, which only the start of a text may have.
        let opens_a_file = line.starts_with('\u{feff}') && text[start..position].trim_end() == "---";
        if is_marker || opens_a_file {
            let end = directives.take().unwrap_or(position);
            parts.push(&text[start..end]);
            start = end;
        } else if line.starts_with("%YAML ") || line.starts_with("%TAG ") {
            directives.get_or_insert(position);
        } else if !line.trim().is_empty() && !line.starts_with('#') {
            directives = None;
        }
        position += line.len();
    }
    parts.push(&text[start..]);
    parts
}

fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\r' | '\n')
}

/// JSON is nearly YAML, but for surrogate pairs and for documents with nothing between them.
fn parse(text: &str, lines_before: usize, copied: &mut Size) -> Result<Vec<Parsed>, YamlError> {
    let yaml = yaml::parse(text, lines_before, copied);
    let Some(values) = json_documents(text) else { return yaml };
    let mut yaml = yaml.into_iter().flatten();
    Ok(values.into_iter().map(|value| Parsed { value, ..yaml.next().unwrap_or_default() }).collect())
}

fn json_documents(text: &str) -> Option<Vec<Value>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    stream.map(|raw| serde_json::from_str(raw.ok()?.get()).ok()).collect()
}
