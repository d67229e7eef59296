//! The reconciler of one pool.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, future::join_all, stream};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{
    apply::{Applier, Writes},
    history::History,
    plan,
    plan::Step,
    pod::{PodState, REVISION_LABEL},
    shared::Shared,
    status,
    status::Obstacle,
    view::{Missing, View},
};
use crate::{
    cluster,
    cluster::{Backoff, Delays, ReconcileError, condition, write_status},
    controllers::task_per_object::Latest,
    engine::Probe,
    framework::{ErrorKind, Phase},
    json::text,
    metrics::METRICS,
    objects::{Kind, Pool, Stored},
    quota,
    workloads::{scitix, scitix::rollout::Rollout},
};

const WRITES_AT_ONCE: usize = 32;
/// Room can appear with no event of this pool's.
const PROBE_AGAIN: Duration = Duration::from_secs(2);
/// After this long with no failed pod, the pool is taken to be healthy again.
const HEALTHY: Duration = Duration::from_secs(60);

pub(super) struct Reconciler {
    shared: Arc<Shared>,
    latest: Latest,
    written: Mutex<Writes>,
    history: History,
    /// No pod is created or updated before this time, for this reason.
    pause: Option<(Instant, Option<Obstacle>)>,
    delays: Delays,
    last_trouble: Instant,
    generation: Option<i64>,
}

impl Reconciler {
    pub async fn run(shared: Arc<Shared>, latest: Latest) {
        let pool = latest.borrow().clone();
        let mut pods = shared.pods.changes(&pool);
        let mut claims = shared.claims.changes(&pool);
        let mut backoff = Backoff::new("pools");
        let delays = Delays::new(Duration::from_millis(250), Duration::from_secs(15));
        let mut this = Self {
            shared: shared.clone(),
            latest,
            written: Mutex::default(),
            history: History::default(),
            pause: None,
            delays,
            last_trouble: Instant::now(),
            generation: None,
        };
        loop {
            let turn = shared.turns.acquire().await;
            let outcome = backoff.run(this.pass()).await;
            drop(turn);
            if outcome.is_none() {
                // A pass that was cut short may have writes that it never heard back from.
                let written = this.written.get_mut();
                written.pods.forget();
                written.claims.forget();
            }
            let change = async {
                tokio::select! {
                    _ = this.latest.changed() => {}
                    _ = pods.changed() => {}
                    _ = claims.changed() => {}
                }
            };
            backoff.wait(Duration::from_millis(20), outcome.flatten(), change).await;
        }
    }

    /// Returns how soon to look again even if nothing changes.
    async fn pass(&mut self) -> Result<Option<Duration>, ReconcileError> {
        let shared = self.shared.clone();
        let stored = self.latest.borrow_and_update().clone();
        let client = &shared.client;
        let pool = Pool::from(stored.object().map_err(ReconcileError::other)?);
        if std::mem::replace(&mut self.generation, stored.generation()) != stored.generation() {
            self.pause = None;
            self.delays.reset();
        }
        let mistyped = scitix::sandbox_pool().check_types(pool.view()).into_iter().next();
        let rollout = match mistyped.map_or_else(|| Rollout::of(&pool), Err) {
            Ok(rollout) => rollout,
            Err((path, fault)) => {
                let conditions =
                    [condition(pool.json(), "Admitted", false, "InvalidSpec", &format!("{path}: {fault}"))];
                write_status(
                    client,
                    Kind::POOL,
                    pool.json(),
                    json!({"phase": "Degraded", "observedGeneration": stored.generation(), "conditions": conditions}),
                )
                .await?;
                return Ok(None);
            }
        };
        // The garbage collector removes the children.
        if !pool.meta("deletionTimestamp").is_empty() {
            write_status(client, Kind::POOL, pool.json(), json!({"phase": "Terminating"})).await?;
            return Ok(None);
        }

        let written = self.written.get_mut();
        let pods = shared.pods.of(client, &stored, &mut written.pods).await?;
        let claims = shared.claims.of(client, &stored, &mut written.claims).await?;
        let (history, update) = self.history.record(&shared, &stored, &pool, &rollout, &pods).await?;
        let is_outdated = |pod: &PodState| pod.is_active() && pod.label(REVISION_LABEL) != update.hash();
        let recorded = history.iter().find(|revision| revision.name == text(&pool.json()["status"]["currentRevision"]));
        let is_rolled_out = !pods.iter().any(is_outdated)
            && rollout.update_strategy.partition.is_none_or(|share| share.rounded_up(pool.replicas()) == 0);
        let current = if is_rolled_out { &update } else { recorded.unwrap_or(&update) };
        let in_use: HashSet<_> =
            pods.iter().filter(|pod| is_outdated(pod)).map(|pod| pod.label(REVISION_LABEL)).collect();
        let in_place = history
            .iter()
            .filter(|old| in_use.contains(old.hash()) && update.in_place_from(old).is_some())
            .map(|old| old.hash().to_owned())
            .collect();
        let view = View {
            replicas: pool.replicas(),
            rollout: &rollout,
            pods: &pods,
            claims: &claims,
            update: update.hash(),
            in_place: &in_place,
            now: Timestamp::now().as_second(),
        };

        let is_paused = self.pause.as_ref().is_some_and(|(until, _)| Instant::now() < *until);
        let (allowed, mut obstacle) = match &self.pause {
            Some((_, why)) if is_paused => (Missing::default(), why.clone()),
            _ => self.admitted(&pool, &view).await,
        };
        let mut steps = plan::plan(&view, allowed);
        steps.retain(|step| !is_paused || !matches!(step, Step::UpdateInPlace(_)));
        let applier = Applier {
            client,
            pool: &pool,
            rollout: &rollout,
            claims: &claims,
            history: &history,
            current,
            update: &update,
            written: &self.written,
        };
        let refusal = self.carry_out(&applier, &stored, &steps).await;

        let has_failures = steps.iter().any(|step| matches!(step, Step::Delete { pod, .. } if pod.has_failed()));
        if refusal.is_some() || has_failures {
            if std::mem::replace(&mut self.last_trouble, Instant::now()).elapsed() > HEALTHY {
                self.delays.reset();
            }
            obstacle = refusal.or(obstacle);
            self.pause = Some((Instant::now() + self.delays.next(), obstacle.clone()));
        }
        let fields = status::fields(&pool, &view, current, &update, obstacle.as_ref());
        let is_news = fields["conditions"][0] != pool.json()["status"]["conditions"][0];
        if write_status(client, Kind::POOL, pool.json(), fields).await?
            && is_news
            && let Some(Obstacle { reason, message }) = &obstacle
        {
            shared.reporter.warning(&Kind::POOL.resource(), &stored, reason, message).await;
        }

        let matures = pods.iter().filter(|pod| !view.is_available(pod)).filter_map(PodState::serving_since).min();
        let matures = matures.map(|since| {
            Duration::from_secs((since + i64::from(rollout.min_ready_seconds) + 1 - view.now).max(1) as u64)
        });
        let resumes = self.pause.as_ref().and_then(|(until, _)| {
            until.checked_duration_since(Instant::now()).or(is_paused.then_some(Duration::ZERO))
        });
        let retries = (obstacle.is_some() || !steps.is_empty()).then_some(PROBE_AGAIN);
        Ok([matures, resumes, retries].into_iter().flatten().min())
    }

