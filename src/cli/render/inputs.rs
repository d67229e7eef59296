//! What a template is rendered from: triggers, context and libraries, out of files or a cluster.

use std::collections::BTreeMap;

use anyhow::{Error, Result, anyhow};
use futures::TryStreamExt;
use kube::api::ListParams;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    app::offline,
    cli::output::note,
    cluster,
    cluster::discovery::Discovery,
    crds::{
        admission::JsonnetLibrary,
        managed::{Selection, Wiring},
    },
    manifest::Document,
    objects::{Kind, Stored, is_cluster_scoped},
};

/// The format of `--input`.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Inputs {
    pub triggers: Vec<Trigger>,
    pub context: Vec<Entry>,
    pub libraries: BTreeMap<String, String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Trigger {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch_resource: Option<Value>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    pub name: String,
    #[serde(default)]
    pub resources: Vec<Value>,
}

/// Where objects come from.
pub(super) enum Source {
    Files(Vec<Value>),
    Cluster(Box<Discovery>),
}

impl Source {
    pub fn of_files(documents: &[&Document], namespace: &str) -> Result<Self> {
        Ok(Self::Files(
            documents.iter().map(|document| offline::complete(document, namespace)).collect::<Result<_, _>>()?,
        ))
    }

    /// Every trigger that could fire now, with the context.
    pub async fn inputs(&self, wiring: &Wiring, namespace: &str, shared: &str) -> Result<Inputs> {
        let mut selected = Vec::new();
        for selection in &wiring.selections {
            selected.push(
                self.select(selection, namespace)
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
            libraries: self.libraries(namespace, shared).await?,
        })
    }

    async fn select(&self, selection: &Selection, own: &str) -> Result<Vec<Stored>> {
        let mut objects = match self {
            Self::Files(objects) => {
                let namespace = selection.namespace(own, !is_cluster_scoped(&selection.api_version, &selection.kind));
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
    pub async fn libraries(&self, own: &str, shared: &str) -> Result<BTreeMap<String, String>> {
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
