//! Reads the objects that a workload refers to.
//!
//! They are read live, unless a quota has their kind watched anyway. So a cluster pays only for the kinds that it uses.

use std::sync::Arc;

use crate::{
    framework::{Error, Handle},
    json::{Object, Path, quote},
    metrics::METRICS,
    objects::{Kind, Stored},
    scheduling,
};

#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub handle: &'a Handle,
    /// Empty for a cluster-scoped kind.
    pub namespace: &'a str,
}

/// Why the pods of an object are not judged.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unresolved {
    #[error("{field}: {title} does not exist yet, so the pods are not judged until they are created")]
    Missing { field: Path, title: String },
    #[error("{field}: {title} cannot be read, so the pods are not judged until they are created; see poolgate's log")]
    Unreadable { field: Path, title: String },
    #[error("{field}: {title} has no pod template, so the pods are not judged until they are created")]
    Empty { field: Path, title: String },
}

pub(super) fn title(kind: Kind, name: &str) -> String {
    format!("the {kind} {}", quote(name))
}

impl Reader<'_> {
    /// A review that reads an object with more bytes than this is a costly one.
    pub const SMALL: usize = 16 << 10;

    /// Tries each version of a kind in turn, since a cluster may serve either.
    pub(super) async fn follow(self, field: &Path, versions: &[Kind], name: &str) -> Result<Object, Unresolved> {
        let title = title(versions[0], name);
        for &kind in versions {
            match self.get(kind, name).await.map(|found| found.map(|stored| stored.object())) {
                Ok(None) => {}
                Ok(Some(Ok(object))) => return Ok(object),
                Ok(Some(Err(_))) | Err(_) => return Err(Unresolved::Unreadable { field: field.clone(), title }),
            }
        }
        Err(Unresolved::Missing { field: field.clone(), title })
    }

    pub(super) async fn get(self, kind: Kind, name: &str) -> Result<Option<Arc<Stored>>, Error> {
        let found =
            self.handle.stored(kind, self.namespace, name).await.inspect_err(|error| Self::report(kind, error))?;
        if found.as_ref().is_some_and(|stored| stored.text().len() > Self::SMALL) {
            scheduling::mark_costly().await;
        }
        Ok(found)
    }

    /// `labels` may be ignored, so check what comes back.
    pub(super) async fn list(self, kind: Kind, labels: &str) -> Result<Vec<Arc<Stored>>, Error> {
        scheduling::mark_costly().await;
        let namespace = Some(self.namespace).filter(|namespace| !namespace.is_empty());
        self.handle.select(kind, namespace, labels).await.inspect_err(|error| Self::report(kind, error))
    }

    /// Logs and counts a read that failed.
    pub fn report(kind: Kind, error: &Error) {
        METRICS.workload_read_errors.get_or_create(&[("kind", kind.name)]).inc();
        let cause = std::error::Error::source(error).map(ToString::to_string);
        tracing::warn!(%kind, cause, "cannot read a workload");
    }
}
