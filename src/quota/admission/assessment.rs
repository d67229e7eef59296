//! Whether a request fits one budget of a quota now, and how many of its replicas would.

use std::{collections::HashMap, sync::Arc};

use super::{delta::CostDelta, request::QuotaRequest};
use crate::{
    framework::{Cap, Headroom},
    objects::Role,
    quota::{
        inventory::{Cost, Costing},
        ledger::Need,
        resource::{Amounts, Budget, Coverage, QuotaSnapshot, Subject},
        state::State,
    },
    resources::{Quantity, ResourceList, is_volume_key},
};

/// How many workloads a refusal names.
const NAMED: usize = 3;

#[derive(Debug)]
pub(crate) struct Assessment {
    pub quota: Arc<QuotaSnapshot>,
    pub(super) subject: Subject,
    pub(super) budget: Budget,
    pub(super) delta: CostDelta,
    pub(super) need: Need,
    /// What the count leaves free.
    pub(super) room: Amounts,
    /// The part of that which is promised to other requests.
    pub(super) reserved: Amounts,
    /// The part of the booking that it needs no new room for.
    paid: ResourceList,
    /// How many replicas the answer is about.
    pub(super) replicas: u32,
    /// What the price is that of.
    unit: &'static str,
    /// For each key, how the pod sets of a replica make up its price. Empty if a replica is one pod.
    sets: HashMap<String, String>,
    /// For each key that is short, what else in the namespace takes the most of it.
    largest: HashMap<String, String>,
}

impl Assessment {
    /// For each budget of the request's namespace that has anything to do with it.
    pub(super) fn all(state: &mut State, request: &QuotaRequest) -> Vec<Self> {
        let namespace = request.id().namespace();
        let quotas: Vec<_> =
            state.directory.quotas_of(namespace).map(|(own, coverage)| (own.clone(), coverage)).collect();
        let mut all = Vec::new();
        for (quota, coverage) in quotas {
            if quota.has_shares() {
                state.count();
            }
            let mut delta = CostDelta::of(&mut state.inventory, &quota, coverage, request);
            let users = delta.split_by_user();
            let of_namespace =
                quota.spec.per_namespace.as_ref().map(|_| (Subject::Namespace(namespace.into()), delta.clone()));
            let parts = [(Subject::Quota, delta)].into_iter().chain(of_namespace).chain(users);
            all.extend(parts.map(|(subject, delta)| Self::of(state, quota.clone(), coverage, subject, delta, request)));
        }
        all.retain(|own| own.delta.after.is_counted || !own.need.amounts.is_zero());
        all
    }

    fn of(
        state: &mut State,
        quota: Arc<QuotaSnapshot>,
        coverage: Coverage,
        subject: Subject,
        delta: CostDelta,
        request: &QuotaRequest,
    ) -> Self {
        let costing = Costing { inventory: &state.inventory, quota: &quota, coverage };
        let budget = match state.counter.get(&quota.name).filter(|_| subject != Subject::Quota) {
            Some(count) => count.budget(&quota, &subject),
            None => quota.budget(),
        };
        let mut need = delta.need(request, &subject);
        need.amounts = need.amounts.under(&budget.hard);
        let mut room = budget.room(need.to_grandfathered);
        let mut paid = delta.before.cost.booked.clone();
        let mut reserved = match (state.accounts.get(&quota.name), &state.replica) {
            (Some(account), _) => account.reserved_beside(&quota, &subject, &request.attempt),
            (None, replica) => quota.reserved_beside(replica.as_deref().unwrap_or_default(), &subject),
        };
        if let Some(planned) = request.planned.as_ref().and_then(|planned| planned.get(&quota.title(&subject))) {
            room.booked.subtract(planned);
        }
        if request.is_probe {
            let limit = |(key, hard): (_, Quantity)| (key, hard.max(budget.grandfathered.amount(key)));
            let beside = |(key, limit): (_, Quantity)| (key, limit - (budget.used.amount(key) - paid.amount(key)));
            room.booked = budget.hard.iter().map(limit).map(beside).collect();
            need.amounts =
                Amounts { booked: delta.after.cost.booked.clone(), ..Amounts::default() }.under(&budget.hard);
            (paid, reserved) = Default::default();
        } else if !room.clone().minus(&reserved).covers(&need.amounts) {
            let credit = delta.credit(costing, request, &subject);
            paid.add(&credit);
            need.amounts =
                need.amounts.minus(&Amounts { booked: credit.clone(), committed: credit, ..Amounts::default() });
        }
        let replicas =
            if matches!(request.role, Role::Template) { repriced_places(&delta, &need) } else { request.replicas() };
        let reserved = reserved.min(&room);
        let unit = if request.is_claim() { "this claim" } else { "each replica" };
        let describe =
            |key| request.sets.describe(|pod| costing.meter(key).pod_with_claims(&pod.cost, request.id().namespace()));
        let sets = budget.keys().filter(|_| request.sets.is_group()).map(|key| (key.into(), describe(key))).collect();
        let mut assessment = Self {
            reserved,
            quota,
            subject,
            budget,
            delta,
            need,
            room,
            paid,
            replicas,
            unit,
            sets,
            largest: HashMap::new(),
        };
        if !assessment.fits() {
            state.count();
            // A request is both counted and reserved for a moment, so reservations are told only if they matter.
            if !assessment.is_unsettled(request) {
                assessment.reserved = Amounts::default();
            }
            assessment.name_largest(state, request);
        }
        assessment
    }

