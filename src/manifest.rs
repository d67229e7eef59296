//! Reads YAML and JSON files the way kubectl does, and remembers the line of every field.

mod document;
mod entry;
mod error;
mod files;
pub(crate) mod kustomization;
mod read;
mod scalar;
mod stream;
mod text;
mod yaml;

pub(crate) use document::Document;
pub(crate) use entry::{Entry, NO_MANIFEST};
pub(crate) use error::FileError;
pub(crate) use files::{read_entries, rendered_entries, search_entries};
pub(crate) use read::read_file;
pub(crate) use stream::{documents, documents_after};
pub(crate) use text::{NotText, decode};
pub(crate) use yaml::{parse_yaml, to_yaml};

#[cfg(test)]
mod tests;
