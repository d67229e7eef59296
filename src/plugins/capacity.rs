//! `capacity`: how many replicas the nodes can hold, packed node by node.
//!
//! It ignores pod affinity, topology spread, host ports, volumes, dynamic resources, preemption,
//! and pods that are still waiting for a node.

mod placement;

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use placement::Placement;

use crate::{
    api::{Kind, NodeSummary, Pool, quota::Headroom},
    framework::{Context, Error, Handle, Hook, Hooks, NodeUsage, Plugin},
    resources::{Quantity, ResourceList},
};

pub(super) struct Capacity;

/// The sum over the nodes that the pod may run on.
#[derive(Default)]
struct Packing<'a> {
    nodes: usize,
    fit: u32,
    resources: BTreeMap<&'a str, Total>,
}

#[derive(Default)]
struct Total {
    used: Quantity,
    allocatable: Quantity,
    /// How many would fit if this resource were the only limit.
    fit: u32,
}

impl<'a> Packing<'a> {
    /// `own` is what the pool's pods hold on this node: they are among the replicas being counted.
    fn add(&mut self, node: &NodeSummary, usage: Option<&NodeUsage>, own: Option<&NodeUsage>, needs: &'a ResourceList) {
        let amount = |usage: Option<&NodeUsage>, name| match usage {
            Some(usage) if name == "pods" => usage.pods.into(),
            Some(usage) => usage.requests.amount(name),
            None => Quantity::ZERO,
        };
        let mut fit = u32::MAX;
        for (name, each) in needs.iter() {
            let (used, allocatable) = (amount(usage, name), node.allocatable.amount(name));
            let here = (allocatable - (used - amount(own, name))).fits(each);
            let total = self.resources.entry(name).or_default();
            *total = Total {
                used: total.used + used,
                allocatable: total.allocatable + allocatable,
                fit: total.fit.saturating_add(here),
            };
            fit = fit.min(here);
        }
        self.nodes += 1;
        self.fit = self.fit.saturating_add(fit);
    }
}

impl Capacity {
    fn check(cx: &mut Context<'_>, pool: &Pool, is_stored: bool) {
        let Some((sizing, replica)) = cx.sizing().and_then(|sizing| Some((sizing, sizing.new.as_ref()?))) else {
            return;
        };
        let placement = Placement::of(&replica.pod);
        let moves = sizing.old.as_ref().is_none_or(|old| Placement::of(&old.pod) != placement);
        let cache = cx.handle().cache();
        let (nodes, pods) = (cache.nodes(), cache.pods());
        // Files that describe no node say nothing about capacity.
        if !(sizing.grows || moves) || (nodes.is_empty() && cache.is_offline()) {
            return;
        }

        let mut needs: ResourceList = replica.cost.requests.iter().filter(|(_, each)| !each.is_zero()).collect();
        needs.set("pods", 1.into());
        let own_pods = if is_stored { pods.of_pool(cx.namespace(), pool.meta("name")) } else { Vec::new() };
        let mut own = HashMap::<&str, NodeUsage>::new();
        for (pod, node) in own_pods.iter().filter_map(|pod| Some((pod, pod.node()?))) {
            own.entry(node).or_default().add(pod);
        }

        let (mut packing, mut stranded) = (Packing::default(), 0);
        for (name, node) in nodes.iter() {
            if node.usable && placement.allows(name, node) {
                packing.add(node, pods.on_node(name), own.get(name.as_str()), &needs);
            } else if !moves {
                // A cordon keeps new pods away, and leaves those that are there.
                stranded += own.get(name.as_str()).map_or(0, |own| own.pods);
            }
        }

        let limit = format!("{} of {} nodes can take these pods", packing.nodes, nodes.len());
        let rows = packing.resources.iter().map(|(&name, total)| Headroom {
            limit: "nodes".into(),
            resource: name.to_owned(),
            used: total.used,
            hard: total.allocatable,
            each: needs.amount(name),
            fit: total.fit.saturating_add(stranded),
        });
        let rows: Vec<_> = rows.collect();
        let reason = match rows.iter().min_by_key(|row| row.fit) {
            Some(tightest) => Headroom { limit, ..tightest.clone() }.to_string(),
            None if nodes.is_empty() => "the cluster has no nodes".into(),
            None => format!("{limit}; check their selector, affinity and tolerations, and that the nodes are Ready"),
        };
        cx.cap(packing.fit.saturating_add(stranded), reason);
        cx.report(rows);
    }
}

#[async_trait]
impl Plugin for Capacity {
    fn name(&self) -> &'static str {
        "capacity"
    }

    fn hooks(&self) -> Hooks {
        Hooks::validate(&[Hook::CreatePool, Hook::UpdatePool])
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
