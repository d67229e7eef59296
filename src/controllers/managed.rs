//! Renders ManagedResources from live objects, and applies the result.
//!
//! Invariants: every read and write is made as the resource's ServiceAccount. Nothing is rendered
//! while a cache is not in step with the cluster, because an empty context could delete things.
//! An output is read whole before any of it is applied.

mod apply;
mod caches;
mod reconciler;
pub(crate) mod render;
mod standing;

use std::sync::Arc;

use kube::{Client, runtime::watcher};

use super::{crew::Crew, report::Reporter};
use crate::{
    cluster::Watched,
    crds::managed::ManagedResource,
    framework::Handle,
    jsonnet::Workers,
    objects::{Kind, Stored},
};

/// These are apart from the workers of admissions, so that rendering never delays a review.
const WORKERS: usize = 2;

#[derive(Clone)]
pub(crate) struct ManagedResources {
    pub client: Client,
    /// For the same cluster, with no credentials.
    pub anonymous: Client,
    pub handle: Handle,
    /// poolgate's own namespace.
    pub home: String,
}

struct Shared {
    settings: ManagedResources,
    workers: Workers,
    reporter: Reporter,
}

/// The type of a failure, as `status.status` gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultType {
    ServiceAccount,
    /// Transient: it brings no event and no error in the log.
    WaitingForCacheSync,
    DependencyConfiguration,
    ControllerInstantiation,
    Template,
    TemplateReturn,
    Apply,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}: {message}", kind.as_str())]
pub(crate) struct Fault {
    kind: FaultType,
    message: String,
}

impl FaultType {
    fn as_str(self) -> &'static str {
        match self {
            Self::ServiceAccount => "ServiceAccountError",
            Self::WaitingForCacheSync => "WaitingForCacheSync",
            Self::DependencyConfiguration => "DependencyConfigurationError",
            Self::ControllerInstantiation => "ControllerInstantiationError",
            Self::Template => "TemplateError",
            Self::TemplateReturn => "TemplateReturnError",
            Self::Apply => "ApplyError",
        }
    }

    fn of(self, message: impl ToString) -> Fault {
        Fault { kind: self, message: message.to_string() }
    }
}

impl ManagedResources {
    pub async fn run(self) {
        let mut watched = Watched::start(&self.client, Kind::MANAGED, "", watcher::Config::default());
        let shared =
            Arc::new(Shared { workers: Workers::new(WORKERS), reporter: Reporter::new(&self.client), settings: self });
        let mut crew = Crew::new("managed-resources");
        loop {
            let (shared, wiring) = (shared.clone(), |stored: &Stored| {
                stored.decode::<ManagedResource>().and_then(|resource| resource.spec.wiring())
            });
            crew.assign(watched.current().await, wiring, move |resource| reconciler::run(shared.clone(), resource));
            if watched.objects.changed().await.is_err() {
                return;
            }
        }
    }
}
