//! The labels that a pod requires of its node, which decide the flavors that it is charged to.
//!
//! Invariant: it rules a node out only by a label that the node is known to have. Whatever else it needs may be there.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct NodeFilter {
    selector: BTreeMap<String, String>,
    /// Any one term will do. Empty if the pod requires no affinity.
    terms: Vec<Vec<Requirement>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Affinity {
    node_affinity: Option<NodeAffinity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeAffinity {
    required_during_scheduling_ignored_during_execution: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelector {
    node_selector_terms: Option<Vec<Term>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Option<Vec<Requirement>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Option<Vec<String>>,
}

impl NodeFilter {
    /// `None` for a pod that requires no label.
    pub(super) fn new(selector: Option<&BTreeMap<String, String>>, affinity: Option<&Affinity>) -> Option<Self> {
        let required =
            || affinity?.node_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref();
        let terms = required().into_iter().flat_map(|required| required.node_selector_terms.iter().flatten());
        let mut terms: Vec<_> = terms.map(|term| term.match_expressions.clone().unwrap_or_default()).collect();
        // Such a term goes by the node's name, as that of a DaemonSet's pod does.
        if terms.iter().any(Vec::is_empty) {
            terms.clear();
        }
        let selector = selector.cloned().unwrap_or_default();
        (!selector.is_empty() || !terms.is_empty()).then_some(Self { selector, terms })
    }

    pub fn without_affinity(&self) -> Option<Self> {
        Self::new(Some(&self.selector), None)
    }

    /// Whether the pod can run on no node that has all of these labels.
    pub fn rules_out(&self, labels: &BTreeMap<String, String>) -> bool {
        let fails = |own: &Requirement| labels.get(&own.key).is_some_and(|value| !own.allows(value));
        labels.iter().any(|(key, value)| self.selector.get(key).is_some_and(|wanted| wanted != value))
            || (!self.terms.is_empty() && self.terms.iter().all(|term| term.iter().any(fails)))
    }
}

impl Requirement {
    fn allows(&self, value: &str) -> bool {
        let values = self.values.as_deref().unwrap_or_default();
        let numbers = || Some((value.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
        match self.operator.as_str() {
            "In" => values.iter().any(|own| own == value),
            "NotIn" => values.iter().all(|own| own != value),
            "DoesNotExist" => false,
            "Gt" => numbers().is_some_and(|(own, bound)| own > bound),
            "Lt" => numbers().is_some_and(|(own, bound)| own < bound),
            _ => true,
        }
    }
}
