//! Keeps a cache and a plugin chain for each other cluster, to say where a pool would fit.
//!
//! Invariant: an answer comes from caches alone. A member's Handle has no way to its API server, and
//! a member whose cache may be stale is left out.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::BoxFuture;
use kube::Client;
use parking_lot::RwLock;
use tokio::{sync::watch, time::Instant};

use crate::{
    cluster,
    cluster::fleet::{Fleet, Health, Member, MemberSource, for_each_member},
    engine::Manager,
    framework::{Call, Handle, OtherClusters},
    metrics::METRICS,
    objects::{Kind, Pool},
    store::Cache,
};

/// A hint is not worth more of a request's time than this.
const BUDGET: Duration = Duration::from_millis(500);

/// Builds and starts the chain in force, over another Handle.
pub(crate) type ChainBuilder = Arc<dyn Fn(Handle) -> BoxFuture<'static, Result<Manager, String>> + Send + Sync>;

/// A member, and the chain over its cache.
type MemberChain = (Arc<Member>, Arc<Manager>);

#[derive(Default)]
pub(crate) struct FleetCapacity(RwLock<BTreeMap<String, MemberChain>>);

#[async_trait]
impl OtherClusters for FleetCapacity {
    async fn room(&self, call: &Call, pool: &Pool) -> Vec<(String, u32)> {
        let members = self.0.read().clone();
        let mut room = Vec::new();
        let call = Call { deadline: call.deadline.min(Instant::now() + BUDGET), ..call.clone() };
        for (name, (member, manager)) in members {
            let cache = manager.handle().cache();
            if is_usable(&member, cache) && Instant::now() < call.deadline {
                // The namespace may have other labels there.
                let call = Call { lookups: Arc::default(), ..call.clone() };
                let there = cache
                    .get(pool.kind(), &call.namespace, pool.meta("name"))
                    .map(|stored| manager.chain.workloads.of(pool).pool(stored.unparsed()));
                let probe = manager.probe_change(&call, pool, there.as_ref()).await;
                if probe.refusal.as_ref().is_none_or(|refusal| refusal.is_shortage()) {
                    room.push((name, probe.room()));
                }
            }
        }
        room
    }
}

fn is_usable(member: &Member, cache: &Cache) -> bool {
    member.health() == Health::Up && cache.is_fresh()
}

#[derive(Clone)]
pub(crate) struct FleetController {
    pub client: Client,
    pub source: Arc<dyn MemberSource>,
    pub local: Arc<Cache>,
    pub chain_builder: watch::Receiver<ChainBuilder>,
    pub capacity: Arc<FleetCapacity>,
}

impl FleetController {
    pub async fn run(self) {
        let fleet = Fleet::start(self.client.clone(), self.source.clone()).await;
        let start = |name: &str, member: &Arc<Member>| {
            let guard = MemberGuard { capacity: self.capacity.clone(), name: name.to_owned() };
            (cluster::spawn(self.clone().keep(name.to_owned(), member.clone())), guard)
        };
        for_each_member(fleet.members.clone(), start, |_| {}).await;
    }

    async fn keep(mut self, name: String, member: Arc<Member>) {
        let is_local = name == Fleet::LOCAL;
        let label = [("cluster", name.clone())];
        let cache = if is_local { self.local.clone() } else { Arc::default() };
        if !is_local {
            cache.want(Kind::POOL);
            cache.want(Kind::POD);
        }
        let cluster = name.clone();
        let up = member.clone();
        let watched = cache.clone();
        // The member's health already tells of a cluster that is down.
        let failed = move |kind: Kind, error: &str| {
            if up.health() == Health::Up && !watched.is_waived(kind) {
                tracing::warn!(cluster, %kind, error, "cannot watch a member; trying again");
            }
        };
        let _watches = match &member.client {
            Some(client) if !is_local => Some(cluster::spawn(cluster::fill(
                client.clone(),
                cluster::Definitions::new(client.clone()),
                cache.clone(),
                failed,
            ))),
            _ => None,
        };

        self.chain_builder.mark_changed();
        loop {
            if !is_local && self.chain_builder.has_changed().unwrap_or(false) {
                let chain_builder = self.chain_builder.borrow_and_update().clone();
                match chain_builder(Handle::new(cache.clone(), None)).await {
                    Ok(manager) => {
                        drop(self.capacity.0.write().insert(name.clone(), (member.clone(), Arc::new(manager))))
                    }
                    Err(error) => tracing::warn!(cluster = name, error, "the plugins did not start for a member"),
                }
            }
            METRICS.member_up.get_or_create(&label).set(is_usable(&member, &cache).into());
            METRICS.member_pools.get_or_create(&label).set(cache.len(Kind::POOL) as i64);
            METRICS.member_pods.get_or_create(&label).set(cache.len(Kind::POD) as i64);
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

/// Takes a member's chain and metric series away with it.
struct MemberGuard {
    capacity: Arc<FleetCapacity>,
    name: String,
}

impl Drop for MemberGuard {
    fn drop(&mut self) {
        self.capacity.0.write().remove(&self.name);
        for family in [&METRICS.member_up, &METRICS.member_pools, &METRICS.member_pods] {
            family.remove(&[("cluster", self.name.clone())]);
        }
    }
}
