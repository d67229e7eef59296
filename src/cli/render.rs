//! `poolgate render`: what a ManagedResource would apply.

use std::{collections::BTreeMap, io::Write, os::unix::fs::OpenOptionsExt, path::PathBuf, sync::Arc};

use anyhow::{Context, Error, Result, anyhow, bail};
use futures::TryStreamExt;
use kube::api::ListParams;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    DENIED, SUCCESS, complain,
    flags::{Connection, Policy},
    output::{emit, note, safe},
};
use crate::{
    api::{
        Kind, Stored,
        admission::JsonnetLibrary,
        is_cluster_scoped,
        managed::{ManagedResource, Selection, Wiring},
    },
    app::offline,
    cluster::{self, discovery::Discovery},
    controllers::managed::render::{DELETE, Input, Item, TriggerData, render},
    json::{Path, text},
    jsonnet::{Libraries, Workers},
    manifest::{self, Document},
};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  poolgate render policy.yaml --save-input input.yaml\n  poolgate render policy.yaml --input input.yaml"
)]
#[command(mut_arg("config", |arg| arg.hide(true)))]
pub(super) struct Args {
    /// A file that holds one ManagedResource, and any JsonnetLibraries
    file: PathBuf,
    /// Take the triggers, the context and the libraries from this file [default: from --objects, or the cluster]
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Save what was read, as a file for --input. It holds whole objects, Secrets included
    #[arg(long, value_name = "FILE")]
    save_input: Option<PathBuf>,
    #[command(flatten)]
    policy: Policy,
    #[command(flatten)]
    connection: Connection,
}

/// The format of `--input`.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Inputs {
    triggers: Vec<Trigger>,
    context: Vec<Entry>,
    libraries: BTreeMap<String, String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Trigger {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    watch_resource: Option<Value>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    #[serde(default)]
    resources: Vec<Value>,
}

/// Where objects come from.
enum Source {
    Files(Vec<Value>),
    Cluster(Box<Discovery>),
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let (own, objects) = (offline::read(std::slice::from_ref(&self.file))?, offline::read(&self.policy.objects)?);
        let [document] =
            own.iter().filter(|document| document.value["kind"] == Kind::MANAGED.name).collect::<Vec<_>>()[..]
        else {
            bail!("{} must hold exactly one ManagedResource", self.file.display());
        };
        let resource: ManagedResource = document.parse()?;
        let wiring = resource.spec.wiring().map_err(|fault| document.error(&Path::default(), fault))?;
        let namespace =
            resource.metadata.namespace.as_deref().or(self.policy.namespace.as_deref()).unwrap_or("default");
        let local: Vec<_> = own.iter().chain(&objects).collect();
        let mut inputs = self.inputs(&wiring, namespace, &local).await?;

        // Libraries in the files are the ones being worked on, so they win over the cluster's.
        let files = Source::of_files(&local, namespace)?.libraries(namespace, &self.policy.poolgate_namespace).await?;
        inputs.libraries.extend(files);
        if let Some(file) = &self.save_input {
            let opened = std::fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(file);
            opened
                .and_then(|mut opened| opened.write_all(manifest::to_yaml(&json!(inputs)).as_bytes()))
                .with_context(|| file.display().to_string())?;
        }
        self.print(&resource, &wiring, namespace, inputs).await
    }

    async fn inputs(&self, wiring: &Wiring, namespace: &str, local: &[&Document]) -> Result<Inputs> {
        if let Some(file) = &self.input {
            return match offline::read(std::slice::from_ref(file))?.as_slice() {
                [] => Ok(Inputs::default()),
                [document] => Ok(document.parse()?),
                _ => bail!("{} must hold one document", file.display()),
            };
        }
        let source = if self.policy.objects.is_empty() {
            let client = self
                .connection
                .client()
                .await
                .context("neither --input nor --objects was given, so a cluster is needed")?;
            Source::Cluster(Discovery::new(client).into())
        } else {
            Source::of_files(local, namespace)?
        };
        let mut selected = Vec::new();
        for selection in &wiring.selections {
            selected.push(
                source
                    .select(selection, namespace)
                    .await?
                    .iter()
                    .map(|object| json!(selection.present(object)))
                    .collect::<Vec<_>>(),
            );
        }
        let intervals =
            wiring.intervals.iter().map(|(name, _)| Trigger { name: Some(name.clone()), watch_resource: None });
        let watches = wiring.watches.iter().flat_map(|(name, index)| {
            selected[*index]
                .iter()
                .map(|object| Trigger { name: Some(name.clone()), watch_resource: Some(object.clone()) })
        });
        Ok(Inputs {
            triggers: [Trigger::default()].into_iter().chain(intervals).chain(watches).collect(),
            context: wiring
                .context
                .iter()
                .map(|(name, index)| Entry { name: name.clone(), resources: selected[*index].clone() })
                .collect(),
            libraries: source.libraries(namespace, &self.policy.poolgate_namespace).await?,
        })
    }

    /// One document for each trigger.
    async fn print(
        &self,
        resource: &ManagedResource,
        wiring: &Wiring,
        namespace: &str,
        mut inputs: Inputs,
    ) -> Result<u8> {
        let stored = |object: &Value| Stored::from_value(object).map(Arc::new);
        let mut input = Input {
            context: wiring.context.iter().map(|(name, _)| (name.clone(), Vec::new())).collect(),
            ..Input::default()
        };
        for Entry { name, resources } in inputs.context {
            input.context.insert(name, resources.iter().map(stored).collect::<Result<_, _>>()?);
        }
        if inputs.triggers.is_empty() {
            inputs.triggers.push(Trigger::default());
        }
        let libraries = Libraries {
            handle: Default::default(),
            namespace: namespace.into(),
            shared: self.policy.poolgate_namespace.clone(),
            files: Arc::new(inputs.libraries),
        };
        let (workers, mut code) = (Workers::new(1), SUCCESS);
        for Trigger { name, watch_resource } in inputs.triggers {
            let watched = watch_resource.filter(|object| crate::json::entries(object).next().is_some());
            let mut title = name
                .as_ref()
                .filter(|name| !name.is_empty())
                .map_or("full render".into(), |name| format!("trigger {name}"));
            (input.trigger_name, input.trigger_data) = (name.filter(|name| !name.is_empty()), None);
            if let Some(object) = &watched {
                let (own, kind) = (stored(object)?, text(&object["kind"]));
                title += &format!(", {kind} {}", own.name());
                input.trigger_data = Some(TriggerData::new(
                    text(&object["apiVersion"]),
                    kind,
                    (own.namespace(), own.name()),
                    Some(own.clone()),
                ));
            }
            match render(&workers, &resource.spec.template, &input, &libraries).await {
                Ok((output, _)) => {
                    let objects: Value = output.into_items().into_iter().map(|item| shown(item, namespace)).collect();
                    emit(&format!("---\n# {}\n{}", safe(&title), manifest::to_yaml(&objects)))?;
                }
                Err(fault) => {
                    complain(&format!("{title}: {fault}"));
                    code = DENIED;
                }
            }
        }
        Ok(code)
    }
}

