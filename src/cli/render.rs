//! `poolgate render`: what a ManagedResource would apply.

mod inputs;

use std::{io::Write, os::unix::fs::OpenOptionsExt, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail};
use inputs::{Entry, Inputs, Source, Trigger};
use kube::Client;
use serde_json::{Value, json};

use super::{
    exit::{DENIED, SUCCESS, complain},
    flags::{Connection, Policy},
    output::{emit, safe},
};
use crate::{
    app::offline,
    cluster::discovery::Discovery,
    controllers::managed::render::{DELETE, Input, Item, TriggerData, render},
    crds::managed::{ManagedResource, Wiring},
    json::{Path, text},
    jsonnet::{Libraries, Workers},
    manifest,
    objects::{Kind, Stored, is_cluster_scoped},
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

impl Args {
    pub async fn run(self) -> Result<u8> {
        let own = offline::read(std::slice::from_ref(&self.file))?;
        let objects = offline::read(&self.policy.objects)?;
        let [document] =
            own.iter().filter(|document| document.value["kind"] == Kind::MANAGED.name).collect::<Vec<_>>()[..]
        else {
            bail!("{} must hold exactly one ManagedResource", self.file.display());
        };
        let resource: ManagedResource = document.parse()?;
        let wiring = resource.spec.wiring().map_err(|fault| document.error(&Path::default(), fault))?;
        let client = self.client().await?;
        let given = resource.metadata.namespace.as_deref().or(self.policy.namespace.as_deref());
        let namespace = given.or(client.as_ref().map(Client::default_namespace)).unwrap_or("default");
        let local = Source::of_files(&own.iter().chain(&objects).collect::<Vec<_>>(), namespace)?;
        let shared = &self.policy.poolgate_namespace;
        let mut inputs = match (&self.input, client.clone()) {
            (Some(file), _) => match offline::read(std::slice::from_ref(file))?.as_slice() {
                [] => Inputs::default(),
                [document] => document.parse()?,
                _ => bail!("{} must hold one document", file.display()),
            },
            (None, Some(client)) => {
                Source::Cluster(Discovery::new(client).into()).inputs(&wiring, namespace, shared).await?
            }
            (None, None) => local.inputs(&wiring, namespace, shared).await?,
        };

        // Libraries in the files are the ones being worked on, so they win over the cluster's.
        let files = local.libraries(namespace, shared).await?;
        inputs.libraries.extend(files);
        if let Some(file) = &self.save_input {
            let opened = std::fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(file);
            opened
                .and_then(|mut opened| opened.write_all(manifest::to_yaml(&json!(inputs)).as_bytes()))
                .with_context(|| file.display().to_string())?;
        }
        self.print(&resource, &wiring, namespace, inputs).await
    }

    /// `None` if files stand in for the cluster.
    async fn client(&self) -> Result<Option<Client>> {
        match (&self.input, self.policy.objects.as_slice()) {
            (Some(_), _) => self.connection.refuse_beside("--input").map(|()| None),
            (None, [_, ..]) => self.connection.refuse_beside("--objects").map(|()| None),
            (None, []) => {
                let client = self.connection.client().await;
                client.map(Some).context("neither --input nor --objects was given, so a cluster is needed")
            }
        }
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
        let workers = Workers::new(1);
        let mut code = SUCCESS;
        for Trigger { name, watch_resource } in inputs.triggers {
            let watched = watch_resource.filter(|object| crate::json::entries(object).next().is_some());
            let mut title = name
                .as_ref()
                .filter(|name| !name.is_empty())
                .map_or("full render".into(), |name| format!("trigger {name}"));
            input.trigger_name = name.filter(|name| !name.is_empty());
            input.trigger_data = None;
            if let Some(object) = &watched {
                let own = stored(object)?;
                let kind = text(&object["kind"]);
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

fn shown(Item { object, delete, .. }: Item, namespace: &str) -> Value {
    let mut object = Value::from(object.view());
    if !is_cluster_scoped(text(&object["apiVersion"]), text(&object["kind"]))
        && text(&object["metadata"]["namespace"]).is_empty()
    {
        object["metadata"]["namespace"] = namespace.into();
    }
    if let Some(deletion) = delete {
        object[DELETE] = json!({});
        json_patch::merge(&mut object[DELETE], &json!(deletion));
    }
    object
}
