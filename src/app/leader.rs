//! What runs only on the replica that holds the Lease.

use std::{sync::Arc, time::Duration};

use futures::future::{BoxFuture, join_all};
use kube::Client;
use tokio::{runtime, sync::watch};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    cluster::{Definitions, fleet::MemberSource, lease::Elector},
    controllers::{
        admissions::AdmissionController,
        managed::ManagedResourceController,
        namespaces::NamespaceLabels,
        nodes::{NodeController, NodeSettings},
        pools::PoolController,
        reports::ReportController,
        supervised,
        webhooks::{WebhookController, entries::Target},
        workloads::WorkloadAccess,
    },
    engine::Manager,
    jsonnet::Admissions,
    pki::Serving,
    quota::{QuotaController, ViewController},
    registration::Registration,
};

#[derive(Clone)]
pub(crate) struct Leadership {
    pub lease_duration: Duration,
    pub webhook_owner: Option<String>,
    pub path_lifetime: Duration,
    pub reservation_ttl: Duration,
    pub optional: Optional,
}

/// The controllers that are off by default.
#[derive(Clone)]
pub(crate) struct Optional {
    pub pools: bool,
    pub managed_resources: bool,
    pub reports: bool,
    pub nodes: Option<NodeSettings>,
    /// This one runs on every replica.
    pub fleet: bool,
    pub member_source: Option<Arc<dyn MemberSource>>,
}

pub(super) struct Parts {
    pub client: Client,
    /// With no credentials.
    pub anonymous: Client,
    pub lease: Client,
    pub definitions: Definitions,
    pub namespace: String,
    pub target: Option<Arc<Target>>,
    /// There is one if there is a target.
    pub registration: Option<Arc<Registration>>,
    pub shutdown_delay: Duration,
    pub manager: watch::Receiver<Arc<Manager>>,
    pub admissions: Arc<Admissions>,
    pub serving: Serving,
    pub is_leader: watch::Sender<bool>,
}

/// Stands for election until `leaving`, and then hands the Lease over.
pub(super) async fn campaign(
    settings: Leadership,
    parts: Parts,
    background: runtime::Handle,
    leaving: CancellationToken,
) {
    let mut elector = Elector::new(&parts.lease, &parts.namespace, settings.lease_duration);
    let term = || async {
        let _leading = Leading::begin(&parts.is_leader);
        join_all(
            controllers(&settings, &parts)
                .into_iter()
                .map(|controller| AbortOnDropHandle::new(background.spawn(controller))),
        )
        .await;
    };
    // Whoever registered plain paths may not know secret ones, and so leads for as long as it serves.
    let head_start = || match &parts.registration {
        Some(registration) if registration.has_plain_paths() => settings.lease_duration / 2 + parts.shutdown_delay,
        _ => Duration::ZERO,
    };
    leaving.run_until_cancelled(elector.lead(head_start, term)).await;
    elector.release().await;
}

fn controllers(settings: &Leadership, parts: &Parts) -> Vec<BoxFuture<'static, ()>> {
    let client = &parts.client;
    let manager = &parts.manager;
    let is_registered = parts.registration.as_ref().map_or_else(|| watch::channel(true).1, |own| own.is_complete());
    let routed = watch::Sender::default();
    let counter = QuotaController {
        client: client.clone(),
        manager: manager.clone(),
        routed: parts.target.as_ref().map(|_| routed.subscribe()),
        reservation_ttl: settings.reservation_ttl,
        is_registered: is_registered.clone(),
    };
    let cache = manager.borrow().handle().cache().clone();
    let views = ViewController { client: client.clone(), cache: cache.clone(), home: parts.namespace.clone() };
    let mut all = vec![supervised("quota", counter, QuotaController::run)];
    all.push(supervised("quota-views", views, ViewController::run));
    let access =
        WorkloadAccess { client: client.clone(), definitions: parts.definitions.clone(), manager: manager.clone() };
    all.push(supervised("workloads", access, WorkloadAccess::run));
    let labels = NamespaceLabels { client: client.clone(), cache: cache.clone() };
    all.push(supervised("namespaces", labels, NamespaceLabels::run));
    if let Some(target) = parts.target.clone() {
        let webhooks = WebhookController {
            client: client.clone(),
            target,
            owner: settings.webhook_owner.clone(),
            path_lifetime: settings.path_lifetime,
            manager: manager.clone(),
            serving: parts.serving.clone(),
            wanted: watch::Sender::default(),
            registered: watch::Sender::default(),
            routed,
        };
        all.push(supervised(
            "admissions",
            AdmissionController {
                webhooks: webhooks.clone(),
                admissions: parts.admissions.clone(),
                cache,
                is_registered,
            },
            AdmissionController::run,
        ));
        all.push(supervised("webhooks", webhooks, WebhookController::run));
    }
    if settings.optional.pools {
        all.push(supervised(
            "pools",
            PoolController { client: client.clone(), manager: manager.clone() },
            PoolController::run,
        ));
    }
    if settings.optional.managed_resources {
        let anonymous = parts.anonymous.clone();
        let handle = manager.borrow().handle().clone();
        let managed =
            ManagedResourceController { client: client.clone(), anonymous, handle, home: parts.namespace.clone() };
        all.push(supervised("managed-resources", managed, ManagedResourceController::run));
    }
    if settings.optional.reports {
        let reports =
            ReportController { client: client.clone(), manager: manager.clone(), home: parts.namespace.clone() };
        all.push(supervised("reports", reports, ReportController::run));
    }
    if let Some(settings) = settings.optional.nodes.clone() {
        all.push(supervised("nodes", NodeController { client: client.clone(), settings }, NodeController::run));
    }
    all
}

/// Holds the flag up for as long as it lives.
struct Leading<'a>(&'a watch::Sender<bool>);

impl<'a> Leading<'a> {
    fn begin(flag: &'a watch::Sender<bool>) -> Self {
        flag.send_replace(true);
        Self(flag)
    }
}

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.0.send_replace(false);
    }
}
