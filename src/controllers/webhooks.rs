//! Keeps the two webhook configurations in step with the plugins, the admissions and the CA, and renews their
//! secret paths.
//!
//! It writes nothing when nothing differs, nothing while the Lease is paused, and nothing once the
//! owner has gone. It never deletes a configuration.

mod drift;
pub(crate) mod entries;
mod routes;
mod routine;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use drift::Sources;
use entries::{DynamicEntries, Target, Trust};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Client,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};

use crate::{
    cluster,
    cluster::{Backoff, NAME, ReconcileError, Watched, lease},
    engine::Manager,
    objects::{ENFORCE_LABEL, Kind, Stored, excluded_namespaces},
    pki::Serving,
    quota::NamespaceTerms,
    registration::{PHASES, PathKeys, kind},
    workloads::Scope,
};

const CLUSTER_ROLE: Kind = Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles");
/// While a write is held back, how often to look again.
const HELD: Duration = Duration::from_secs(1);
/// More writes than this in `FIGHT` mean that someone is undoing them, and we slow down.
const CALM_WRITES: usize = 20;
const FIGHT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct WebhookController {
    pub client: Client,
    pub target: Arc<Target>,
    pub owner: Option<String>,
    pub path_lifetime: Duration,
    pub manager: watch::Receiver<Arc<Manager>>,
    pub serving: Serving,
    /// `None` until the admissions have been listed.
    pub wanted: watch::Sender<Option<Arc<DynamicEntries>>>,
    /// The value of `wanted` that the configurations were last seen to hold.
    pub registered: watch::Sender<Option<Arc<DynamicEntries>>>,
    /// The namespaces of quotas that they were last seen to cover.
    pub routed: watch::Sender<NamespaceTerms>,
}

impl WebhookController {
    pub async fn run(mut self) {
        let [mut mutating, mut validating] = PHASES.map(|phase| Watched::one(&self.client, kind(phase), "", NAME));
        let mut identity = self.serving.subscribe();
        let mut wanted = self.wanted.subscribe();
        let mut quota_specs = NamespaceTerms::changes(&self.manager.borrow());
        let mut namespaces = self.manager.borrow().handle().cache().changes(Kind::NAMESPACE);
        let mut backoff = Backoff::new("webhooks");
        let mut writes = VecDeque::new();
        let mut said = None;
        loop {
            let live = [mutating.current().await, validating.current().await]
                .map(|found| found.first().and_then(|stored| stored.parse().ok()));
            let Ok(dynamic) = wanted.wait_for(Option::is_some).await.map(|entries| entries.clone().unwrap_or_default())
            else {
                return;
            };
            let manager = self.manager.borrow_and_update().clone();
            let ca = identity.borrow_and_update().as_ref().map(|identity| identity.ca_bundle.clone());

            let time_left = |live| PathKeys::of(live).time_left(self.path_lifetime, Timestamp::now());
            let renewal = live.iter().flatten().map(time_left).min();
            let quotas = NamespaceTerms::of(&manager);
            let sources = Sources { manager: &manager, dynamic: &dynamic, quotas: &quotas };
            let outcome = backoff.run(self.pass(sources, ca.as_deref(), live, &mut writes)).await;
            if let Some(held) = outcome {
                if said.replace(held) != Some(held) {
                    self.announce(&manager, held);
                }
                self.registered.send_replace(held.is_none().then_some(dynamic));
                self.routed.send_if_modified(|routed| std::mem::replace(routed, quotas.clone()) != quotas);
            }
            writes.retain(|at: &Instant| at.elapsed() < FIGHT);
            let least = if writes.len() > CALM_WRITES { Duration::from_secs(2) } else { Duration::from_millis(50) };
            let change = async {
                tokio::select! {
                    _ = mutating.objects.changed() => {}
                    _ = validating.objects.changed() => {}
                    _ = self.manager.changed() => {}
                    _ = identity.changed() => {}
                    _ = wanted.changed() => {}
                    _ = quota_specs.changed() => {}
                    _ = namespaces.changed(), if quotas.may_name_namespaces() => {}
                }
            };
            backoff.wait(least, outcome.flatten().map(|_| HELD).or(renewal), change).await;
        }
    }

