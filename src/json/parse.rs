//! Parses an object within bounds, and says where it went past them.
//!
//! `metadata.managedFields` is skipped: it is often half of an object, and no policy needs it.

use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{Path, Segment};

/// Real pods nest about 10 deep. This stays under serde_json's own limit of 128.
pub(crate) const MAX_DEPTH: usize = 100;
/// A parsed value takes up to 640 bytes however short its text, so size alone bounds nothing.
pub(crate) const MAX_VALUES: usize = 200_000;

/// Why an object could not be parsed, and where.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {reason}")]
pub(crate) struct Unreadable {
    pub path: Path,
    pub reason: String,
}

pub(crate) fn parse(text: &str) -> Result<Value, Unreadable> {
    let mut state = State { values: 0, trail: Vec::new() };
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let root = Node { state: &mut state, depth: 0, is_metadata: false };
    let parsed = root.deserialize(&mut deserializer);
    parsed.and_then(|value| deserializer.end().map(|()| value)).map_err(|error| {
        // The first few steps say where to look; a hundred would hide the reason.
        let path = Path(state.trail.into_iter().rev().take(10).collect());
        let message = error.to_string();
        let reason = message.split(" at line ").next().unwrap_or_default().to_owned();
        Unreadable { path, reason }
    })
}

/// As [`parse`] gives it, for an object inside a larger document. An error does not say where.
#[derive(Debug)]
pub(crate) struct Bounded(pub Value);

impl<'de> de::Deserialize<'de> for Bounded {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let state = &mut State { values: 0, trail: Vec::new() };
        Node { state, depth: 0, is_metadata: false }.deserialize(deserializer).map(Self)
    }
}

struct State {
    values: usize,
    /// Filled only on an error, innermost step first.
    trail: Vec<Segment>,
}

struct Node<'a> {
    state: &'a mut State,
    depth: usize,
    is_metadata: bool,
}

impl Node<'_> {
    fn child(&mut self, is_metadata: bool) -> Node<'_> {
        Node { state: self.state, depth: self.depth + 1, is_metadata }
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.state.values += 1;
        if self.depth > MAX_DEPTH {
            return Err(de::Error::custom(format!("is nested more than {MAX_DEPTH} levels deep")));
        }
        if self.state.values > MAX_VALUES {
            return Err(de::Error::custom(format!("takes the object past {MAX_VALUES} values")));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        loop {
            match access.next_element_seed(self.child(false)) {
                Ok(Some(item)) => list.push(item),
                Ok(None) => return Ok(Value::Array(list)),
                Err(error) => {
                    self.state.trail.push(Segment::Index(list.len()));
                    return Err(error);
                }
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            if self.is_metadata && key == "managedFields" {
                access.next_value::<IgnoredAny>()?;
                continue;
            }
            let is_metadata = self.depth == 0 && key == "metadata";
            match access.next_value_seed(self.child(is_metadata)) {
                Ok(value) => map.insert(key, value),
                Err(error) => {
                    self.state.trail.push(Segment::Key(key.into()));
                    return Err(error);
                }
            };
        }
        Ok(Value::Object(map))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deep_nesting_is_refused_with_its_path() {
        let text = format!(r#"{{"spec":{{"x":{}{}}}}}"#, "[".repeat(10_000), "]".repeat(10_000));
        let error = parse(&text).unwrap_err().to_string();
        assert!(error.starts_with("spec.x[0][0]"), "{error}");
        assert!(error.ends_with("is nested more than 100 levels deep"), "{error}");
    }

    #[test]
    fn too_many_values_are_refused() {
        let text = format!(r#"{{"a":[{}0]}}"#, "0,".repeat(MAX_VALUES));
        assert!(parse(&text).unwrap_err().reason.contains("200000 values"));
    }

    #[test]
    fn only_the_objects_own_managed_fields_are_skipped() {
        let value = parse(r#"{"metadata":{"managedFields":[1]},"spec":{"metadata":{"managedFields":2}}}"#).unwrap();
        assert_eq!(value.to_string(), r#"{"metadata":{},"spec":{"metadata":{"managedFields":2}}}"#);
    }
}
