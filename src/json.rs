//! JSON as the API server sent it: bounded parsing, paths, and edits that become a patch.

mod document;
mod flat;
mod object;
mod parse;
mod patch;
mod path;
mod quote;
mod serde;

pub(crate) use document::{Json, JsonBuf, Type};
pub(crate) use object::Edit;
pub use object::Object;
pub(crate) use parse::{MAX_DEPTH, MAX_VALUES, Unreadable, parse, parse_within};
pub(crate) use patch::apply_patch;
pub use path::Path;
pub(crate) use path::Segment;
pub(crate) use quote::{clip, quote};
use serde_json::Value;

/// The items of a list. Anything else has none.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The entries of an object. Anything else has none.
pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// A string's text. Go reads an absent string as empty, and so does this.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// For an optional list whose absence means "any". A key whose items have all been commented out is
/// null, and must not come to mean that.
pub(crate) fn not_null<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: ::serde::Deserializer<'de>,
    T: ::serde::Deserialize<'de>,
{
    T::deserialize(deserializer).map(Some)
}

#[cfg(test)]
mod tests;