    /// How many of the missing pods the plugins allow. A quota has booked the pool, and checks each pod as it comes.
    async fn admitted(&self, pool: &Pool, view: &View<'_>) -> (Missing, Option<Obstacle>) {
        let manager = self.shared.manager.borrow().clone();
        let missing = view.missing();
        let ask = async |have: u32, more: u32| {
            let asked = have.saturating_add(more);
            let Probe { accepted, refusal, .. } =
                manager.probe_without(&[(quota::NAME, Phase::Validate)], pool, have, asked).await;
            let obstacle = refusal.map(|refusal| Obstacle {
                reason: refusal.error.kind().reason().as_str(),
                message: refusal.fitting(accepted, asked).to_string(),
            });
            (accepted - have, obstacle)
        };
        // Asked apart, so that a limit which only the surge passes does not hold up the rest.
        let have = view.pods.len() as u32;
        let (regular, obstacle) = ask(have, missing.regular).await;
        let (surge, obstacle) =
            if obstacle.is_none() { ask(have + regular, missing.surge).await } else { (0, obstacle) };
        (Missing { regular, surge }, obstacle)
    }

    /// Creates in batches that double, so that a pod which will be refused is tried only once.
    async fn carry_out(&self, applier: &Applier<'_>, pool: &Stored, steps: &[Step<'_>]) -> Option<Obstacle> {
        let (creates, others): (Vec<_>, Vec<_>) = steps.iter().partition(|step| matches!(step, Step::Create(_)));
        let pending: Vec<_> = others.iter().map(|step| applier.apply(step)).collect();
        let mut results: Vec<_> = stream::iter(pending).buffered(WRITES_AT_ONCE).collect().await;
        let mut rest = creates.as_slice();
        let mut size = 1;
        while !rest.is_empty() && self.latest.borrow().generation() == pool.generation() {
            let (batch, later) = rest.split_at(size.min(rest.len()));
            let outcomes = join_all(batch.iter().map(|step| applier.apply(step))).await;
            (rest, size) =
                (if outcomes.iter().all(Result::is_ok) { later } else { &[] }, (size * 2).min(WRITES_AT_ONCE));
            results.extend(outcomes);
        }

        let mut obstacle = None;
        let mut done = std::collections::BTreeMap::<_, u64>::new();
        for (step, result) in others.iter().chain(&creates).zip(results) {
            let (operation, success, failure) = match step {
                Step::Create(_) => ("create", "SuccessfulCreate", "FailedCreate"),
                Step::Delete { .. } => ("delete", "SuccessfulDelete", "FailedDelete"),
                Step::UpdateInPlace(_) => ("update-in-place", "SuccessfulUpdate", "FailedUpdate"),
                Step::DeleteClaim(_) | Step::Mark(..) | Step::Open(_) => ("", "", "FailedUpdate"),
            };
            match result {
                Ok(()) if operation.is_empty() => {}
                Ok(()) => *done.entry((operation, success)).or_default() += 1,
                // The pod changed or went after the plan was made, and its event brings another pass.
                Err(error) if operation != "create" && matches!(cluster::code(&error), Some(404 | 409)) => {}
                Err(error) => {
                    let full = ErrorKind::InsufficientResources.reason().as_str();
                    let is_full = matches!(&error, kube::Error::Api(status) if status.reason == full);
                    let reason = if is_full { full } else { failure };
                    obstacle = Some(Obstacle { reason, message: cluster::describe(&error) });
                }
            }
        }
        for ((operation, reason), pods) in done {
            METRICS.pod_operations.get_or_create(&[("operation", operation)]).inc_by(pods);
            self.shared
                .reporter
                .normal(&Kind::POOL.resource(), pool, reason, &format!("{operation}: {pods} pods"))
                .await;
        }
        obstacle
    }
}
