//! An object as it is cached: its JSON text, which is a tenth the size of the parsed value.

use std::{
    any::Any,
    borrow::Cow,
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use kube::core::{ApiResource, DynamicObject, DynamicResourceScope, ObjectMeta};
use serde::{Deserialize, Deserializer, de, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use crate::{
    json,
    json::{Object, Unreadable},
};

/// A namespace, which is empty for a cluster-scoped object, and a name.
pub(crate) type Key = (String, String);

/// Any object can be held this way, however deep or mistyped, so one bad pool cannot stop a watch.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    meta: Box<ObjectMeta>,
    raw: Arc<RawValue>,
    decoded: OnceLock<Arc<dyn Any + Send + Sync>>,
}

impl Stored {
    pub fn from_value(value: &Value) -> Result<Self, serde_json::Error> {
        Self::from_raw(serde_json::value::to_raw_value(value)?)
    }

    fn from_raw(raw: Box<RawValue>) -> Result<Self, serde_json::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Head {
            metadata: Meta,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Meta {
            name: Option<String>,
            namespace: Option<String>,
            uid: Option<String>,
            resource_version: Option<String>,
            generation: Option<i64>,
            labels: Option<BTreeMap<String, String>>,
        }
        let Meta { name, namespace, uid, resource_version, generation, labels } =
            serde_json::from_str::<Head>(raw.get())?.metadata;
        let meta = ObjectMeta { name, namespace, uid, resource_version, generation, labels, ..ObjectMeta::default() };
        Ok(Self { meta: meta.into(), raw: raw.into(), decoded: OnceLock::new() })
    }

    pub fn name(&self) -> &str {
        self.meta.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.meta.namespace.as_deref().unwrap_or_default()
    }

    pub fn key(&self) -> Key {
        (self.namespace().to_owned(), self.name().to_owned())
    }

    pub fn uid(&self) -> &str {
        self.meta.uid.as_deref().unwrap_or_default()
    }

    pub fn generation(&self) -> Option<i64> {
        self.meta.generation
    }

    /// The resourceVersion. Within one kind, a later write has a larger one.
    pub fn version(&self) -> u64 {
        self.meta.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0)
    }

    pub fn labels(&self) -> &BTreeMap<String, String> {
        static NONE: BTreeMap<String, String> = BTreeMap::new();
        self.meta.labels.as_ref().unwrap_or(&NONE)
    }

    pub fn is_terminating(&self) -> bool {
        !self.unparsed().meta("deletionTimestamp").is_empty()
    }

    pub fn text(&self) -> &str {
        self.raw.get()
    }

    /// Parses the text, without `metadata.managedFields`.
    pub fn object(&self) -> Result<Object, Unreadable> {
        json::parse(self.text()).map(Object::of)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        let mut deserializer = serde_json::Deserializer::from_str(self.text());
        serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
            let reason = error.inner().to_string();
            format!("{}: {}", error.path(), reason.split(" at line ").next().unwrap_or_default())
        })
    }

    /// The object, whatever limits it is past. It is parsed only if it is read, and the cache keeps none of that.
    pub fn unparsed(&self) -> Object {
        Object::unparsed(self.raw.clone())
    }

    /// As [`Self::parse`], but parsed only once.
    pub fn decode<T: DeserializeOwned + Send + Sync + 'static>(&self) -> Result<Arc<T>, String> {
        if let Some(known) = self.decoded.get().and_then(|known| known.clone().downcast().ok()) {
            return Ok(known);
        }
        let made = Arc::new(self.parse::<T>()?);
        self.decoded.get_or_init(|| made.clone());
        Ok(made)
    }
}

impl<'de> Deserialize<'de> for Stored {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_raw(Box::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl serde::Serialize for Stored {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.raw.serialize(serializer)
    }
}

impl kube::Resource for Stored {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
