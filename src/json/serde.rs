//! Writes a [`Json`] view as JSON text, and reads typed structs from it, with no tree in between.

use serde::{
    Deserializer, Serialize, Serializer,
    de::{
        IntoDeserializer, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
};
use serde_json::Error;

use super::document::{Json, Type};

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.r#type() {
            Type::Null => serializer.serialize_unit(),
            Type::Bool(value) => serializer.serialize_bool(value),
            Type::Number(number) => number.serialize(serializer),
            Type::String(text) => serializer.serialize_str(text),
            Type::List => serializer.collect_seq(self.items()),
            Type::Object => serializer.collect_map(self.entries()),
        }
    }
}

impl<'de> Deserializer<'de> for Json<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.r#type() {
            Type::Null => visitor.visit_unit(),
            Type::Bool(value) => visitor.visit_bool(value),
            Type::Number(number) => number.deserialize_any(visitor),
            Type::String(text) => visitor.visit_borrowed_str(text),
            Type::List => SeqDeserializer::new(self.items()).deserialize_any(visitor),
            Type::Object => MapDeserializer::new(self.entries()).deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    /// Kubernetes' enums are all strings.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.as_str() {
            Some(variant) => visitor.visit_enum(variant.into_deserializer()),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct identifier
    }
}

impl<'de> IntoDeserializer<'de, Error> for Json<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
