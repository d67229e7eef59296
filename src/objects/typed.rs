//! Checks JSON against Kubernetes' own types, where a full check is worth its cost.

use serde::{Deserializer, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::json::{Path, clip, entries, items};

/// The first mistyped field, if `value` is not a `T`. Unknown fields pass.
pub(crate) fn check<'a, T: DeserializeOwned>(value: impl Deserializer<'a>) -> Result<T, (Path, String)> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| (Path::of_error(&error), clip(&error.inner().to_string(), 200).to_owned()))
}

/// As [`check`], but a field that `T` does not have is a fault too: in a config it is a typo, and
/// the API server would drop it.
pub(crate) fn check_strictly<T: DeserializeOwned + Serialize>(value: &Value) -> Result<(), (Path, String)> {
    let known = json!(check::<T>(value)?);
    unknown(value, &known, Path::default()).map_or(Ok(()), |path| Err((path, "unknown field".to_owned())))
}

fn unknown(given: &Value, known: &Value, at: Path) -> Option<Path> {
    if known.is_null() && !given.is_null() {
        return Some(at);
    }
    let mut fields = entries(given).map(|(key, value)| (value, &known[key], at.clone().key(key.clone())));
    let mut list =
        items(given).iter().enumerate().map(|(index, value)| (value, &known[index], at.clone().index(index)));
    let mut descend = |(given, known, at)| unknown(given, known, at);
    fields.find_map(&mut descend).or_else(|| list.find_map(descend))
}
