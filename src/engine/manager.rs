//! The engine's public face.

use std::{fmt, time::Duration};

use serde_json::Value;
use tokio::time::Instant;

use super::{
    answer,
    answer::Selection,
    chain::{Chain, entry::Entry},
    price::{defaulting, stored, stored::Price},
    report::Report,
    request::{decode, effort, effort::Effort},
    workload::{admission, hooks::PoolHooks, made, made::Made, pods, probe, probe::Probe},
};
use crate::{
    crds::policy::{FailurePolicy, Mode},
    framework::{Call, DEFAULT_TIMEOUT, Error, Handle, Phase, Plugin, PricedSets, Purpose},
    objects::{Enforcement, Kind, Pod, Pool},
    review::{Parsed, Response, Review},
    workloads::{Family, Members, Reader, Scope, Workloads},
};

/// Runs plugins in order. Each sees the edits of those before it. In the validating phase, all their
/// [violations](Error::violations) make one denial. Any other error stops the chain. With no plugins,
/// everything is admitted.
///
/// The server builds one from its config. Build one yourself to test a plugin:
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use poolgate::{Handle, Manager, Phase, Registry};
/// use serde_json::json;
///
/// let handle = Handle::default();
/// let images = Registry::builtin().build("images", &handle, &json!({"forbidLatest": true}).into())?;
/// let manager = Manager::new(handle, [images]);
/// manager.start().await?;
///
/// let pod = json!({"kind": "Pod", "spec": {"containers": [{"name": "a", "image": "nginx"}]}});
/// let review = json!({"request": {"uid": "1", "operation": "CREATE", "object": pod}});
/// let answer = manager.review(Phase::Validate, &review).await?;
/// assert_eq!(answer["response"]["status"]["reason"], "InvalidSpec");
/// # Ok(())
/// # }
/// ```
pub struct Manager {
    pub(crate) chain: Chain,
}

/// A plugin's [`Plugin::start`] failed.
#[derive(Debug, thiserror::Error)]
#[error("plugin {plugin} did not start")]
pub struct StartError {
    plugin: &'static str,
    source: Error,
}

impl Manager {
    /// A chain that enforces each of `plugins` everywhere.
    pub fn new(handle: Handle, plugins: impl IntoIterator<Item = Box<dyn Plugin>>) -> Self {
        let entries = plugins.into_iter().map(Entry::new).collect();
        Self { chain: Chain::new(handle, entries, FailurePolicy::Fail, Workloads::default()) }
    }

    /// Starts the plugins in order, and stops at the first that fails.
    pub async fn start(&self) -> Result<(), StartError> {
        let handle = self.handle();
        // Each of its pods looks its pool up. The other kinds are read only when a review needs them.
        handle.cache().want_if_allowed(self.chain.workloads.fallback().kind());
        handle.cache().want_if_allowed(Kind::PRIORITY_CLASS);
        handle.watch(Kind::LIMIT_RANGE);
        handle.watch(Kind::RUNTIME_CLASS);
        handle.watch(Kind::NAMESPACE);
        for entry in &self.chain.entries {
            entry.plugin.start(handle).await.map_err(|source| StartError { plugin: entry.name, source })?;
        }
        Ok(())
    }

    /// Answers an AdmissionReview as the server would. The error is for one that has no uid.
    pub async fn review(&self, phase: Phase, review: &Value) -> Result<Value, Error> {
        let body = review.to_string();
        let review = Review::parse_whole(&body).map_err(|error| Error::invalid_spec(error.to_string()))?;
        let (response, _) = self.judge(Purpose::Admit, phase, &review, Instant::now() + DEFAULT_TIMEOUT).await;
        serde_json::from_slice(&response.to_json(&review.envelope)).map_err(|error| Error::internal(error.to_string()))
    }

    /// The most replicas, from `current` to `candidate`, that the validating phase accepts.
    ///
    /// It tries `candidate` first, on a copy of the pool, and on a shortage searches for the largest
    /// count that passes. Any other error ends the search, with the best count so far. If
    /// `candidate` is no more than `current`, no plugin is called.
    ///
    /// A pool with a uid is taken to be stored as it is given, so that its own usage of a quota
    /// does not count against it.
    pub async fn probe_accepted_replicas(&self, pool: &Pool, current: u32, candidate: u32) -> Probe {
        self.probe_without(&[], pool, current, candidate).await
    }

