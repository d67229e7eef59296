//! Leader election on a Lease, and the pause switch that lives on it.
//!
//! Every write carries the resourceVersion that was read. Expiry is judged by how long this process
//! has seen the record unchanged, so clocks need not agree. A leader that cannot renew steps down
//! at two thirds of the duration, before anyone else may take over.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{
    error::{code, describe},
    requests::NAME,
};
use crate::metrics::METRICS;

/// On the Lease, stops the webhook configurations from being written.
pub(crate) const PAUSED: &str = "poolgate.dev/paused";

pub(crate) struct Elector {
    api: Api<Lease>,
    identity: String,
    duration: Duration,
    /// The last record read, and since when it has been that.
    seen: Option<(LeaseSpec, Instant)>,
    /// How long it leaves a Lease that is free for others to take.
    head_start: Duration,
}

impl Elector {
    pub fn new(client: &Client, namespace: &str, duration: Duration) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.into());
        let identity = format!("{host}_{}_{:08x}", std::process::id(), fastrand::u32(..));
        Self {
            api: Api::namespaced(client.clone(), namespace),
            identity,
            duration,
            seen: None,
            head_start: Duration::ZERO,
        }
    }

    /// Runs `work` whenever this process leads, and drops it when the lead is lost. Never returns.
    /// Others get a `head_start` on a Lease that is free.
    pub async fn lead<F: Future>(&mut self, head_start: impl Fn() -> Duration, work: impl Fn() -> F) {
        loop {
            self.head_start = head_start();
            let asked = Instant::now();
            if let Ok(Some(true)) = timeout(self.duration / 3, self.try_hold()).await {
                tracing::info!(identity = self.identity, "leading");
                METRICS.leader.set(1);
                tokio::select! {
                    () = self.keep(asked) => {}
                    _ = work() => {}
                }
                METRICS.leader.set(0);
                tracing::warn!("no longer leading");
            }
            sleep(self.period()).await;
        }
    }

    /// Lets another replica lead at once. Call it only after [`Self::lead`] has been dropped.
    pub async fn release(&self) {
        METRICS.leader.set(0);
        let release = async {
            // A renewal that was in flight may land between the read and the write.
            loop {
                let mut lease = self.api.get(NAME).await.ok()?;
                lease.spec.as_mut()?.holder_identity.take_if(|holder| *holder == self.identity)?;
                self.api
                    .replace(NAME, &PostParams::default(), &lease)
                    .await
                    .err()
                    .filter(|error| code(error) == Some(409))?;
            }
        };
        let _: Result<Option<()>, _> = timeout(Duration::from_secs(2), release).await;
    }

    fn period(&self) -> Duration {
        self.duration / 8
    }

    /// Returns when the lead is lost.
    async fn keep(&mut self, mut renewed: Instant) {
        let time_allowed = self.duration * 2 / 3;
        let mut asked = renewed;
        loop {
            let deadline = renewed + time_allowed;
            sleep_until(deadline.min(asked + self.period())).await;
            asked = Instant::now();
            // A request that hangs must leave time for another.
            match timeout_at(deadline.min(asked + time_allowed / 2), self.try_hold()).await {
                Ok(Some(true)) => renewed = asked,
                Ok(None) | Err(_) if Instant::now() < deadline => {}
                _ => return,
            }
        }
    }

    /// Takes or renews the Lease. `None` when the API server did not say who holds it.
    async fn try_hold(&mut self) -> Option<bool> {
        let attempt = async {
            let mut lease = self.api.get_opt(NAME).await?.unwrap_or_else(blank);
            let spec = lease.spec.get_or_insert_default();
            if !self.may_hold(spec, Instant::now()) {
                return Ok(false);
            }
            let now = Some(MicroTime(Timestamp::now()));
            if spec.holder_identity.as_ref() != Some(&self.identity) {
                spec.holder_identity = Some(self.identity.clone());
                spec.acquire_time.clone_from(&now);
                spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            }
            spec.renew_time = now;
            spec.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);
            write(&self.api, &lease).await.map(|_| true)
        };
        let result: kube::Result<bool> = attempt.await;
        result
            .inspect_err(|error| {
                if code(error) != Some(409) {
                    tracing::warn!(error = describe(error), "cannot reach the Lease");
                }
            })
            .ok()
    }

    fn may_hold(&mut self, record: &LeaseSpec, now: Instant) -> bool {
        self.seen.take_if(|(seen, _)| seen != record);
        let (_, since) = self.seen.get_or_insert_with(|| (record.clone(), now));
        let duration = record
            .lease_duration_seconds
            .and_then(|seconds| seconds.try_into().ok())
            .map_or(self.duration, Duration::from_secs);
        match record.holder_identity.as_deref() {
            Some(holder) if holder == self.identity => true,
            None | Some("") => now - *since >= self.head_start,
            Some(_) => now - *since >= duration + self.head_start,
        }
    }
}

fn blank() -> Lease {
    Lease { metadata: ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() }, spec: None }
}

async fn write(api: &Api<Lease>, lease: &Lease) -> kube::Result<Lease> {
    match lease.metadata.resource_version {
        Some(_) => api.replace(NAME, &PostParams::default(), lease).await,
        None => api.create(&PostParams::default(), lease).await,
    }
}

/// Read live, so that a deletion which follows a pause is never undone.
pub(crate) async fn is_paused(client: &Client, namespace: &str) -> kube::Result<bool> {
    let lease = Api::<Lease>::namespaced(client.clone(), namespace).get_opt(NAME).await?;
    Ok(lease.is_some_and(|lease| lease.annotations().contains_key(PAUSED)))
}

/// Returns whether there was a Lease before.
pub(crate) async fn set_paused(client: &Client, namespace: &str, paused: bool) -> kube::Result<bool> {
    let api = Api::<Lease>::namespaced(client.clone(), namespace);
    loop {
        let existing = api.get_opt(NAME).await?;
        let existed = existing.is_some();
        let mut lease = existing.unwrap_or_else(blank);
        if paused {
            lease.annotations_mut().insert(PAUSED.into(), "true".into());
        } else if lease.annotations_mut().remove(PAUSED).is_none() {
            return Ok(existed);
        }
        match write(&api, &lease).await {
            Err(error) if code(&error) == Some(409) => {}
            result => return result.map(|_| existed),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        convert::Infallible,
        future::pending,
        sync::atomic::{AtomicU32, Ordering},
    };

    use hyper::{Request, Response};
    use kube::client::Body;

    use super::*;

    const DURATION: Duration = Duration::from_secs(15);

    /// How long it leads, up to a minute, if these requests are never answered.
    async fn term(hung: std::ops::Range<u32>) -> Duration {
        let count = AtomicU32::new(0);
        let server = tower::service_fn(move |_: Request<Body>| {
            let hangs = hung.contains(&count.fetch_add(1, Ordering::Relaxed));
            async move {
                if hangs {
                    pending::<()>().await;
                }
                Ok::<_, Infallible>(Response::new(Body::from(serde_json::to_vec(&blank()).unwrap())))
            }
        });
        let mut elector = Elector::new(&Client::new(server, "ns"), "ns", DURATION);
        let began = Instant::now();
        let _ = timeout(4 * DURATION, elector.keep(began)).await;
        began.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn one_hung_renewal_does_not_cost_the_lead_and_an_outage_does_in_time() {
        assert_eq!(term(0..1).await, 4 * DURATION);
        assert_eq!(term(0..u32::MAX).await, DURATION * 2 / 3);
    }
}