    /// Returns why a write that is needed was held back.
    async fn pass(
        &self,
        sources: Sources<'_>,
        ca: Option<&str>,
        watched: [Option<Value>; 2],
        writes: &mut VecDeque<Instant>,
    ) -> Result<Option<&'static str>, ReconcileError> {
        for (phase, watched) in PHASES.into_iter().zip(watched) {
            let plan = |live: &Value| {
                let keys = PathKeys::of(live).renewed(self.path_lifetime, Timestamp::now());
                let keys = keys.map_err(|_| ReconcileError::other("the system gives no random numbers"));
                keys.map(|keys| drift::desired(&self.target, phase, sources, &Trust { ca, keys }, live))
            };
            let is_in_sync = |live: &Value, desired: &Value| drift::is_in_sync(live, desired, self.owner.as_deref());
            if let Some(watched) = watched
                && is_in_sync(&watched, &plan(&watched)?)
            {
                continue;
            }
            // The watch may not have caught up with our own last write.
            let api = cluster::api(&self.client, &kind(phase).resource(), "");
            let live =
                api.get_opt(NAME).await?.map_or(Ok(Value::Null), |live| live.parse()).map_err(ReconcileError::Other)?;
            let mut desired = plan(&live)?;
            if is_in_sync(&live, &desired) {
                continue;
            }
            if lease::is_paused(&self.client, &self.target.home).await? {
                return Ok(Some("paused by `poolgate unregister`; `poolgate unregister --undo` resumes"));
            }
            if let Some(owner) = &self.owner {
                let Some(reference) = self.owner_reference(owner).await? else {
                    return Ok(Some("the ClusterRole of --webhook-owner does not exist"));
                };
                desired["metadata"]["ownerReferences"] = json!([reference]);
            }

            writes.push_back(Instant::now());
            desired["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            let applied = api.patch(NAME, &PatchParams::apply(NAME).force(), &Patch::Apply(&desired)).await;
            let applied = match applied {
                // Another manager's fields can make the merged object invalid.
                Err(error) if cluster::code(&error) == Some(422) && !live.is_null() => live,
                applied => applied?.parse().map_err(ReconcileError::Other)?,
            };
            // An apply leaves alone what others have added, such as a matchCondition of `false`.
            if !is_in_sync(&applied, &desired) {
                let params = PostParams { field_manager: Some(NAME.into()), ..PostParams::default() };
                api.replace(NAME, &params, &Stored::from_value(&drift::replacement(applied, desired))?).await?;
            }
            tracing::info!(kind = kind(phase).name, "webhook configuration written");
        }
        Ok(None)
    }

    async fn owner_reference(&self, name: &str) -> Result<Option<Value>, ReconcileError> {
        let Some(role) = cluster::api(&self.client, &CLUSTER_ROLE.resource(), "").get_opt(name).await? else {
            return Ok(None);
        };
        let is_going = role.is_terminating();
        Ok((!is_going).then(|| json!({"apiVersion": CLUSTER_ROLE.api_version, "kind": CLUSTER_ROLE.name, "name": name, "uid": role.uid()})))
    }

    fn announce(&self, manager: &Manager, held: Option<&str>) {
        if let Some(why) = held {
            return tracing::warn!("the webhook configurations are not being written: {why}");
        }
        let names = |scope| {
            let families = manager.chain.workloads.families().filter(|family| family.scope == scope);
            families.map(|family| family.name).collect::<Vec<_>>().join(", ")
        };
        tracing::info!(
            "registered. In scope: the workloads [{}] with their pods, and in a namespace labelled {ENFORCE_LABEL}=true also \
             [{}] and every pod, but nothing in {}. To cover a namespace: kubectl label namespace NAME {ENFORCE_LABEL}=true",
            names(Scope::All),
            names(Scope::Enforced),
            excluded_namespaces(&self.target.home).join(" or "),
        );
    }
}
