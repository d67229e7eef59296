//! A plugin's view of the cluster. It is no Kubernetes client, so the same plugin runs on files.

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use serde_json::Value;
use tokio::time::timeout;

use super::{
    call::Call,
    dry_run::DryRunner,
    error::{Cause, Error},
};
use crate::{
    json::{Object, text},
    objects::{
        Kind, Membership, NAMESPACE_LABEL, POOL_LABEL, PodSummary, Pool, Stored, is_cluster_scoped, is_dns_name,
        is_path_segment, selector::Labels,
    },
    review::User,
    store::{Cache, Reach},
};

const LIVE_READ: Duration = Duration::from_secs(3);
const ACCESS_REVIEW: Kind = Kind::new("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews");

/// The API server, for what the cache cannot answer.
#[async_trait]
pub(crate) trait Backend: DryRunner {
    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Stored>, Cause>;
    async fn list(&self, kind: Kind, namespace: Option<&str>, labels: &str) -> Result<Vec<Stored>, Cause>;
    async fn is_controller_of(&self, user: &User, kind: Kind, namespace: &str) -> Result<bool, Cause>;
}

/// The rest of a fleet.
#[async_trait]
pub(crate) trait OtherClusters: Send + Sync {
    /// How many of the workload's replicas fit in each of them.
    async fn room(&self, call: &Call, pool: &Pool) -> Vec<(String, u32)>;
}

/// Read access to the cluster, or to the files that stand in for it. Cloning is cheap.
///
/// To log, use the `tracing` crate.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

struct Shared {
    cache: Arc<Cache>,
    backend: Option<Box<dyn Backend>>,
    /// Over files, what answers dry runs in the backend's place.
    dry_runner: Option<Arc<dyn DryRunner>>,
    other_clusters: Option<Arc<dyn OtherClusters>>,
}

impl Handle {
    /// A cluster that holds just these objects, for tests. Those that need a namespace and name none
    /// are in `default`.
    pub fn with_objects(objects: impl IntoIterator<Item = Value>) -> Result<Self, Error> {
        let cache = Cache::offline();
        for mut object in objects.into_iter().map(Object::new) {
            if !is_cluster_scoped(object.view().get("apiVersion").text(), object.view().get("kind").text()) {
                object.fill("metadata.namespace", "default");
            }
            let object = object.json();
            let stored = Stored::from_value(object).map_err(|error| error.to_string());
            stored
                .and_then(|stored| cache.insert(text(&object["apiVersion"]), text(&object["kind"]), stored))
                .map_err(Error::invalid_spec)?;
        }
        Ok(Self::new(Arc::new(cache), None))
    }

    pub(crate) fn new(cache: Arc<Cache>, backend: Option<Box<dyn Backend>>) -> Self {
        Self(Arc::new(Shared { cache, backend, dry_runner: None, other_clusters: None }))
    }

    pub(crate) fn in_fleet(cache: Arc<Cache>, backend: Box<dyn Backend>, others: Arc<dyn OtherClusters>) -> Self {
        Self(Arc::new(Shared { cache, backend: Some(backend), dry_runner: None, other_clusters: Some(others) }))
    }

    pub(crate) fn over_files(cache: Arc<Cache>, dry_runner: Arc<dyn DryRunner>) -> Self {
        Self(Arc::new(Shared { cache, backend: None, dry_runner: Some(dry_runner), other_clusters: None }))
    }

    /// Keeps every object of `kind` in memory, so that reads of it cost no request. Call this from
    /// [`Plugin::start`](crate::Plugin::start); no hook runs until the objects have been listed.
    ///
    /// poolgate's ServiceAccount needs `get`, `list` and `watch` on the kind.
    pub fn watch(&self, kind: Kind) {
        self.cache().want(kind);
    }

    /// One object, from the cache or else by one live read. `namespace` is empty for a
    /// cluster-scoped kind.
    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Object>, Error> {
        self.stored(kind, namespace, name).await?.map(|stored| parse(kind, &stored)).transpose()
    }

    /// The objects in one namespace, or in all. A kind that is not watched is listed live, as pods
    /// and nodes always are.
    pub async fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<Object>, Error> {
        self.select(kind, namespace, "").await?.iter().map(|stored| parse(kind, stored)).collect()
    }

