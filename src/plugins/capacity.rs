//! `capacity`: how many replicas the nodes can hold, packed node by node.
//!
//! It ignores pod affinity, topology spread, host ports, volumes, dynamic resources, preemption,
//! and pods that are still waiting for a node.

mod placement;

use std::collections::HashMap;

use async_trait::async_trait;
pub(crate) use placement::Placement;

use crate::{
    framework::{Context, Error, Handle, Headroom, Hook, Hooks, Plugin, PricedPod, Sizing},
    objects::{Kind, NodeSummary, PodSet, Pool},
    resources::{Quantity, ResourceList},
    store::{NodeUsage, Reach},
};

pub(crate) struct Capacity;

/// The sum over the nodes that the pod may run on.
struct Packing<'a> {
    nodes: usize,
    fit: u32,
    /// One for each resource that the pod needs.
    totals: Vec<Total<'a>>,
}

#[derive(Default)]
struct Total<'a> {
    resource: &'a str,
    each: Quantity,
    used: Quantity,
    allocatable: Quantity,
    /// How many would fit if this resource were the only limit.
    fit: u32,
}

impl<'a> Packing<'a> {
    fn new(needs: &'a ResourceList) -> Self {
        let totals = needs.iter().map(|(resource, each)| Total { resource, each, ..Total::default() });
        Self { nodes: 0, fit: 0, totals: totals.collect() }
    }

    /// `own` is what the pool's pods hold on this node: they are among the replicas being counted.
    fn add(&mut self, node: &NodeSummary, usage: Option<&NodeUsage>, own: Option<&NodeUsage>) {
        let amount = |usage: Option<&NodeUsage>, name| match usage {
            Some(usage) if name == "pods" => usage.pods.into(),
            Some(usage) => usage.requests.amount(name),
            None => Quantity::ZERO,
        };
        let mut fit = u32::MAX;
        for total in &mut self.totals {
            let used = amount(usage, total.resource);
            let allocatable = node.allocatable.amount(total.resource);
            let here = (allocatable - (used - amount(own, total.resource))).fits(total.each);
            total.used = total.used + used;
            total.allocatable = total.allocatable + allocatable;
            total.fit = total.fit.saturating_add(here);
            fit = fit.min(here);
        }
        self.nodes += 1;
        self.fit = self.fit.saturating_add(fit);
    }
}

impl Capacity {
    /// Each pod set is packed as if it had the nodes to itself.
    fn check(cx: &mut Context<'_>, pool: &Pool, is_stored: bool) {
        let Some(sizing) = cx.sizing() else { return };
        for (set, replica) in sizing.new.iter().filter(|(set, _)| set.pods > 0) {
            Self::check_set(cx, pool, is_stored, sizing, (set, replica));
        }
    }

    fn check_set(
        cx: &mut Context<'_>,
        pool: &Pool,
        is_stored: bool,
        sizing: &Sizing,
        (set, replica): (&PodSet, &PricedPod),
    ) {
        let moves =
            sizing.old.counterpart(set).is_none_or(|old| Placement::of(&old.pod) != Placement::of(&replica.pod));
        let pod = replica.returned().unwrap_or(&replica.pod);
        let mut placement = Placement::of(pod);
        let cache = cx.handle().cache();
        // Files that describe no node say nothing about capacity.
        if !(sizing.grows || moves) || (cache.len(Kind::NODE) == 0 && cache.is_offline()) {
            return;
        }
        if let Some(unread) = [Kind::NODE, Kind::POD].into_iter().find(|kind| cache.reach(*kind) != Reach::Cluster) {
            return cx.cannot_tell_room(unread);
        }
        let nodes = cache.nodes();
        let allowed_by = |placement: &Placement<'_>| -> Vec<_> {
            nodes.iter().map(|(name, node)| node.usable && placement.allows(name, node)).collect()
        };
        let mut allowed = allowed_by(&placement);
        let extended: Vec<_> =
            replica.cost.requests.iter().map(|(name, _)| name).filter(|name| is_extended(name)).collect();
        // Only a dry run shows whether the API server adds these tolerations.
        if !extended.is_empty() && replica.returned().is_none() {
            placement.tolerate(&extended);
            if std::mem::replace(&mut allowed, allowed_by(&placement)) != allowed {
                cx.warn(
                    "cannot tell whether the pods may run on nodes that are tainted with a resource that they request. \
                     Those are counted, as under ExtendedResourceToleration",
                );
            }
        }
        if !pod.spec_view().get("resourceClaims").is_empty() {
            cx.warn("cannot tell how many devices there are for the pods' resourceClaims, so fewer may fit");
        }
        let pods = cache.pods();

