//! A pool's ControllerRevisions.

use std::{cmp::Reverse, collections::HashSet};

use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use serde_json::json;

use super::{
    apply::child_metadata,
    children::{REVISION, Written},
    pod::{PodState, REVISION_LABEL},
    revision::Revision,
    shared::Shared,
};
use crate::{
    cluster,
    cluster::ReconcileError,
    json::text,
    objects::{Pool, Stored},
    workloads::scitix::rollout::Rollout,
};

const DEFAULT_LIMIT: u32 = 10;

#[derive(Default)]
pub(super) struct History(Written);

impl History {
    /// Stores the template as the newest revision, prunes the history, and returns both.
    pub async fn record(
        &mut self,
        shared: &Shared,
        stored: &Stored,
        pool: &Pool,
        rollout: &Rollout,
        pods: &[PodState],
    ) -> Result<(Vec<Revision>, Revision), ReconcileError> {
        let client = &shared.client;
        let mut history = shared.revisions.of(client, stored, &mut self.0).await?;
        history.sort_by_key(|revision| Reverse(revision.number));
        let update = Revision::wanted(pool, history.first().map_or(1, |newest| newest.number + 1));
        let api = cluster::api(client, &REVISION.resource(), stored.namespace());
        let written = match history.iter().position(|revision| revision.name == update.name) {
            Some(0) => None,
            Some(_) => Some(
                api.patch(&update.name, &PatchParams::default(), &Patch::Merge(json!({"revision": update.number})))
                    .await,
            ),
            None => {
                let object = json!({"apiVersion": REVISION.api_version, "kind": REVISION.name, "metadata": child_metadata(pool, &update.name), "revision": update.number, "data": update.data});
                Some(api.create(&PostParams::default(), &Stored::from_value(&object)?).await)
            }
        };
        if let Some(result) = written {
            self.0.note(&result);
            result?;
        }

        let in_use: HashSet<_> = pods.iter().map(|pod| pod.label(REVISION_LABEL)).collect();
        let is_live = |revision: &Revision| {
            revision.name == update.name
                || revision.name == text(&pool.json()["status"]["currentRevision"])
                || in_use.contains(revision.hash())
        };
        for old in history
            .iter()
            .filter(|revision| !is_live(revision))
            .skip(rollout.revision_history_limit.unwrap_or(DEFAULT_LIMIT) as usize)
        {
            let deleted = cluster::delete(client, &api, &old.name, &DeleteParams::default()).await;
            self.0.note(&deleted);
            // A history that is too long is no reason to leave the pods as they are.
            if let Err(error) = cluster::found(deleted) {
                tracing::warn!(pool = stored.name(), error = cluster::describe(&error), "cannot prune a revision");
            }
        }
        Ok((history, update))
    }
}