    /// The pool's pods that have not finished. They are listed live unless pods are watched.
    pub async fn pods_of(&self, pool: &Pool) -> Result<Vec<Arc<PodSummary>>, Error> {
        let Some(name) = pool.name().filter(|name| is_dns_name(name)) else { return Ok(Vec::new()) };
        let namespace = pool.namespace();
        if self.cache().is_synced(Kind::POD) {
            return Ok(self.cache().pods().of_workload(namespace, pool));
        }
        let labels = match pool.layout().membership {
            Membership::PoolLabel if name.len() > 63 => return Ok(Vec::new()),
            Membership::PoolLabel => format!("{POOL_LABEL}={name}"),
            Membership::WarmPoolLabel | Membership::Owner => String::new(),
        };
        let pods = self.list_live(Kind::POD, Some(namespace), &labels).await?;
        let summaries = pods.iter().filter_map(|pod| PodSummary::of(pod).ok()?);
        Ok(summaries.filter(PodSummary::belonging_to(pool)).map(Arc::new).collect())
    }

    /// The objects with these labels, unparsed. `labels` may be ignored, so check what comes back.
    pub(crate) async fn select(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        labels: &str,
    ) -> Result<Vec<Arc<Stored>>, Error> {
        if self.cache().holds(kind) {
            return Ok(self.cache().list(kind, namespace));
        }
        Ok(self.list_live(kind, namespace, labels).await?.into_iter().map(Arc::new).collect())
    }

    pub(crate) fn cache(&self) -> &Arc<Cache> {
        &self.0.cache
    }

    pub(crate) fn backend(&self) -> Option<&dyn Backend> {
        self.0.backend.as_deref()
    }

    pub(crate) fn dry_runner(&self) -> Option<&dyn DryRunner> {
        match self.backend() {
            Some(backend) => Some(backend),
            None => self.0.dry_runner.as_deref(),
        }
    }

    pub(crate) fn other_clusters(&self) -> Option<&dyn OtherClusters> {
        self.0.other_clusters.as_deref()
    }

    /// A cache miss is never a verdict: the object may have been created a moment ago.
    pub(crate) async fn stored(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Arc<Stored>>, Error> {
        match self.cache().get(kind, namespace, name) {
            Some(stored) => Ok(Some(stored)),
            None if self.cache().reach(kind) == Reach::Nothing => Ok(None),
            None => self.fetch(kind, namespace, name).await,
        }
    }

    /// The object as the API server has it now.
    pub(crate) async fn fetch(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Arc<Stored>>, Error> {
        let Some(backend) = self.backend() else { return Ok(self.cache().get(kind, namespace, name)) };
        if name.is_empty() || !is_path_segment(name) || !is_path_segment(namespace) {
            return Ok(None);
        }
        Ok(bounded(kind, backend.get(kind, namespace, name)).await?.map(Arc::new))
    }

    /// Whether a user has the rights of a controller over a kind. Files may be a copy of what controllers wrote.
    pub(crate) async fn is_controller_of(&self, user: &User, kind: Kind, namespace: &str) -> Result<bool, Error> {
        let Some(backend) = self.backend() else { return Ok(true) };
        bounded(ACCESS_REVIEW, backend.is_controller_of(user, kind, namespace)).await
    }

    pub(crate) async fn namespace_labels(&self, namespace: &str) -> Result<Labels, Error> {
        let stored = self.stored(Kind::NAMESPACE, "", namespace).await?;
        let mut labels = stored.map(|stored| stored.labels().clone()).unwrap_or_default();
        labels.insert(NAMESPACE_LABEL.into(), namespace.into());
        Ok(labels)
    }

    async fn list_live(&self, kind: Kind, namespace: Option<&str>, labels: &str) -> Result<Vec<Stored>, Error> {
        match self.backend() {
            Some(backend) if namespace.is_none_or(is_path_segment) => {
                bounded(kind, backend.list(kind, namespace, labels)).await
            }
            _ => Ok(Vec::new()),
        }
    }
}

async fn bounded<T>(kind: Kind, read: impl Future<Output = Result<T, Cause>>) -> Result<T, Error> {
    let result = timeout(LIVE_READ, read).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    result.map_err(|cause| {
        Error::internal(format!("cannot read {} from the API server; try again", kind.plural)).with_cause(cause)
    })
}

fn parse(kind: Kind, stored: &Stored) -> Result<Object, Error> {
    stored.object().map_err(|error| Error::internal(format!("cannot read {kind} {}: {error}", stored.name())))
}

impl Default for Handle {
    /// An empty cluster.
    fn default() -> Self {
        Self::new(Arc::new(Cache::offline()), None)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
