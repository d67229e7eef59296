//! A template's input, and the reading of its output. `poolgate render` uses both too.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Fault, FaultType};
use crate::{
    api::{Stored, is_path_segment, managed::FieldValidation},
    json::{self, Path, text},
    jsonnet::{Libraries, Task, Workers},
};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_CONTEXT: usize = 32 << 20;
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
    pub object: Value,
    pub delete: Option<Deletion>,
    pub options: Options,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Deletion {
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
    let value = json::parse(&output.json).map_err(|error| FaultType::TemplateReturn.of(error))?;
    Ok((
        Node::read(value, false, "result".into()).map_err(|fault| FaultType::TemplateReturn.of(fault))?,
        output.read_trigger,
    ))
}

impl Node {
    fn read(value: Value, abort: bool, at: Path) -> Result<Self, String> {
        let mut object = match value {
            Value::Null => return Ok(Self::Group { abort, children: Vec::new() }),
            Value::Array(list) => {
                let children = list
                    .into_iter()
                    .enumerate()
                    .map(|(index, child)| Self::read(child, abort, at.clone().index(index)));
                return Ok(Self::Group { abort, children: children.collect::<Result<_, _>>()? });
            }
            Value::Object(object) => object,
            other => return Err(format!("{at}: must be an object, null or a list, not {}", json::type_name(&other))),
        };
        if let Some(children) = object.remove(GROUP) {
            let policy = object.get("errorPolicy").map_or("", text);
            return Self::read(children, if policy.is_empty() { abort } else { policy == "Abort" }, at);
        }
        let marker = |what, error| format!("{at}: {what}: {error}");
        let delete = object
            .remove(DELETE)
            .map(serde_json::from_value)
            .transpose()
            .map_err(|error| marker("markForDelete", error))?;
        let options = object
            .remove(OPTIONS)
            .map(serde_json::from_value)
            .transpose()
            .map_err(|error| marker("applyOptions", error))?;
        let object = Value::Object(object);
        let metadata = &object["metadata"];
        if [&object["apiVersion"], &object["kind"], &metadata["name"]].into_iter().any(|field| text(field).is_empty()) {
            return Err(format!("{at}: needs an apiVersion, a kind and a metadata.name"));
        }
        if let Some(field) = ["name", "namespace"].into_iter().find(|field| !is_path_segment(text(&metadata[field]))) {
            return Err(format!("{at}: {} cannot be a {field}", json::quote(&metadata[field])));
        }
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
