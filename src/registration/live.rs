//! What every replica knows of the webhook configurations.
//!
//! Invariant: a path is refused only after a read that began later than its request. So a watch that is behind fails
//! no call.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use k8s_openapi::jiff::Timestamp;
use kube::{
    Client,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::{
    sync::{Mutex, Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::keys::{EXPOSED_ANNOTATION, PathKeys};
use crate::{
    cluster,
    cluster::{NAME, Watched},
    framework::Phase,
    metrics::METRICS,
    objects::{Kind, Stored},
};

pub(crate) const PHASES: [Phase; 2] = [Phase::Mutate, Phase::Validate];

const REQUEST: Duration = Duration::from_secs(3);
/// Anyone can ask for an unknown path, so the reads that this causes are shared and spaced out.
const BETWEEN_READS: Duration = Duration::from_millis(200);
const BETWEEN_MARKS: Duration = Duration::from_secs(1);

pub(crate) fn kind(phase: Phase) -> Kind {
    const GROUP: &str = "admissionregistration.k8s.io/v1";
    match phase {
        Phase::Mutate => Kind::new(GROUP, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
        Phase::Validate => Kind::new(GROUP, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"),
    }
}

/// In the order of [`PHASES`]. `None` for one that does not exist.
type Configurations = Vec<Option<PathKeys>>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unverified {
    #[error("this server takes reviews only at the secret paths in the webhook configurations named {NAME}")]
    Forged,
    #[error("the webhook configurations cannot be read, so the path cannot be verified; try again")]
    Unreadable,
}

pub(crate) struct Registration {
    client: Client,
    /// Empty until they have been listed.
    watched: watch::Sender<Configurations>,
    /// When the last live read began, and what it gave.
    last_read: Mutex<(Instant, Option<Configurations>)>,
    is_complete: watch::Sender<bool>,
    exposures: Notify,
}

impl Registration {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            watched: watch::Sender::default(),
            last_read: Mutex::new((Instant::now(), None)),
            is_complete: watch::Sender::default(),
            exposures: Notify::new(),
        }
    }

    /// Never returns. `client` is for the runtime that this runs on.
    pub async fn follow(self: Arc<Self>, client: Client) {
        tokio::join!(self.watch(&client), self.mark_exposed_keys(&client));
    }

    /// Waits for the first listing. Returns whether there is any configuration.
    pub async fn synced(&self) -> bool {
        let mut watched = self.watched.subscribe();
        watched.wait_for(|listed| !listed.is_empty()).await.is_ok_and(|listed| listed.iter().any(Option::is_some))
    }

    /// Whether both configurations exist.
    pub fn is_complete(&self) -> watch::Receiver<bool> {
        self.is_complete.subscribe()
    }

    pub fn has_plain_paths(&self) -> bool {
        self.watched.borrow().iter().flatten().any(PathKeys::has_plain_paths)
    }

    /// Says that a call may have failed, and so has shown its path to a tenant.
    pub fn report_exposure(&self) {
        self.exposures.notify_one();
    }

    /// The route of `path`, if it is one that only the API server knows.
    pub async fn verify<'p>(&self, path: &'p str) -> Result<&'p str, Unverified> {
        if let Some(route) = route(&self.watched.borrow(), path) {
            return Ok(route);
        }
        let asked = Instant::now();
        let mut watched = self.watched.subscribe();
        let seen = async { watched.wait_for(|now| route(now, path).is_some()).await.ok().map(|now| now.clone()) };
        let current = tokio::select! {
            Some(seen) = seen => seen,
            read = self.read_after(asked) => read.ok_or(Unverified::Unreadable)?,
        };
        route(&current, path).ok_or(Unverified::Forged)
    }

    async fn read_after(&self, asked: Instant) -> Option<Configurations> {
        let mut last = self.last_read.lock().await;
        if last.0 <= asked {
            sleep_until(last.0 + BETWEEN_READS).await;
            let began = Instant::now();
            let read = async |phase| {
                let found = cluster::api(&self.client, &kind(phase).resource(), "").get_opt(NAME).await;
                found.map(|found| found.as_ref().map(keys_of))
            };
            *last = (began, timeout(REQUEST, try_join_all(PHASES.map(read))).await.ok().and_then(Result::ok));
        }
        last.1.clone()
    }

    async fn watch(&self, client: &Client) {
        let [mut mutating, mut validating] = PHASES.map(|phase| Watched::one(client, kind(phase), "", NAME));
        loop {
            let stored = [mutating.current().await, validating.current().await];
            let current: Configurations = stored.iter().map(|found| found.first().map(|own| keys_of(own))).collect();
            for (label, keys) in ["mutating", "validating"].into_iter().zip(&current) {
                METRICS.webhooks_registered.get_or_create(&[("configuration", label)]).set(keys.is_some().into());
            }
            let is_complete = current.iter().all(Option::is_some);
            self.is_complete.send_if_modified(|was| std::mem::replace(was, is_complete) != is_complete);
            self.watched.send_replace(current);
            tokio::select! {
                _ = mutating.objects.changed() => {}
                _ = validating.objects.changed() => {}
            }
        }
    }

    /// The leader replaces a key that is marked.
    async fn mark_exposed_keys(&self, client: &Client) {
        loop {
            self.exposures.notified().await;
            // The watch may have yet to bring the key that the call has used.
            let current = self.read_after(Instant::now()).await;
            if current.is_none() {
                self.report_exposure();
            }
            for (phase, keys) in PHASES.into_iter().zip(current.unwrap_or_default()) {
                let Some(exposure) = keys.and_then(|keys| keys.exposure()) else { continue };
                let patch = Patch::Merge(json!({"metadata": {"annotations": {EXPOSED_ANNOTATION: exposure}}}));
                let api = cluster::api(client, &kind(phase).resource(), "");
                if let Err(error) = cluster::found(api.patch(NAME, &PatchParams::default(), &patch).await) {
                    tracing::warn!(error = cluster::describe(&error), "cannot ask for new secret paths; trying again");
                    self.report_exposure();
                }
            }
            sleep(BETWEEN_MARKS).await;
        }
    }
}

fn keys_of(configuration: &Stored) -> PathKeys {
    PathKeys::of(&configuration.parse().unwrap_or_default())
}

fn route<'p>(configurations: &Configurations, path: &'p str) -> Option<&'p str> {
    let now = Timestamp::now();
    // A token is taken off even while the other configuration has plain paths.
    configurations.iter().flatten().filter_map(|keys| keys.route(path, now)).min_by_key(|route| route.len())
}
