//! The namespaces whose requests the API server must send for a quota's sake alone.
//!
//! They are named by the quotas' own selectors, so that a new namespace is covered from its first request. A request
//! that was sent twice would reserve twice, so each term leaves out the known namespaces of the terms before it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use tokio::sync::watch;

use super::{
    admission::NAME,
    resource::QuotaSnapshot,
    state::{Quotas, State},
};
use crate::{
    engine::Manager,
    objects::{
        ENFORCE_LABEL, Enforcement, NAMESPACE_LABEL, is_label_key, is_label_value,
        selector::{Operator, Requirement, Selector},
    },
    workloads::{Scope, Workloads},
};

/// The API server tries each term on every request. The namespaces of further selectors are listed by name.
const MAX_TERMS: usize = 16;

/// What a quota may need to be sent. Each has its own terms, so that no quota pays for what it does not use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Traffic {
    /// Workloads and pods, where no label sends them.
    Pods,
    Volumes,
    Devices,
    /// What is to be given a user.
    Users,
    /// The same for the families that are in scope everywhere, under a quota with no selector.
    GlobalUsers,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NamespaceTerms {
    terms: BTreeMap<Traffic, Vec<Selector>>,
    /// The selectors that they stand for.
    sources: Vec<(Traffic, Selector)>,
}

impl Traffic {
    const ALL: [Self; 5] = [Self::Pods, Self::Volumes, Self::Devices, Self::Users, Self::GlobalUsers];

    pub(super) fn is_needed_by(self, quota: &QuotaSnapshot, workloads: &Workloads) -> bool {
        match self {
            Self::Pods => {
                workloads.families().any(|family| family.scope != Scope::All && quota.counts_family(family.name))
            }
            Self::Volumes => quota.counts_volumes,
            Self::Devices => quota.counts_devices,
            Self::Users => quota.spec.per_user.is_some(),
            Self::GlobalUsers => quota.spec.per_user.is_some() && quota.namespace_selector().is_none(),
        }
    }

    /// A quota with no selector covers the namespaces that are in scope. Of their pods, only those on trial fail open.
    fn source(self, quota: &QuotaSnapshot) -> Selector {
        let in_scope = if self == Self::Pods { &[Enforcement::Warn][..] } else { &Enforcement::ALL };
        let operator = if self == Self::GlobalUsers { Operator::NotIn } else { Operator::In };
        let values = || in_scope.iter().map(|own| own.value()).collect::<Vec<_>>();
        quota
            .namespace_selector()
            .cloned()
            .unwrap_or_else(|| Selector::default().and(ENFORCE_LABEL, operator, &values()))
    }
}

impl NamespaceTerms {
    pub fn of(manager: &Manager) -> Self {
        if !manager.modes().any(|(plugin, _)| plugin == NAME) {
            return Self::default();
        }
        Self::of_state(&Quotas::of(manager.handle().cache()).lock(), &manager.chain.workloads)
    }

    /// Wakes when the spec of a quota changes.
    pub fn changes(manager: &Manager) -> watch::Receiver<()> {
        Quotas::of(manager.handle().cache()).lock().signals.specs.subscribe()
    }

    /// Each term with its number among those of its traffic.
    pub fn iter(&self) -> impl Iterator<Item = (Traffic, usize, &Selector)> {
        self.terms
            .iter()
            .flat_map(|(traffic, terms)| terms.iter().enumerate().map(|(index, term)| (*traffic, index, term)))
    }

    /// Whether they may change with the namespaces.
    pub fn may_name_namespaces(&self) -> bool {
        self.terms.values().any(|terms| terms.len() > 1)
    }

    pub(super) fn covers(&self, quota: &QuotaSnapshot, workloads: &Workloads) -> bool {
        sources(quota, workloads).all(|source| self.sources.contains(&source))
    }

    pub(super) fn of_state(state: &State, workloads: &Workloads) -> Self {
        let sources: Vec<_> = state.directory.quotas().flat_map(|quota| sources(quota, workloads)).collect();
        let of_traffic = |traffic| {
            let own = sources.iter().filter(|(own, _)| *own == traffic).map(|(_, selector)| requirements(selector));
            (traffic, without_repeats(state, traffic, merge(own.collect())))
        };
        Self { terms: Traffic::ALL.map(of_traffic).into(), sources }
    }
}

