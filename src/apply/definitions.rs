//! The CustomResourceDefinitions among the files, for what only they can say of a kind.

use std::collections::HashMap;

use serde_json::Value;

use crate::{
    json::{entries, items, text},
    objects::group_of,
};

/// The spec of each, by its group and its kind.
#[derive(Default)]
pub(super) struct Definitions(HashMap<[String; 2], Value>);

impl Definitions {
    /// It passes over any other object.
    pub fn insert(&mut self, object: &Value) {
        if object["kind"] == "CustomResourceDefinition" {
            let spec = &object["spec"];
            self.0.insert([&spec["group"], &spec["names"]["kind"]].map(|name| text(name).to_owned()), spec.clone());
        }
    }

    pub fn plural_of(&self, object: &Value) -> Option<&str> {
        self.of(object)?["names"]["plural"].as_str()
    }

    /// Gives a custom resource the defaults of its schema, and no namespace if its kind has none.
    pub fn complete(&self, object: &mut Value) {
        let Some(spec) = self.of(object) else { return };
        if spec["scope"] == "Cluster" {
            object.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("namespace"));
        }
        let name = text(&object["apiVersion"]).rsplit('/').next().unwrap_or_default();
        if let Some(version) = items(&spec["versions"]).iter().find(|version| version["name"] == name) {
            fill(object, &version["schema"]["openAPIV3Schema"]);
        }
    }

    fn of(&self, object: &Value) -> Option<&Value> {
        self.0.get(&[group_of(text(&object["apiVersion"])), text(&object["kind"])].map(String::from))
    }
}

fn fill(value: &mut Value, schema: &Value) {
    match value {
        _ if !schema.is_object() => {}
        Value::Array(items) => items.iter_mut().for_each(|item| fill(item, &schema["items"])),
        Value::Object(fields) => {
            for (name, field) in entries(&schema["properties"]) {
                if fields.get(name).is_some_and(Value::is_null) && field["nullable"] != true {
                    fields.remove(name);
                }
                if let Some(default) = field.get("default") {
                    fields.entry(name).or_insert_with(|| default.clone());
                }
            }
            for (name, field) in fields {
                fill(field, schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]));
            }
        }
        _ => {}
    }
}
