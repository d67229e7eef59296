//! Applies an output: server-side apply, deletion with preconditions, and groups.

use futures::future::BoxFuture;
use kube::{
    Client,
    api::{DeleteParams, Patch, PatchParams, Preconditions, PropagationPolicy, ValidationDirective},
};

use super::render::{Deletion, Item, Node, Options, Propagation};
use crate::{
    cluster,
    cluster::discovery::Discovery,
    crds::managed::{ApplyOptions, FieldValidation},
    json::clip,
};

pub(super) struct Applier<'a> {
    /// Has the ServiceAccount's rights.
    pub client: &'a Client,
    pub discovery: &'a Discovery,
    /// The ManagedResource's own.
    pub namespace: &'a str,
    pub name: &'a str,
    pub options: &'a ApplyOptions,
}

impl Applier<'_> {
    /// Returns what failed.
    pub fn apply<'a>(&'a self, node: &'a Node) -> BoxFuture<'a, Vec<String>> {
        Box::pin(async move {
            let mut failures = Vec::new();
            match node {
                Node::Object(item) => {
                    let kind = item.object.view().get("kind").text();
                    let name = item.object.view().get("metadata").get("name").text();
                    failures.extend(self.write(item).await.err().map(|why| format!("{kind} {name}: {why}")));
                }
                Node::Group { abort, children } => {
                    for child in children {
                        failures.extend(self.apply(child).await);
                        if *abort && !failures.is_empty() {
                            break;
                        }
                    }
                }
            }
            failures
        })
    }

    async fn write(&self, Item { object, delete, options }: &Item) -> Result<(), String> {
        let object = object.view();
        let (resource, is_namespaced) =
            self.discovery.resolve(object.get("apiVersion").text(), object.get("kind").text()).await?;
        let name = object.get("metadata").get("name").text();
        let given = object.get("metadata").get("namespace").text();
        let namespace = if given.is_empty() { self.namespace } else { given };
        let api = cluster::api(self.client, &resource, if is_namespaced { namespace } else { "" });
        let result = match delete {
            Some(deletion) => cluster::found(cluster::delete(self.client, &api, name, &delete_params(deletion)).await),
            None => api.patch(name, &self.patch_params(options), &Patch::Apply(object)).await.map(Some),
        };
        result.map(drop).map_err(|error| cluster::describe(&error))
    }

    fn patch_params(&self, own: &Options) -> PatchParams {
        let given = own.field_manager.iter().chain(&self.options.field_manager).find(|manager| !manager.is_empty());
        let manager = given.cloned().unwrap_or_else(|| format!("managed-resource:{}", clip(self.name, 100)));
        let is_strict = own.field_validation.or(self.options.field_validation) != Some(FieldValidation::Ignore);
        PatchParams {
            field_manager: Some(manager + own.field_manager_suffix.as_deref().unwrap_or_default()),
            force: own.force.or(self.options.force).unwrap_or(false),
            field_validation: Some(if is_strict { ValidationDirective::Strict } else { ValidationDirective::Ignore }),
            ..PatchParams::default()
        }
    }
}

fn delete_params(deletion: &Deletion) -> DeleteParams {
    DeleteParams {
        grace_period_seconds: deletion.grace_period_seconds,
        propagation_policy: deletion.propagation_policy.map(|policy| match policy {
            Propagation::Orphan => PropagationPolicy::Orphan,
            Propagation::Background => PropagationPolicy::Background,
            Propagation::Foreground => PropagationPolicy::Foreground,
        }),
        preconditions: Some(Preconditions {
            uid: deletion.precondition_uid.clone(),
            resource_version: deletion.precondition_resource_version.clone(),
        }),
        ..DeleteParams::default()
    }
}
