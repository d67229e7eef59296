//! JSON as the API server sent it: bounded parsing, paths, and edits that become a patch.

mod object;
mod parse;
mod path;

pub(crate) use object::Edit;
pub use object::Object;
pub(crate) use parse::{Bounded, MAX_DEPTH, MAX_VALUES, Unreadable, parse};
pub use path::Path;
pub(crate) use path::Segment;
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

/// What a message calls the type of this value.
pub(crate) fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

/// The first `limit` bytes of `text`, or a little less to end on a whole character.
pub(crate) fn clip(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// A value as a message quotes it: JSON, cut short when it is long.
pub(crate) fn quote(value: &Value) -> String {
    const LIMIT: usize = 200;
    let text = value.to_string();
    if text.len() <= LIMIT { text } else { format!("{}...", clip(&text, LIMIT)) }
}

/// For an optional list whose absence means "any". A key whose items have all been commented out is
/// null, and must not come to mean that.
pub(crate) fn not_null<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de>,
{
    T::deserialize(deserializer).map(Some)
}