fn sources(quota: &QuotaSnapshot, workloads: &Workloads) -> impl Iterator<Item = (Traffic, Selector)> {
    let needed = Traffic::ALL.into_iter().filter(|traffic| traffic.is_needed_by(quota, workloads));
    needed.map(|traffic| (traffic, traffic.source(quota)))
}

fn without_repeats(state: &State, traffic: Traffic, merged: Vec<Selector>) -> Vec<Selector> {
    let is_sent_anyway =
        |name| traffic == Traffic::Pods && state.directory.enforcement(name) == Some(Enforcement::Enforce);
    let mut terms = Vec::new();
    let mut sent = BTreeSet::new();
    let mut by_name = Vec::new();
    for term in merged {
        let namespaces = state.directory.namespaces();
        let selected =
            namespaces.filter(|(name, labels)| labels.is_some_and(|own| term.matches(own)) && !is_sent_anyway(name));
        let (new, repeated): (Vec<_>, Vec<_>) = selected.map(|(name, _)| name).partition(|name| sent.insert(*name));
        match (terms.len() < MAX_TERMS, repeated.is_empty()) {
            (true, true) => terms.push(term),
            (true, false) => terms.push(term.and(NAMESPACE_LABEL, Operator::NotIn, &repeated)),
            (false, _) => by_name.extend(new),
        }
    }
    if !by_name.is_empty() {
        terms.push(Selector::default().and(NAMESPACE_LABEL, Operator::In, &by_name));
    }
    terms
}

fn requirements(selector: &Selector) -> Vec<Requirement> {
    let labels = selector.match_labels.iter();
    let labels = labels.map(|(key, value)| Requirement {
        key: key.clone(),
        operator: Operator::In,
        values: vec![value.clone()],
    });
    let mut all: Vec<_> = labels.chain(selector.match_expressions.iter().cloned()).collect();
    all.sort_by(|a, b| a.key.cmp(&b.key));
    all
}

/// Joins the selectors that differ only in the values of one `In`, such as the name of a team. One that the API server
/// would refuse must not keep the configuration from being written.
fn merge(selectors: Vec<Vec<Requirement>>) -> Vec<Selector> {
    let mut merged = Vec::<(Vec<Requirement>, usize)>::new();
    for selector in selectors.into_iter().filter_map(well_formed) {
        if !merged.iter_mut().any(|(term, count)| absorb(term, &selector).then(|| *count += 1).is_some()) {
            merged.push((selector, 1));
        }
    }
    merged.sort_by_key(|(_, count)| Reverse(*count));
    merged.into_iter().map(|(match_expressions, _)| Selector { match_expressions, ..Selector::default() }).collect()
}

fn absorb(term: &mut [Requirement], other: &[Requirement]) -> bool {
    if term.len() != other.len() {
        return false;
    }
    let mut different = term.iter_mut().zip(other).filter(|(ours, theirs)| **ours != **theirs);
    match (different.next(), different.next()) {
        (None, _) => true,
        (Some((ours, theirs)), None)
            if ours.key == theirs.key && [ours.operator, theirs.operator] == [Operator::In; 2] =>
        {
            ours.values.extend(theirs.values.iter().cloned());
            ours.values.sort();
            ours.values.dedup();
            true
        }
        _ => false,
    }
}

/// Without the keys and values that no label can have. `None` if it then selects nothing.
fn well_formed(selector: Vec<Requirement>) -> Option<Vec<Requirement>> {
    let mut kept = Vec::new();
    for mut requirement in selector {
        requirement.values.retain(|value| is_label_value(value));
        let needs_values = matches!(requirement.operator, Operator::In | Operator::NotIn);
        if is_label_key(&requirement.key) && needs_values != requirement.values.is_empty() {
            kept.push(requirement);
        } else if !requirement.holds(None) {
            return None;
        }
    }
    Some(kept)
}
