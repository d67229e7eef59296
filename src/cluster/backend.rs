//! Live reads and dry runs, for what a cache cannot answer.

use async_trait::async_trait;
use futures::TryStreamExt;
use hyper::{Request, header};
use kube::{
    Client, Resource,
    api::{DynamicObject, ListParams, Patch, PatchParams, PostParams},
    client::Body,
};

use super::{
    controller_rights::ControllerRights,
    error::{describe, found},
    requests::{api, list_pages},
};
use crate::{
    framework::{Backend, Cause, DryRunReply, DryRunner, PREFLIGHT_MANAGER},
    json::Object,
    objects::{Kind, Stored, is_dns_label, is_path_segment},
    review::User,
};

/// The `fieldManager` of the dry runs that a command sends for its user.
const COMMAND_MANAGER: &str = "poolgate-command";

pub(crate) struct Live {
    client: Client,
    controllers: ControllerRights,
}

impl Live {
    pub fn new(client: Client) -> Self {
        Self { client, controllers: ControllerRights::default() }
    }
}

#[async_trait]
impl Backend for Live {
    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Stored>, Cause> {
        found(api(&self.client, &kind.resource(), namespace).get(name).await).map_err(|error| describe(&error).into())
    }

    async fn list(&self, kind: Kind, namespace: Option<&str>, labels: &str) -> Result<Vec<Stored>, Cause> {
        let api = api(&self.client, &kind.resource(), namespace.unwrap_or_default());
        list_pages(api, ListParams::default().labels(labels))
            .try_concat()
            .await
            .map_err(|error| describe(&error).into())
    }

    async fn is_controller_of(&self, user: &User, kind: Kind, namespace: &str) -> Result<bool, Cause> {
        self.controllers.has(&self.client, user, kind, namespace).await.map_err(|error| describe(&error).into())
    }
}

#[async_trait]
impl DryRunner for Live {
    async fn dry_run(&self, kind: Kind, namespace: &str, object: Vec<u8>) -> Result<DryRunReply, Cause> {
        if !is_dns_label(namespace) {
            return Err("no namespace can have this name".into());
        }
        let options = format!("dryRun=All&fieldValidation=Warn&fieldManager={PREFLIGHT_MANAGER}&timeout=9s");
        let collection = DynamicObject::url_path(&kind.resource(), Some(namespace));
        let request = Request::post(format!("{collection}?{options}"))
            .header(header::CONTENT_TYPE, "application/json")
            .body(object.into())?;
        reply_to(&self.client, request).await
    }
}

/// Applies an object with `dryRun=All`, over whatever others have set in it.
pub(crate) async fn dry_run_apply(client: &Client, kind: Kind, object: &Object) -> Result<DryRunReply, Cause> {
    let params = PatchParams::apply(COMMAND_MANAGER).force().dry_run();
    let request = collection(kind, object)?.patch(object.meta("name"), &params, &Patch::Apply(object.json()))?;
    reply_to(client, request.map(Into::into)).await
}

/// Creates an object with `dryRun=All`. Admission comes first, and only then is a name found to be taken.
pub(crate) async fn dry_run_create(client: &Client, kind: Kind, object: &Object) -> Result<DryRunReply, Cause> {
    let params = PostParams { dry_run: true, field_manager: Some(COMMAND_MANAGER.into()) };
    let request = collection(kind, object)?.create(&params, serde_json::to_vec(object.json())?)?;
    reply_to(client, request.map(Into::into)).await
}

fn collection(kind: Kind, object: &Object) -> Result<kube::core::Request, Cause> {
    let namespace = object.meta("namespace");
    if !is_dns_label(namespace) || !is_path_segment(object.meta("name")) {
        return Err("no object can have this name".into());
    }
    Ok(kube::core::Request::new(DynamicObject::url_path(&kind.resource(), Some(namespace))))
}

/// kube's own calls drop the warnings.
async fn reply_to(client: &Client, request: Request<Body>) -> Result<DryRunReply, Cause> {
    let (head, body) = client.send(request).await.map_err(|error| describe(&error))?.into_parts();
    let body = body.collect_bytes().await.map_err(|error| describe(&error))?;
    // The API server writes each as a quoted string with no control character, which is JSON too.
    let warnings = head.headers.get_all(header::WARNING).into_iter();
    let warnings = warnings.filter_map(|line| serde_json::from_slice(line.as_bytes().strip_prefix(b"299 - ")?).ok());
    Ok(DryRunReply { code: head.status.as_u16(), body: String::from_utf8(body.into())?, warnings: warnings.collect() })
}