    /// A tenant must not learn what other namespaces run.
    fn name_largest(&mut self, state: &State, request: &QuotaRequest) {
        let namespace = request.id().namespace();
        let Some(count) = state.counter.get(&self.quota.name) else { return };
        let (sum, title) = match self.subject {
            Subject::User(_) => (count.sum_of(&self.subject), "This user's largest"),
            _ => (count.by_namespace.get(namespace), "Largest"),
        };
        let Some(sum) = sum else { return };
        for key in self.need.amounts.clone().minus(&self.free()).keys() {
            let size = |cost: &Cost| cost.booked.amount(key).max(cost.running.amount(key));
            let others =
                sum.largest(size).filter(|(id, _)| id.namespace() == namespace && *id != request.id()).take(NAMED);
            let others: Vec<_> =
                others.map(|(id, cost)| format!("{} {} ({})", id.kind(), id.name(), size(cost))).collect();
            if !others.is_empty() {
                self.largest.insert(key.to_owned(), format!(". {title} in this namespace: {}", others.join(", ")));
            }
        }
    }

    pub(super) fn title(&self) -> String {
        self.quota.title(&self.subject)
    }

    pub fn fits(&self) -> bool {
        self.free().covers(&self.need.amounts)
    }

    pub(super) fn free(&self) -> Amounts {
        self.room.clone().minus(&self.reserved)
    }

    /// Whether the answer would be another if the reservations came to nothing.
    pub(super) fn is_unsettled(&self, request: &QuotaRequest) -> bool {
        let fit = |free: &Amounts| self.cap_within(free, request).map(|cap| cap.replicas);
        fit(&self.free()) != fit(&self.room)
    }

    /// The tightest limit that the request passes.
    pub(super) fn shortage(&self, request: &QuotaRequest) -> Option<Cap> {
        self.cap_within(&self.free(), request)
    }

    /// A row for each limit.
    pub(super) fn headroom(&self, request: &QuotaRequest) -> Vec<Headroom> {
        let free = self.free();
        self.budget.keys().map(|key| self.row(key, free.booked.amount(key), request)).collect()
    }

    fn cap_within(&self, free: &Amounts, request: &QuotaRequest) -> Option<Cap> {
        let need = &self.need.amounts;
        let mut caps = Vec::new();
        for key in self.budget.keys() {
            let (replicas, reason) = if need.booked.amount(key) > free.booked.amount(key) {
                let row = self.row(key, free.booked.amount(key), request);
                (row.fit, row.to_string())
            } else if need.committed.amount(key) > free.committed.amount(key) {
                (self.fit(key, free.committed.amount(key), request), self.describe_committed(key))
            } else if need.running.amount(key) > free.running.amount(key) {
                (0, self.describe_running(key))
            } else {
                continue;
            };
            caps.push(Cap {
                replicas,
                reason: reason + &self.way_around(key, request.role) + self.largest.get(key).map_or("", String::as_str),
            });
        }
        let tightest = caps.into_iter().min_by_key(|cap| cap.replicas)?;
        Some(Cap { replicas: tightest.replicas.min(self.replicas.saturating_sub(1)), ..tightest })
    }