        let mut needs: ResourceList = replica.cost.requests.iter().filter(|(_, each)| !each.is_zero()).collect();
        needs.set("pods", 1.into());
        let own_pods = if is_stored { pods.of_workload(cx.namespace(), pool) } else { Vec::new() };
        let mut own = HashMap::<&str, NodeUsage>::new();
        for (pod, node) in own_pods.iter().filter_map(|pod| Some((pod, pod.node()?))) {
            own.entry(node).or_default().add(pod);
        }

        let mut packing = Packing::new(&needs);
        let mut stranded = 0;
        for ((name, node), is_allowed) in nodes.iter().zip(allowed) {
            if is_allowed {
                packing.add(node, pods.on_node(name), own.get(&**name));
            } else if !moves {
                // A cordon keeps new pods away, and leaves those that are there.
                stranded += own.get(&**name).map_or(0, |own| own.pods);
            }
        }

        let limit = format!("{} of {} nodes can take these pods", packing.nodes, nodes.len());
        let rows = packing.totals.iter().map(|total| Headroom {
            limit: "nodes".into(),
            resource: total.resource.to_owned(),
            used: total.used,
            reserved: Quantity::ZERO,
            hard: total.allocatable,
            each: total.each * set.pods,
            unit: "each replica",
            sets: if sizing.new.is_group() {
                format!("{} x {} for {}", set.pods, total.each, set.template)
            } else {
                String::new()
            },
            fit: total.fit.saturating_add(stranded) / set.pods,
        });
        let rows: Vec<_> = if packing.nodes > 0 { rows.collect() } else { Vec::new() };
        let reason = match rows.iter().min_by_key(|row| row.fit) {
            Some(tightest) if tightest.hard.is_zero() && is_extended(&tightest.resource) => {
                let row = Headroom { limit, ..tightest.clone() };
                format!("{row}; cannot tell whether a DRA driver provides it")
            }
            Some(tightest) => Headroom { limit, ..tightest.clone() }.to_string(),
            None if nodes.is_empty() => "the cluster has no nodes".into(),
            None => format!("{limit}; check their selector, affinity and tolerations, and that the nodes are Ready"),
        };
        cx.cap(packing.fit.saturating_add(stranded) / set.pods, reason);
        cx.report(rows);
    }
}

fn is_extended(resource: &str) -> bool {
    resource.contains('/') && !resource.contains("kubernetes.io/")
}

#[async_trait]
impl Plugin for Capacity {
    fn name(&self) -> &'static str {
        "capacity"
    }

    fn hooks(&self) -> Hooks {
        Hooks::validate(&[Hook::CreatePool, Hook::UpdatePool]).estimating()
    }

    async fn start(&self, handle: &Handle) -> Result<(), Error> {
        handle.watch(Kind::NODE);
        handle.watch(Kind::POD);
        Ok(())
    }

    async fn pre_create_pool(&self, cx: &mut Context<'_>, pool: &mut Pool) -> Result<(), Error> {
        Self::check(cx, pool, false);
        Ok(())
    }

    async fn pre_update_pool(&self, cx: &mut Context<'_>, pool: &mut Pool, _: &Pool) -> Result<(), Error> {
        Self::check(cx, pool, true);
        Ok(())
    }
}
