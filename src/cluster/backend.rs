//! Live reads and dry runs, for what a cache cannot answer.

use async_trait::async_trait;
use futures::TryStreamExt;
use hyper::{Request, header};
use kube::{
    Client, Resource,
    api::{DynamicObject, ListParams},
};

use super::{
    error::{describe, found},
    requests::{api, list_pages},
};
use crate::{
    framework::{Backend, Cause, DryRunReply, DryRunner, PREFLIGHT_MANAGER},
    objects::{Kind, Stored, is_dns_label},
};

pub(crate) struct Live {
    client: Client,
}

impl Live {
    pub fn new(client: Client) -> Self {
        Self { client }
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
}

#[async_trait]
impl DryRunner for Live {
    /// kube's own `create` drops the warnings.
    async fn dry_run(&self, kind: Kind, namespace: &str, object: Vec<u8>) -> Result<DryRunReply, Cause> {
        if !is_dns_label(namespace) {
            return Err("no namespace can have this name".into());
        }
        let options = format!("dryRun=All&fieldValidation=Warn&fieldManager={PREFLIGHT_MANAGER}&timeout=9s");
        let collection = DynamicObject::url_path(&kind.resource(), Some(namespace));
        let request = Request::post(format!("{collection}?{options}"))
            .header(header::CONTENT_TYPE, "application/json")
            .body(object.into())?;
        let (head, body) = self.client.send(request).await.map_err(|error| describe(&error))?.into_parts();
        let body = body.collect_bytes().await.map_err(|error| describe(&error))?;
        // The API server writes each as a quoted string with no control character, which is JSON too.
        let warnings = head.headers.get_all(header::WARNING).into_iter();
        let warnings =
            warnings.filter_map(|line| serde_json::from_slice(line.as_bytes().strip_prefix(b"299 - ")?).ok());
        Ok(DryRunReply {
            code: head.status.as_u16(),
            body: String::from_utf8(body.into())?,
            warnings: warnings.collect(),
        })
    }
}