    fn row(&self, key: &str, free: Quantity, request: &QuotaRequest) -> Headroom {
        let reserved = self.reserved.booked.amount(key);
        let planned = request.planned.as_ref().and_then(|planned| planned.get(&self.title()));
        let reserved = reserved + planned.map_or(Quantity::ZERO, |planned| planned.amount(key));
        Headroom {
            limit: self.title(),
            resource: key.to_owned(),
            used: self.budget.used.amount(key) + reserved,
            reserved,
            hard: self.budget.hard.amount(key),
            each: self.delta.after.each.amount(key),
            unit: self.unit,
            sets: self.sets.get(key).cloned().unwrap_or_default(),
            fit: self.fit(key, free, request),
        }
    }

    /// How many replicas there is room for. What the request has paid for stays its own, even over the limit.
    fn fit(&self, key: &str, free: Quantity, request: &QuotaRequest) -> u32 {
        let each = self.delta.after.each.amount(key);
        let asked = each * self.replicas;
        let (paid, fixed) = match request.role {
            Role::Template => (asked - self.need.amounts.booked.amount(key), Quantity::ZERO),
            _ => (self.paid.amount(key), self.delta.after.cost.booked.amount(key) - asked),
        };
        if fixed > free + paid { 0 } else { ((free + paid) - fixed).fits(each) }
    }

    /// For the key of a flavor, how a pod avoids being charged to it.
    fn way_around(&self, key: &str, role: Role) -> String {
        let Some(flavor) = self.quota.flavor_of(key).0 else { return String::new() };
        let Some((label, value)) = flavor.node_labels.first_key_value() else { return String::new() };
        let others = self.quota.spec.flavors.iter().flat_map(|other| &other.node_labels);
        let mut others =
            others.filter(|(label, value)| flavor.node_labels.get(*label).is_some_and(|own| own != *value));
        let selector = others.next().map(|(label, value)| format!("the nodeSelector {label}: {value}"));
        let affinity = format!("a required node affinity of {label} NotIn [{value}]");
        let way = match (selector, role) {
            (Some(selector), Role::Daemon) => selector,
            (None, Role::Daemon) => format!("a nodeSelector for another value of {label}"),
            (Some(selector), _) => format!("{selector}, or {affinity}"),
            (None, _) => affinity,
        };
        format!(". A pod is charged to the flavor {} unless it keeps off its nodes, as with {way}", flavor.name)
    }

    fn describe_committed(&self, key: &str) -> String {
        let status = &self.budget;
        let held = status.used.amount(key) + status.excess.amount(key) + self.reserved.committed.amount(key);
        self.describe_ceiling(key, format!("booked replicas and extra pods already hold {held}"))
    }

    pub(super) fn describe_running(&self, key: &str) -> String {
        let status = &self.budget;
        let held = status.running.amount(key) + self.reserved.running.amount(key);
        let mut text =
            self.describe_ceiling(key, format!("{} hold {held}", if is_volume_key(key) { "volumes" } else { "pods" }));
        if !status.terminating.amount(key).is_zero() {
            text += &format!(", and {} of that is in terminating pods", status.terminating.amount(key));
        }
        text
    }

    fn describe_ceiling(&self, key: &str, held: String) -> String {
        let (title, each) = (self.title(), self.delta.after.each.amount(key));
        format!("{title}, {key}: {} needs {each}, but {held} of the ceiling of {}", self.unit, self.budget.ceiling(key))
    }
}

/// A template has no replicas of its own, so its answer is about those that it makes dearer.
fn repriced_places(delta: &CostDelta, need: &Need) -> u32 {
    let rises = need
        .amounts
        .booked
        .iter()
        .map(|(key, rise)| (rise, delta.after.each.amount(key) - delta.before.each.amount(key)));
    rises.filter(|(_, each)| !each.is_zero()).map(|(rise, each)| rise.fits(each)).max().unwrap_or(0)
}
