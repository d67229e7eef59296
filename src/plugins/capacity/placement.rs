//! The nodes that a pod may run on, by its node name, selector, required affinity and tolerations.
//!
//! It is read out of the pod once, into sets, because it is then tried on thousands of nodes. The work for
//! one node does not grow with the values of a requirement, nor with the tolerations.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    json::Json,
    objects::{NodeSummary, Pod, Taint},
};

#[derive(PartialEq)]
pub(crate) struct Placement<'a> {
    node_name: &'a str,
    selector: Vec<(&'a str, &'a str)>,
    /// Any one term will do. `None` when the pod requires no affinity.
    terms: Option<Vec<Vec<Requirement<'a>>>>,
    tolerations: BTreeSet<Toleration<'a>>,
    /// The widest bound of the tolerations with `Gt`, and of those with `Lt`, by key and effect.
    above: BTreeMap<(&'a str, &'a str), i64>,
    below: BTreeMap<(&'a str, &'a str), i64>,
}

#[derive(PartialEq)]
struct Requirement<'a> {
    /// `None` stands for the node's name.
    label: Option<&'a str>,
    operator: &'a str,
    values: BTreeSet<&'a str>,
    /// For `Gt` and `Lt`.
    bound: Option<i64>,
}

/// An empty key or effect, and a value of `None`, tolerate any.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Toleration<'a> {
    key: &'a str,
    value: Option<&'a str>,
    effect: &'a str,
}

impl<'a> Placement<'a> {
    pub fn of(pod: &'a Pod) -> Self {
        let spec = pod.spec_view();
        let required = spec.get("affinity").get("nodeAffinity").get("requiredDuringSchedulingIgnoredDuringExecution");
        let term = |term: Json<'a>| {
            let labels =
                term.get("matchExpressions").items().map(|json| Requirement::new(Some(json.get("key").text()), json));
            labels.chain(term.get("matchFields").items().map(|json| Requirement::new(None, json))).collect()
        };
        let toleration = |json: Json<'a>| Toleration {
            key: json.get("key").text(),
            value: (json.get("operator") != "Exists").then(|| json.get("value").text()),
            effect: json.get("effect").text(),
        };
        let tolerations = spec.get("tolerations").items();
        let bounds = |operator: &str, widest: fn(i64, i64) -> i64| {
            let mut bounds = BTreeMap::new();
            for json in tolerations.clone().filter(|json| json.get("operator") == operator) {
                let Ok(bound) = json.get("value").text().parse() else { continue };
                let known = bounds.entry((json.get("key").text(), json.get("effect").text())).or_insert(bound);
                *known = widest(*known, bound);
            }
            bounds
        };
        let is_numeric = |json: &Json<'_>| matches!(json.get("operator").text(), "Gt" | "Lt");
        Self {
            node_name: spec.get("nodeName").text(),
            selector: spec.get("nodeSelector").entries().map(|(key, value)| (key, value.text())).collect(),
            terms: (!required.is_null()).then(|| required.get("nodeSelectorTerms").items().map(term).collect()),
            tolerations: tolerations.clone().filter(|json| !is_numeric(json)).map(toleration).collect(),
            above: bounds("Gt", i64::min),
            below: bounds("Lt", i64::max),
        }
    }

    /// Adds what ExtendedResourceToleration would.
    pub fn tolerate(&mut self, resources: &[&'a str]) {
        self.tolerations.extend(resources.iter().map(|key| Toleration { key, value: None, effect: "NoSchedule" }));
    }

    pub fn allows(&self, name: &str, node: &NodeSummary) -> bool {
        let meets = |term: &Vec<Requirement<'_>>| {
            !term.is_empty() && term.iter().all(|requirement| requirement.holds(name, node))
        };
        (self.node_name.is_empty() || self.node_name == name)
            && self.selector.iter().all(|&(key, value)| node.label(key) == Some(value))
            && self.terms.as_ref().is_none_or(|terms| terms.iter().any(meets))
            && node.taints.iter().all(|taint| self.tolerates(taint))
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        for key in ["", &taint.key] {
            for value in [None, Some(taint.value.as_str())] {
                for effect in ["", &taint.effect] {
                    if self.tolerations.contains(&Toleration { key, value, effect }) {
                        return true;
                    }
                }
            }
        }
        let Ok(number) = taint.value.parse::<i64>() else { return false };
        ["", &taint.effect].into_iter().any(|effect| {
            let key = (taint.key.as_str(), effect);
            self.above.get(&key).is_some_and(|bound| number > *bound)
                || self.below.get(&key).is_some_and(|bound| number < *bound)
        })
    }
}

impl<'a> Requirement<'a> {
    fn new(label: Option<&'a str>, json: Json<'a>) -> Self {
        let values = json.get("values");
        Self {
            label,
            operator: json.get("operator").text(),
            values: values.items().map(Json::text).collect(),
            bound: values.item(0).text().parse().ok(),
        }
    }

    fn holds(&self, name: &str, node: &NodeSummary) -> bool {
        let value = self.label.map_or(Some(name), |key| node.label(key));
        let is_listed = || value.is_some_and(|value| self.values.contains(value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.bound?));
        match self.operator {
            "In" => is_listed(),
            "NotIn" => !is_listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(own, bound)| own > bound),
            "Lt" => numbers().is_some_and(|(own, bound)| own < bound),
            _ => false,
        }
    }
}
