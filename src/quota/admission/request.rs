//! A change to a workload, a pod or a claim of storage or devices, as quotas see it.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    framework::{Context, PricedSets, Purpose, Sizing, Tally},
    json::Object,
    objects::{Kind, Pod, PodSummary, Pool, Role, selector::Selector},
    quota::{
        inventory::{Id, Node, Workload},
        ledger::Attempt,
        state::State,
    },
};

#[derive(Clone, Debug)]
pub(crate) struct QuotaRequest {
    pub attempt: Attempt,
    pub old: Option<Node>,
    pub new: Node,
    pub role: Role,
    /// For messages, the pods of a workload's replica.
    pub sets: PricedSets,
    /// For a new workload, the orphans that its controller will adopt.
    pub adopts: Option<Selector>,
    /// For a change of template, how many pods its rollout keeps available.
    pub rollout: Option<u32>,
    /// Whether it asks how many pods may exist. Being stored already then gives a workload no right to room.
    pub is_probe: bool,
    pub is_dry_run: bool,
    /// What other parts of the same object will take.
    pub planned: Option<Arc<Tally>>,
}

impl QuotaRequest {
    pub fn new(id: Id, old: Option<(Node, u64)>, new: Node, role: Role, now: Instant) -> Self {
        let is_made = old.is_none() && !matches!(new, Node::Workload(_));
        let siblings = new.owner(&id).filter(|_| is_made).map(|(_, uid)| uid.into());
        let (old, old_version) = old.unzip();
        let attempt = Attempt {
            id,
            uid: old.as_ref().unwrap_or(&new).uid().into(),
            old_version: old_version.unwrap_or(0),
            baseline: old.as_ref().map(Node::size).map(|(replicas, price)| (replicas, price.clone())),
            siblings,
            may_be_held: false,
            admitted_at: now,
        };
        Self {
            attempt,
            old,
            new,
            role,
            sets: PricedSets::default(),
            adopts: None,
            rollout: None,
            is_probe: false,
            is_dry_run: false,
            planned: None,
        }
    }

    pub fn of_workload(cx: &Context<'_>, sizing: &Sizing, pool: &Pool, old: Option<&Pool>) -> Self {
        let layout = pool.layout();
        let id = Id::of_maybe_unnamed(cx.namespace(), layout.kind, pool.meta("name"));
        let node = |pool: &Pool, sets: &PricedSets| {
            let prices = sets.iter().map(|(set, priced)| (set.pods, priced.cost.clone())).collect();
            let pod = sets.first().map(|priced| &priced.pod);
            let workload = Workload::of(pool, cx.namespace(), pod, prices, cx.handle().cache());
            Node::Workload(Workload { id: id.clone(), ..workload }.into())
        };
        let stored = old.map(|old| (node(old, &sizing.old), version_of(old.meta("resourceVersion"))));
        let is_rolling = old.is_some_and(|old| old.template_view() != pool.template_view());
        Self {
            sets: sizing.new.clone(),
            adopts: (layout.adopts)(pool.view()).filter(|selector| old.is_none() && !selector.is_empty()),
            rollout: is_rolling.then(|| (layout.min_available)(pool.view(), pool.replicas())),
            ..Self::new(id.clone(), stored, node(pool, &sizing.new), layout.role, Instant::now()).within(cx)
        }
    }

    /// `None` for a pod that has finished.
    pub fn of_pod(cx: &Context<'_>, pod: &Pod, old: Option<&Pod>) -> Option<Self> {
        let node = |pod| Some(Node::Pod(PodSummary::of_review(pod)?.into()));
        let stored = old.and_then(|old| Some((node(old)?, version_of(old.meta("resourceVersion")))));
        let id = Id::of_maybe_unnamed(cx.namespace(), Kind::POD, pod.meta("name"));
        Some(Self::new(id, stored, node(pod)?, Role::Pods, Instant::now()).within(cx))
    }

    pub fn of_claim(cx: &Context<'_>, state: &State, kind: Kind, claim: &Object, old: Option<&Object>) -> Self {
        let stored = old.map(|old| (state.claim(kind, old), version_of(old.meta("resourceVersion"))));
        let id = Id::of_maybe_unnamed(cx.namespace(), kind, claim.meta("name"));
        Self::new(id, stored, state.claim(kind, claim), Role::Pods, Instant::now()).within(cx)
    }

    pub fn id(&self) -> &Id {
        &self.attempt.id
    }

    pub fn replicas(&self) -> u32 {
        self.new.size().0
    }

    pub fn is_workload(&self) -> bool {
        matches!(self.new, Node::Workload(_))
    }

    pub fn is_claim(&self) -> bool {
        matches!(self.new, Node::Claim(_))
    }

    pub fn has_owner(&self) -> bool {
        self.new.owner(self.id()).is_some()
    }

    /// Whether it is new, or asks for more replicas, dearer ones, other nodes or other claims.
    pub fn grows(&self) -> bool {
        let (replicas, price) = self.new.size();
        self.old.as_ref().map(Node::size).is_none_or(|(had, paid)| {
            price.exceeds(replicas, paid, had) || price.nodes != paid.nodes || price.claims != paid.claims
        })
    }

    /// Whether a workload only changes hands, as in an adoption.
    pub fn is_move(&self) -> bool {
        let (Some(Node::Workload(old)), Node::Workload(new)) = (&self.old, &self.new) else { return false };
        old.owner != new.owner && !self.grows()
    }

    fn within(mut self, cx: &Context<'_>) -> Self {
        self.attempt.may_be_held = !cx.handle().cache().list(Kind::ADMISSION, Some(cx.namespace())).is_empty();
        Self {
            is_probe: cx.call.purpose == Purpose::Probe,
            is_dry_run: cx.dry_run(),
            planned: cx.call.planned.clone(),
            ..self
        }
    }
}

fn version_of(resource_version: &str) -> u64 {
    resource_version.parse().unwrap_or(0)
}
