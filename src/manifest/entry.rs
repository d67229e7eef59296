//! What a file holds, for a command that goes on after a bad document.

use serde_json::Value;

use super::{
    document::{Document, flatten},
    error::FileError,
    stream::{Piece, pieces},
    text::decode,
};
use crate::json::text;

pub(crate) const NO_MANIFEST: &str = "it is no Kubernetes manifest";

#[derive(Debug)]
pub(crate) enum Entry {
    Object(Document),
    /// A document with nothing in it but comments.
    Empty,
    /// A document in a folder that is no manifest.
    Other(Document),
    /// Anything else in a folder that is not meant for a cluster, and why not.
    Skipped(FileError),
    Unusable(FileError),
}

/// A file that is named must hold manifests. One that is found in a folder may hold any YAML.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Named,
    Found,
}

/// With Lists unpacked.
pub(crate) fn entries(file: &str, bytes: &[u8], origin: Origin) -> Vec<Entry> {
    let text = match decode(bytes) {
        Ok(text) => text,
        Err(error) => return vec![Entry::Unusable(FileError::new(file, Some(error.line), error))],
    };
    let mut entries = Vec::new();
    for piece in pieces(file, 0, &text) {
        match piece {
            Piece::Empty => entries.push(Entry::Empty),
            Piece::Broken(error, text) if origin == Origin::Found && !mentions_a_type(text) => {
                entries.push(Entry::Skipped(FileError::new(file, error.line, NO_MANIFEST)));
            }
            Piece::Broken(error, _) => entries.push(Entry::Unusable(error)),
            Piece::Document(document) if origin == Origin::Found && !is_manifest(&document.value) => {
                entries.push(Entry::Other(document));
            }
            Piece::Document(document) => {
                let mut items = Vec::new();
                flatten(document, &mut items);
                entries.extend(items.into_iter().map(Entry::Object));
            }
        }
    }
    entries
}

/// One that lacks a field is still a manifest, and gets an error. A chart's Chart.yaml has only an apiVersion.
fn is_manifest(value: &Value) -> bool {
    let fields = ["apiVersion", "kind", "metadata", "spec"].iter().filter(|field| value.get(field).is_some());
    let is_review = value["request"].get("operation").is_some() || value["request"].get("uid").is_some();
    (fields.count() >= 2 || is_review) && !text(&value["apiVersion"]).starts_with("kustomize.config.k8s.io/")
}

fn mentions_a_type(text: &str) -> bool {
    ["apiVersion", "kind:", "\"kind\"", "\"request\"", "cases:"].iter().any(|word| text.contains(word))
}
