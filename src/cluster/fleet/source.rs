//! Where a fleet's members come from.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream, stream::BoxStream};
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, api::ListParams, runtime::watcher};

use crate::{
    cluster,
    cluster::watch::Watched,
    manifest,
    objects::{Kind, Stored},
};

const CLUSTER_LABEL: &str = "poolgate.dev/cluster";

/// Names the members of a [`Fleet`](super::Fleet).
pub trait MemberSource: Send + Sync + 'static {
    /// Every member's kubeconfig, by name: first those that exist now, and then all of them again
    /// after each change. Exec plugins, auth providers and file paths in them are refused.
    fn kubeconfigs(&self) -> BoxStream<'static, BTreeMap<String, String>>;
}

impl MemberSource for Arc<dyn MemberSource> {
    fn kubeconfigs(&self) -> BoxStream<'static, BTreeMap<String, String>> {
        self.as_ref().kubeconfigs()
    }
}

/// Members that never change.
impl MemberSource for BTreeMap<String, String> {
    fn kubeconfigs(&self) -> BoxStream<'static, Self> {
        stream::iter([self.clone()]).boxed()
    }
}

/// The Secrets of one namespace that have the label `poolgate.dev/cluster: NAME`, with a kubeconfig
/// under the key `value`.
pub struct Secrets {
    client: Client,
    namespace: String,
}

impl Secrets {
    /// `client` needs `list` and `watch` on the namespace's Secrets.
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { client, namespace: namespace.to_owned() }
    }

    /// Reads them once, so that a lack of rights is an error and not a wait.
    pub(crate) async fn once(&self) -> kube::Result<BTreeMap<String, String>> {
        let api = cluster::api(&self.client, &Kind::SECRET.resource(), &self.namespace);
        Ok(kubeconfigs(api.list(&ListParams::default().labels(CLUSTER_LABEL)).await?.iter()))
    }
}

impl MemberSource for Secrets {
    fn kubeconfigs(&self) -> BoxStream<'static, BTreeMap<String, String>> {
        let watched = Watched::start(
            &self.client,
            Kind::SECRET,
            &self.namespace,
            watcher::Config::default().labels(CLUSTER_LABEL),
        );
        let next = |(mut watched, is_first): (Watched, bool)| async move {
            if !is_first {
                watched.objects.changed().await.ok()?;
            }
            Some((kubeconfigs(watched.current().await.iter().map(AsRef::as_ref)), (watched, false)))
        };
        stream::unfold((watched, true), next).boxed()
    }
}

fn kubeconfigs<'a>(secrets: impl Iterator<Item = &'a Stored>) -> BTreeMap<String, String> {
    let mut members = BTreeMap::new();
    for secret in secrets {
        let value = secret.parse::<Secret>().ok().and_then(|secret| secret.data?.remove("value"));
        let text = value.and_then(|value| Some(manifest::decode(&value.0).ok()?.into_owned()));
        match (secret.labels().get(CLUSTER_LABEL).filter(|name| !name.is_empty() && !members.contains_key(*name)), text)
        {
            (Some(name), Some(text)) => drop(members.insert(name.clone(), text)),
            (None, _) => tracing::warn!(
                secret = secret.name(),
                "ignored: its label {CLUSTER_LABEL} is empty, or another Secret has the same"
            ),
            (_, None) => tracing::warn!(secret = secret.name(), "ignored: it has no kubeconfig under the key `value`"),
        }
    }
    members
}