    /// As [`Self::probe_accepted_replicas`], without the hooks that are `left_out`.
    pub(crate) async fn probe_without(
        &self,
        left_out: &[(&'static str, Phase)],
        pool: &Pool,
        current: u32,
        candidate: u32,
    ) -> Probe {
        if candidate <= current {
            return Probe { accepted: current, refusal: None, report: Report::default() };
        }
        if let Err(refusal) = decode::check_stored(self.chain.workloads.of(pool), pool) {
            return Probe::refused(current, refusal, Report::default());
        }
        let old = if pool.meta("uid").is_empty() {
            (current > 0).then(|| pool.with_replicas(current))
        } else {
            Some(pool.clone())
        };
        let call = Call { left_out: left_out.into(), ..Call::new(Purpose::Probe, pool.namespace(), DEFAULT_TIMEOUT) };
        probe::probe(&self.chain, &call, &pool.with_replicas(candidate), old.as_ref(), current).await
    }

    pub(crate) async fn judge(
        &self,
        purpose: Purpose,
        phase: Phase,
        review: &Review<'_, Parsed>,
        deadline: Instant,
    ) -> (Response, Report) {
        answer::answer(&self.chain, purpose, phase, review, deadline, Selection::All).await
    }

    /// As [`Self::judge`], for a request that is sent for the sake of the hard limits alone.
    pub(crate) async fn judge_by_limits(
        &self,
        phase: Phase,
        review: &Review<'_, Parsed>,
        deadline: Instant,
    ) -> (Response, Report) {
        answer::answer(&self.chain, Purpose::Admit, phase, review, deadline, Selection::Limits).await
    }

    /// The mutating phase for a pod or a workload as for any other object. It comes before their own.
    pub(crate) async fn judge_as_object(
        &self,
        purpose: Purpose,
        review: &Review<'_, Parsed>,
        deadline: Instant,
    ) -> (Response, Report) {
        answer::answer(&self.chain, purpose, Phase::Mutate, review, deadline, Selection::Object).await
    }

    /// As [`Self::judge`], without the hooks that are `left_out`.
    pub(crate) async fn judge_without(
        &self,
        left_out: &[(&'static str, Phase)],
        purpose: Purpose,
        phase: Phase,
        review: &Review<'_, Parsed>,
    ) -> (Response, Report) {
        answer::answer(
            &self.chain,
            purpose,
            phase,
            review,
            Instant::now() + DEFAULT_TIMEOUT,
            Selection::Without(left_out),
        )
        .await
    }

    pub(crate) fn effort(&self, review: &Review<'_, Parsed>) -> Effort {
        effort::effort(&self.chain, review)
    }

    /// How many replicas of `pool` fit in the place of `old`.
    pub(crate) async fn probe_change(&self, call: &Call, pool: &Pool, old: Option<&Pool>) -> Probe {
        probe::probe_change(&self.chain, call, pool, old).await
    }

    /// As [`Self::probe_change`], for a pool as it was written: its references unread, and not yet edited.
    pub(crate) async fn probe_manifest(&self, pool: &mut Pool, old: Option<&Pool>) -> Probe {
        // Room is for the probe to find, so the edits are made as if the pool needed none.
        let call = Call::new(Purpose::Audit, pool.namespace(), DEFAULT_TIMEOUT);
        let (resolved, findings) = match admission::resolve(&self.chain, &call, pool).await {
            Ok(resolved) => resolved,
            Err(refusal) => return Probe::refused(0, refusal, Report::default()),
        };
        let dry_run = Call { purpose: Purpose::DryRun, ..call.clone() };
        let mut report = Report::default();
        if let Err(refusal) =
            admission::refuse_new_faults(&self.chain, &dry_run, findings, pool, old, &mut report).await
        {
            return Probe::refused(0, refusal, report);
        }
        *pool = resolved;
        let old = match old {
            Some(old) => admission::resolve(&self.chain, &call, old).await.ok().map(|(old, _)| old),
            None => None,
        };
        if let Err(refusal) =
            PoolHooks::mutating(&self.chain, old.as_ref()).run(&call, pool, &mut Report::default()).await
        {
            return Probe::refused(0, refusal, Report::default());
        }
        let mut probe = self.probe_change(&dry_run, pool, old.as_ref()).await;
        probe.report.warnings.extend(report.warnings);
        probe
    }

    /// The pools that a controller would write for `pool`.
    pub(crate) async fn members(&self, pool: &Pool) -> Members {
        let reader = Reader { handle: self.handle(), namespace: pool.namespace() };
        self.chain.workloads.of(pool).controller.members(reader, pool, None).await
    }

    /// Gives a pod from a file what the API server would before it calls a webhook.
    pub(crate) fn apply_api_defaults(&self, pod: &mut Pod) {
        let namespace = pod.namespace().to_owned();
        defaulting::before_webhooks(self.handle(), &namespace, pod);
    }

    /// And what it would give between the mutating webhooks and the validating ones.
    pub(crate) async fn apply_late_api_defaults(&self, pod: &mut Pod) -> Result<(), Error> {
        let namespace = pod.namespace().to_owned();
        defaulting::after_webhooks(self.handle(), &namespace, pod).await
    }

    /// What one replica of a stored pool costs.
    pub(crate) async fn price(&self, pool: &Pool, timeout: Duration) -> Price {
        let call =
            Call { only_limits: !self.is_in_scope(pool), ..Call::new(Purpose::Price, pool.namespace(), timeout) };
        stored::price(&self.chain, &call, pool).await
    }

    /// Whether the plugins get to edit its pods. Among files, they always do.
    fn is_in_scope(&self, pool: &Pool) -> bool {
        let cache = self.handle().cache();
        let namespace = cache.get(Kind::NAMESPACE, "", pool.namespace()).filter(|_| !cache.is_offline());
        let is_global = |family: &Family| family.name == pool.layout().family && family.scope == Scope::All;
        namespace.is_none_or(|own| Enforcement::of(own.labels()).is_some())
            || self.chain.workloads.families().any(is_global)
    }

    /// The pods of a stored workload, with the template that it refers to.
    pub(crate) async fn priced_sets(&self, pool: &Pool) -> Option<PricedSets> {
        let call = Call::new(Purpose::Price, pool.namespace(), DEFAULT_TIMEOUT);
        let (pool, _) = admission::resolve(&self.chain, &call, pool).await.ok()?;
        Some(pods::price_only(&self.chain, &call, &pool, None).await.new)
    }

    /// What its controller would create. Without `gets_edits`, no plugin touches the pods.
    pub(crate) async fn made_by(&self, pool: &Pool, gets_edits: bool) -> Vec<Made> {
        let call = Call { only_limits: !gets_edits, ..Call::new(Purpose::Price, pool.namespace(), DEFAULT_TIMEOUT) };
        made::made_by(&self.chain, &call, pool).await
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.chain.handle
    }

    /// The name and the mode of each entry, in order.
    pub(crate) fn modes(&self) -> impl Iterator<Item = (&'static str, Mode)> {
        self.chain.entries.iter().map(|entry| (entry.name, entry.mode))
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.modes()).finish()
    }
}
