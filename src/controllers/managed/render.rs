//! A template's input, and the reading of its output. `poolgate render` uses both too.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::fault::{Fault, FaultType};
use crate::{
    crds::managed::FieldValidation,
    json,
    json::{Json, JsonBuf, Path},
    jsonnet::{Libraries, Task, Workers},
    objects::{Stored, is_path_segment},
};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_CONTEXT: usize = 32 << 20;
/// Manifests have about twelve bytes to a value, so 16 MiB of them is within this.
const MAX_OUTPUT_VALUES: usize = 2_000_000;
const GROUP: &str = "__poolgate_group";
pub(crate) const DELETE: &str = "__poolgate_delete";
const OPTIONS: &str = "__poolgate_options";

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Input {
    pub context: BTreeMap<String, Vec<Arc<Stored>>>,
    pub trigger_name: Option<String>,
    pub trigger_data: Option<TriggerData>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TriggerData {
    /// `None` once it has been deleted.
    resource: Option<Arc<Stored>>,
    resource_event: Value,
}

impl TriggerData {
    pub fn new(api_version: &str, kind: &str, (namespace, name): (&str, &str), resource: Option<Arc<Stored>>) -> Self {
        Self {
            resource,
            resource_event: json!({"apiVersion": api_version, "kind": kind, "name": name, "namespace": namespace}),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Node {
    Object(Box<Item>),
    /// With `abort`, the first child that fails ends the group.
    Group {
        abort: bool,
        children: Vec<Node>,
    },
}

#[derive(Debug)]
pub(crate) struct Item {
    pub object: JsonBuf,
    pub delete: Option<Deletion>,
    pub options: Options,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Deletion {
    /// Only there so that the marker is never empty.
    #[serde(default, rename = "delete", skip_serializing)]
    _delete: bool,
    pub grace_period_seconds: Option<u32>,
    pub propagation_policy: Option<Propagation>,
    #[serde(rename = "preconditionUID")]
    pub precondition_uid: Option<String>,
    pub precondition_resource_version: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum Propagation {
    Orphan,
    Background,
    Foreground,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Options {
    pub field_manager: Option<String>,
    pub field_manager_suffix: Option<String>,
    pub force: Option<bool>,
    pub field_validation: Option<FieldValidation>,
}

/// The output, and whether the template read its trigger.
pub(crate) async fn render(
    workers: &Workers,
    template: &str,
    input: &Input,
    libraries: &Libraries,
) -> Result<(Node, bool), Fault> {
    if input.context.values().flatten().map(|object| object.text().len()).sum::<usize>() > MAX_CONTEXT {
        return Err(FaultType::DependencyConfiguration
            .of(format!("the context is larger than {} MiB; narrow it", MAX_CONTEXT >> 20)));
    }
    let input = serde_json::to_string(input).map_err(|error| FaultType::Template.of(error))?;
    let output = workers
        .run(Task::Render, template, &input, libraries, Instant::now() + TIMEOUT)
        .await
        .map_err(|error| FaultType::Template.of(error))?;
    let value =
        json::parse_within(&output.json, MAX_OUTPUT_VALUES).map_err(|error| FaultType::TemplateReturn.of(error))?;
    Ok((
        Node::read(value.view(), false, "result".into()).map_err(|fault| FaultType::TemplateReturn.of(fault))?,
        output.read_trigger,
    ))
}

impl Node {
    fn read(value: Json<'_>, abort: bool, at: Path) -> Result<Self, String> {
        if value.is_null() || value.is_list() {
            let children = value.items().enumerate().filter(|(_, child)| !child.is_null());
            let children = children.map(|(index, child)| Self::read(child, abort, at.clone().index(index)));
            return Ok(Self::Group { abort, children: children.collect::<Result<_, _>>()? });
        }
        if !value.is_object() {
            return Err(format!("{at}: must be an object, null or a list, not {}", value.type_name()));
        }
        if !value.get(GROUP).is_null() {
            let policy = value.get("errorPolicy").text();
            return Self::read(value.get("objects"), if policy.is_empty() { abort } else { policy == "Abort" }, at);
        }
        let delete = Option::deserialize(value.get(DELETE)).map_err(|error| format!("{at}: markForDelete: {error}"))?;
        let options =
            Option::deserialize(value.get(OPTIONS)).map_err(|error| format!("{at}: applyOptions: {error}"))?;
        let metadata = value.get("metadata");
        if [value.get("apiVersion"), value.get("kind"), metadata.get("name")]
            .iter()
            .any(|field| field.text().is_empty())
        {
            return Err(format!("{at}: needs an apiVersion, a kind and a metadata.name"));
        }
        for field in ["name", "namespace"] {
            if !is_path_segment(metadata.get(field).text()) {
                return Err(format!("{at}: {} cannot be a {field}", json::quote(metadata.get(field))));
            }
        }
        let fields = value.entries().filter(|(key, _)| ![DELETE, OPTIONS].contains(key));
        let object = JsonBuf::object(fields.map(|(key, field)| (key, field.to_buf())));
        Ok(Self::Object(Box::new(Item { object, delete, options: options.unwrap_or_default() })))
    }

    /// Every object, in the order in which it is applied.
    pub fn into_items(self) -> Vec<Item> {
        match self {
            Self::Object(item) => vec![*item],
            Self::Group { children, .. } => children.into_iter().flat_map(Self::into_items).collect(),
        }
    }
}