fn shown(Item { mut object, delete, .. }: Item, namespace: &str) -> Value {
    if !is_cluster_scoped(text(&object["kind"])) && text(&object["metadata"]["namespace"]).is_empty() {
        object["metadata"]["namespace"] = namespace.into();
    }
    if let Some(deletion) = delete {
        object[DELETE] = json!({});
        json_patch::merge(&mut object[DELETE], &json!(deletion));
    }
    object
}

impl Source {
    fn of_files(documents: &[&Document], namespace: &str) -> Result<Self> {
        Ok(Self::Files(
            documents.iter().map(|document| offline::complete(document, namespace)).collect::<Result<_, _>>()?,
        ))
    }

    async fn select(&self, selection: &Selection, own: &str) -> Result<Vec<Stored>> {
        let mut objects = match self {
            Self::Files(objects) => {
                let namespace = selection.namespace(own, !is_cluster_scoped(&selection.kind));
                let of_kind = objects
                    .iter()
                    .filter(|object| object["apiVersion"] == selection.api_version && object["kind"] == selection.kind);
                of_kind
                    .filter(|object| namespace.is_empty() || object["metadata"]["namespace"] == namespace)
                    .map(Stored::from_value)
                    .collect::<Result<_, _>>()?
            }
            Self::Cluster(discovery) => {
                let (resource, is_namespaced) =
                    discovery.resolve(&selection.api_version, &selection.kind).await.map_err(Error::msg)?;
                let (api, (labels, fields)) = (
                    cluster::api(&discovery.client, &resource, selection.namespace(own, is_namespaced)),
                    selection.queries(),
                );
                cluster::list_pages(api, ListParams::default().labels(&labels).fields(&fields))
                    .try_concat()
                    .await
                    .map_err(|error| anyhow!(cluster::describe(&error)))?
            }
        };
        objects.retain(|object| selection.admits(object));
        objects.sort_by_key(Stored::key);
        Ok(objects)
    }

    /// Sources by import path. A user who may not read some libraries may not need them either.
    async fn libraries(&self, own: &str, shared: &str) -> Result<BTreeMap<String, String>> {
        let all: Selection =
            serde_json::from_value(json!({"apiVersion": Kind::LIBRARY.api_version, "kind": Kind::LIBRARY.name}))?;
        let mut sources = BTreeMap::new();
        for (prefix, namespace) in [("", own), ("lib/", shared)] {
            let listed = self
                .select(&all, namespace)
                .await
                .inspect_err(|error| note(&format!("warning: no libraries from {namespace}: {error}")));
            for library in listed.unwrap_or_default() {
                let data = library.parse::<JsonnetLibrary>().map_err(Error::msg)?.spec.data;
                sources.extend(
                    data.into_iter().map(|(key, source)| (format!("{prefix}{}/{key}", library.name()), source)),
                );
            }
        }
        Ok(sources)
    }
}
