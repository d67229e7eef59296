//! Asks a cloud provider about the nodes that are not Ready: deletes those whose machine is gone, and
//! taints those whose machine is switched off.
//!
//! Invariants: a Ready node is never deleted, an answer that is not understood changes nothing, and
//! no more than a set number of nodes go in one period.

mod provider;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream::FuturesUnordered};
use kube::{
    Client,
    api::{ListParams, Patch, PatchParams},
    runtime::watcher,
};
use parking_lot::Mutex;
pub(crate) use provider::Program;
pub use provider::{Instance, NodeProvider};
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{MissedTickBehavior, interval, timeout},
};

use crate::{
    cluster,
    cluster::{Backoff, ReconcileError, Reporter},
    json::{items, text},
    metrics::METRICS,
    objects::{Kind, SHUTDOWN_TAINT, Stored},
    store::Update,
};

const ATTACHMENT: Kind = Kind::new("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments");
const QUESTIONS_AT_ONCE: usize = 16;

#[derive(Clone)]
pub(crate) struct NodeSettings {
    pub provider: Arc<dyn NodeProvider>,
    pub period: Duration,
    pub timeout: Duration,
    pub max_deletions: u32,
    pub dry_run: bool,
}

#[derive(Clone)]
pub(crate) struct NodeController {
    pub client: Client,
    pub settings: NodeSettings,
}

#[derive(Clone, Debug, PartialEq)]
struct Node {
    name: String,
    uid: String,
    provider_id: String,
    is_ready: bool,
    is_tainted: bool,
    is_terminating: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Delete,
    Taint,
    Untaint,
}

impl Node {
    fn of(node: &Value) -> Self {
        Self {
            name: text(&node["metadata"]["name"]).into(),
            uid: text(&node["metadata"]["uid"]).into(),
            provider_id: text(&node["spec"]["providerID"]).into(),
            is_ready: items(&node["status"]["conditions"])
                .iter()
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True"),
            is_tainted: items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == SHUTDOWN_TAINT),
            is_terminating: !node["metadata"]["deletionTimestamp"].is_null(),
        }
    }

    fn plan(&self, instance: Option<Instance>) -> Option<Action> {
        match instance {
            _ if self.is_ready => self.is_tainted.then_some(Action::Untaint),
            Some(Instance::Gone) => (!self.is_terminating).then_some(Action::Delete),
            Some(Instance::Shutdown) => (!self.is_tainted).then_some(Action::Taint),
            Some(Instance::Running) | None => None,
        }
    }
}

