//! The little that is read of an object that is too deep or too large to parse. It stays text.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer, de,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::{json, json::JsonBuf};

/// The API server prunes the fields of a spec that it does not know, and it knows about forty.
const MAX_FIELDS: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Outline<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(borrow)]
    spec: Spec<'a>,
}

#[derive(Default, Deserialize)]
struct Metadata<'a> {
    #[serde(borrow)]
    labels: Option<&'a RawValue>,
}

/// The text of each field.
#[derive(Default)]
struct Spec<'a>(BTreeMap<String, &'a str>);

impl<'a> Outline<'a> {
    pub fn of(object: &'a RawValue) -> Option<Self> {
        serde_json::from_str(object.get()).ok()
    }

    pub fn looks_like_pool(&self) -> bool {
        self.spec.0.contains_key("replicas") || self.spec.0.contains_key("template")
    }

    pub fn labels(&self) -> Option<JsonBuf> {
        json::parse(self.metadata.labels?.get()).ok()
    }

    /// One label can be read even if there are too many for [`Self::labels`].
    pub fn label(&self, key: &str) -> Option<String> {
        serde_json::Deserializer::from_str(self.metadata.labels?.get()).deserialize_map(Label(key)).ok()?
    }

    /// Whether the labels and the spec are the same text as those of `old`, but for less in the field `count`.
    pub fn adds_nothing_to(&self, old: &Self, count: &str) -> bool {
        let (Some(replicas), Some(old_replicas)) = (self.count(count), old.count(count)) else { return false };
        replicas <= old_replicas
            && self.metadata.labels.map(RawValue::get) == old.metadata.labels.map(RawValue::get)
            && self.fields_but(count).eq(old.fields_but(count))
    }

    fn count(&self, field: &str) -> Option<u64> {
        self.spec.0.get(field).map_or(Some(0), |count| count.parse().ok())
    }

    fn fields_but(&self, field: &str) -> impl Iterator<Item = (&String, &&'a str)> {
        self.spec.0.iter().filter(move |(key, _)| *key != field)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Spec<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Spec<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = access.next_entry::<String, &'de RawValue>()? {
            self.0.insert(key, value.get());
            if self.0.len() > MAX_FIELDS {
                return Err(de::Error::custom("too many fields"));
            }
        }
        Ok(self)
    }
}

/// Finds the value of one key, and keeps no other.
struct Label<'k>(&'k str);

impl<'de> Visitor<'de> for Label<'_> {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((key, value)) = access.next_entry::<String, &'de RawValue>()? {
            if key == self.0 {
                found = serde_json::from_str(value.get()).ok();
            }
        }
        Ok(found)
    }
}
