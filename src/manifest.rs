//! Reads YAML and JSON files the way kubectl does, and remembers the line of every field.

mod document;
mod error;
mod files;
mod scalar;
mod text;
mod yaml;

pub(crate) use document::{Document, documents};
pub(crate) use error::FileError;
pub(crate) use files::{read_file, read_objects};
pub(crate) use text::{NotText, decode};
pub(crate) use yaml::{parse_yaml, to_yaml};

#[cfg(test)]
mod tests;
