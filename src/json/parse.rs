//! Parses an object within bounds, and says where it went past them.
//!
//! `metadata.managedFields` is skipped: it is often half of an object, and no policy needs it.
//!
//! Every field is parsed. Taking only those that a plugin declares would be quicker, but a field that
//! it forgot to declare would look absent, and pass.

use std::fmt;

use serde::{
    de,
    de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};

use super::{
    document::JsonBuf,
    flat::{Flat, Node, Slot, Span},
    path::{Path, Segment},
};

/// Real pods nest about 10 deep. This stays under serde_json's own limit of 128.
pub(crate) const MAX_DEPTH: usize = 100;
/// A value of two bytes takes twenty when it is parsed, so the size of the text is too loose a bound.
pub(crate) const MAX_VALUES: usize = 200_000;
/// Room for an ordinary pod, so that parsing it moves nothing.
const ORDINARY_TEXT: usize = 4096;
const ORDINARY_VALUES: usize = 256;

/// Why an object could not be parsed, and where.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{path}: {reason}")]
pub(crate) struct Unreadable {
    pub path: Path,
    pub reason: String,
}

pub(crate) fn parse(text: &str) -> Result<JsonBuf, Unreadable> {
    parse_within(text, MAX_VALUES)
}

pub(crate) fn parse_within(text: &str, max_values: usize) -> Result<JsonBuf, Unreadable> {
    Parser::new(text.len(), max_values).parse(text)
}

/// For what the API server has stored, which is bounded already and must be counted whatever it holds.
/// What is nested too deep reads as null: no field of a pod is that deep.
pub(crate) fn parse_stored(text: &str) -> Result<JsonBuf, Unreadable> {
    Parser { skips_deep_values: true, ..Parser::new(text.len(), usize::MAX) }.parse(text)
}

/// As [`parse`] gives it, for an object inside a larger document. An error does not say where.
impl<'de> de::Deserialize<'de> for JsonBuf {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut parser = Parser::new(ORDINARY_TEXT, MAX_VALUES);
        parser.root().deserialize(deserializer)?;
        Ok(parser.finish())
    }
}

struct Parser {
    flat: Flat,
    /// The children so far of each list and object that is still open.
    open: Vec<Node>,
    values: usize,
    max_values: usize,
    skips_deep_values: bool,
    /// Filled only on an error, innermost step first.
    trail: Vec<Segment>,
}

impl Parser {
    fn new(text_size: usize, max_values: usize) -> Self {
        let text = String::with_capacity(text_size);
        let flat = Flat { text, nodes: Vec::with_capacity(ORDINARY_VALUES), longest_key: 0 };
        Self { flat, open: Vec::with_capacity(64), values: 0, max_values, skips_deep_values: false, trail: Vec::new() }
    }

    fn root(&mut self) -> AnyValue<'_> {
        AnyValue { parser: self, key: Span::default(), depth: 0, is_metadata: false }
    }

    fn finish(mut self) -> JsonBuf {
        let root = self.open.pop().map_or(Slot::Null, |root| root.value);
        JsonBuf::parsed(self.flat, root)
    }

    fn parse(mut self, text: &str) -> Result<JsonBuf, Unreadable> {
        let mut deserializer = serde_json::Deserializer::from_str(text);
        match self.root().deserialize(&mut deserializer).and_then(|()| deserializer.end()) {
            Ok(()) => Ok(self.finish()),
            Err(error) => {
                // The first few steps say where to look; a hundred would hide the reason.
                let path = Path(self.trail.into_iter().rev().take(10).collect());
                let message = error.to_string();
                let reason = message.split(" at line ").next().unwrap_or_default().to_owned();
                Err(Unreadable { path, reason })
            }
        }
    }
}

/// Reads one value, and adds it to the list or object that is open.
struct AnyValue<'a> {
    parser: &'a mut Parser,
    key: Span,
    depth: u32,
    is_metadata: bool,
}

impl AnyValue<'_> {
    fn child(&mut self, key: Span, is_metadata: bool) -> AnyValue<'_> {
        AnyValue { parser: self.parser, key, depth: self.depth + 1, is_metadata }
    }

    fn push<E>(self, value: Slot) -> Result<(), E> {
        self.parser.open.push(Node { key: self.key, value });
        Ok(())
    }

    #[cold]
    fn past_a_limit<'de, D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.depth as usize <= MAX_DEPTH {
            return Err(de::Error::custom(format!("takes the object past {} values", self.parser.max_values)));
        }
        if !self.parser.skips_deep_values {
            return Err(de::Error::custom(format!("is nested more than {MAX_DEPTH} levels deep")));
        }
        deserializer.deserialize_ignored_any(IgnoredAny)?;
        self.push(Slot::Null)
    }
}

impl<'de> DeserializeSeed<'de> for AnyValue<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.parser.values += 1;
        if self.depth as usize > MAX_DEPTH || self.parser.values > self.parser.max_values {
            return self.past_a_limit(deserializer);
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for AnyValue<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.push(Slot::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.push(Slot::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.push(Slot::Signed(value.to_ne_bytes()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.push(Slot::Unsigned(value.to_ne_bytes()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        self.push(Slot::Float(value.to_ne_bytes()))
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        let text = self.parser.flat.push_str(value);
        self.push(Slot::String(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut access: A) -> Result<(), A::Error> {
        let first = self.parser.open.len();
        for index in 0.. {
            match access.next_element_seed(self.child(Span::default(), false)) {
                Ok(Some(())) => {}
                Ok(None) => break,
                Err(error) => {
                    self.parser.trail.push(Segment::Index(index));
                    return Err(error);
                }
            }
        }
        let list = self.parser.flat.push_list(&self.parser.open[first..]);
        self.parser.open.truncate(first);
        self.push(list)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<(), A::Error> {
        let first = self.parser.open.len();
        while let Some(key) = access.next_key_seed(Key(&mut self.parser.flat))? {
            if self.is_metadata && self.parser.flat.str(key) == "managedFields" {
                access.next_value::<IgnoredAny>()?;
                continue;
            }
            let is_metadata = self.depth == 0 && self.parser.flat.str(key) == "metadata";
            if let Err(error) = access.next_value_seed(self.child(key, is_metadata)) {
                self.parser.trail.push(Segment::Key(self.parser.flat.str(key).to_owned().into()));
                return Err(error);
            }
        }
        let object = self.parser.flat.push_object(&mut self.parser.open[first..]);
        self.parser.open.truncate(first);
        self.push(object)
    }
}

struct Key<'a>(&'a mut Flat);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = Span;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Span, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = Span;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Span, E> {
        Ok(self.0.push_key(key))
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
        assert_eq!(format!("{value:?}"), r#"{"metadata":{},"spec":{"metadata":{"managedFields":2}}}"#);
    }
}
