//! A JSON Schema of the config, for editors and for the chart.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{builtin::NoArgs, file::File};
use crate::{
    framework::Registry,
    objects::API_VERSION,
    plugins::{DefaultsArgs, Images, Isolation, LifetimeArgs, PodSecurity, PoolSpec, SidecarArgs},
};

/// It has no `$ref`, so that it can be put inside another. A plugin that is not built in may have any arguments.
pub(crate) fn schema(registry: &Registry) -> Value {
    let mut schema = json!(settings().into_generator().into_root_schema_for::<File>());
    schema["title"] = "poolgate config".into();
    schema["properties"]["apiVersion"] = json!({"const": API_VERSION, "description": "The version of this format."});
    schema["properties"]["kind"] = json!({"const": "Config", "description": "The kind of this file."});

    let entry = &mut schema["properties"]["plugins"]["items"];
    entry["properties"]["name"] = json!({
        "description": "A built-in plugin, or one of your own binary.",
        "anyOf": [{"enum": registry.names().collect::<Vec<_>>()}, {"type": "string", "minLength": 1}],
    });
    // A selector's own schema is that of a CRD, where the API server prunes unknown fields.
    for selector in ["namespaceSelector", "labelSelector"] {
        let selector = &mut entry["properties"]["match"]["properties"][selector];
        selector["additionalProperties"] = false.into();
        selector["properties"]["matchExpressions"]["items"]["additionalProperties"] = false.into();
    }
    let arguments_of = |name: &str| {
        json!({
            "if": {"properties": {"name": {"const": name}}, "required": ["name"]},
            "then": {"properties": {"args": arguments(name)}},
        })
    };
    let built_in = Registry::builtin();
    entry["allOf"] = built_in.names().filter(|name| registry.get(name).is_ok()).map(arguments_of).collect();
    schema
}

fn settings() -> SchemaSettings {
    SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true)
}

fn arguments(plugin: &str) -> Value {
    let mut schema = match plugin {
        "defaults" => of::<DefaultsArgs>(),
        "sidecar" => of::<SidecarArgs>(),
        "isolation" => of::<Isolation>(),
        "pool-spec" => of::<PoolSpec>(),
        "images" => of::<Images>(),
        "pod-security" => of::<PodSecurity>(),
        "lifetime" => of::<LifetimeArgs>(),
        _ => of::<NoArgs>(),
    };
    schema["type"] = json!(["object", "null"]);
    schema
}

fn of<T: JsonSchema>() -> Value {
    let mut schema = settings().into_generator().into_root_schema_for::<T>();
    schema.remove("$schema");
    schema.remove("title");
    json!(schema)
}