impl NodeController {
    pub async fn run(self) {
        // A node that went during a lost watch lingers here only until the next listing.
        let troubled = Arc::new(Mutex::new(BTreeMap::new()));
        let fed = troubled.clone();
        let _watch =
            cluster::watch(&self.client, Kind::NODE, "", watcher::Config::default(), move |update| match update {
                Update::Listing => fed.lock().clear(),
                Update::Put(stored) => match stored.object().map(|object| Node::of(object.json())) {
                    Ok(node) if !node.is_ready || node.is_tainted => drop(fed.lock().insert(node.name.clone(), node)),
                    _ => drop(fed.lock().remove(stored.name())),
                },
                Update::Delete(stored) => drop(fed.lock().remove(stored.name())),
                Update::Listed => {}
            });

        let reporter = Reporter::new(&self.client);
        let mut backoff = Backoff::new("nodes");
        let turns = Arc::new(Semaphore::new(QUESTIONS_AT_ONCE));
        let mut answers = FuturesUnordered::new();
        let mut asking = HashSet::new();
        let mut deletions_left = 0;
        let mut periods = interval(self.settings.period);
        periods.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = periods.tick() => {
                    deletions_left = self.settings.max_deletions;
                    // A node whose question hangs is not asked about again, and holds up no other.
                    let nodes: Vec<_> = troubled.lock().values().filter(|node| asking.insert(node.name.clone())).cloned().collect();
                    answers.extend(nodes.into_iter().map(|node| cluster::spawn(ask(self.settings.clone(), turns.clone(), node))));
                }
                Some(answer) = answers.next() => {
                    // The provider panicked. The supervisor starts this controller again.
                    let Ok((node, instance)) = answer else { return };
                    asking.remove(&node.name);
                    if node.plan(instance).is_some_and(|action| action != Action::Delete || deletions_left > 0) {
                        // What fails is tried again in the next period.
                        backoff.run(self.act(&node, instance, &mut deletions_left, &reporter)).await;
                    }
                }
            }
        }
    }

    /// Decides again on the live node, since the provider may have taken a while.
    async fn act(
        &self,
        asked: &Node,
        instance: Option<Instance>,
        deletions_left: &mut u32,
        reporter: &Reporter,
    ) -> Result<(), ReconcileError> {
        let api = cluster::api(&self.client, &Kind::NODE.resource(), "");
        let Some(stored) = api.get_opt(&asked.name).await? else { return Ok(()) };
        let object = stored.object().map_err(ReconcileError::other)?;
        let node = Node::of(object.json());
        if node.uid != asked.uid || node.provider_id != asked.provider_id {
            return Ok(());
        }
        let Some(action) = node.plan(instance) else { return Ok(()) };
        if self.settings.dry_run {
            tracing::info!(node = node.name, ?action, "dry run: nothing is changed");
            return Ok(());
        }

        if action == Action::Delete {
            reporter
                .normal(
                    &Kind::NODE.resource(),
                    &stored,
                    "DeletingNode",
                    &format!("the instance {} no longer exists", node.provider_id),
                )
                .await;
            *deletions_left -= 1;
            self.detach(&node.name).await?;
            // The version fails the deletion if the node has reported in since it was read.
            let unchanged = cluster::only(&node.uid, Some(stored.version().to_string()));
            cluster::delete(&self.client, &api, &node.name, &unchanged).await?;
        } else {
            let others =
                items(&object.json()["spec"]["taints"]).iter().filter(|taint| taint["key"] != SHUTDOWN_TAINT).cloned();
            let taints: Vec<_> = others
                .chain((action == Action::Taint).then(|| json!({"key": SHUTDOWN_TAINT, "effect": "NoSchedule"})))
                .collect();
            let patch =
                json!({"metadata": {"resourceVersion": object.meta("resourceVersion")}, "spec": {"taints": taints}});
            api.patch(&node.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        }
        let done = match action {
            Action::Delete => "deleted",
            Action::Taint => "tainted",
            Action::Untaint => "untainted",
        };
        METRICS.node_actions.get_or_create(&[("action", done)]).inc();
        tracing::info!(node = node.name, "node {done}");
        Ok(())
    }

    async fn detach(&self, node: &str) -> Result<(), ReconcileError> {
        let api = cluster::api(&self.client, &ATTACHMENT.resource(), "");
        let is_its =
            |attachment: &Stored| attachment.object().is_ok_and(|object| object.json()["spec"]["nodeName"] == node);
        let pages = cluster::list_pages(api.clone(), ListParams::default());
        for attachment in pages.map_ok(|page| page.into_iter().filter(is_its).collect::<Vec<_>>()).try_concat().await? {
            let same = cluster::only(attachment.uid(), None);
            cluster::found(cluster::delete(&self.client, &api, attachment.name(), &same).await)?;
        }
        Ok(())
    }
}

async fn ask(settings: NodeSettings, turns: Arc<Semaphore>, node: Node) -> (Node, Option<Instance>) {
    if node.is_ready || node.provider_id.is_empty() {
        return (node, None);
    }
    let _turn = turns.acquire().await;
    let answer = timeout(settings.timeout, settings.provider.instance(&node.name, &node.provider_id)).await;
    let answer = answer.unwrap_or_else(|_| Err("it did not answer in time".into())).inspect_err(|error| {
        METRICS.node_actions.get_or_create(&[("action", "unknown")]).inc();
        tracing::warn!(node = node.name, problem = error.to_string(), "the node provider gave no answer");
    });
    (node, answer.ok())
}
