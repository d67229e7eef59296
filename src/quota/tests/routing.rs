//! Which namespaces are sent for a quota's sake.

use std::sync::Arc;

use serde_json::{Value, json};

use super::quota;
use crate::{
    objects::{NAMESPACE_LABEL, Stored},
    quota::{routing::NamespaceTerms, state::State},
    testing::{with, yaml},
    workloads::Workloads,
};

/// For each set of labels, how many terms select a namespace that has them. All but the last namespace exist.
fn times_sent(selectors: &[String], namespaces: &[&str]) -> (Vec<usize>, usize) {
    let mut state = State::default();
    for (index, selector) in selectors.iter().enumerate() {
        let quota = with(
            &quota("pods: 1"),
            &format!("{{metadata: {{name: q{index}}}, spec: {{namespaceSelector: {selector}}}}}"),
        );
        state.set_quota(&format!("q{index}"), Some(Arc::new(quota.into())));
    }
    let stored = |(index, labels): (usize, &&str)| {
        let mut labels: Value = yaml(labels);
        labels[NAMESPACE_LABEL] = format!("n{index}").into();
        Stored::from_value(&json!({"metadata": {"name": format!("n{index}"), "labels": labels}})).unwrap()
    };
    let namespaces: Vec<_> = namespaces.iter().enumerate().map(stored).collect();
    for namespace in &namespaces[..namespaces.len() - 1] {
        state.set_namespace(namespace.name(), Some(namespace));
    }
    let terms = NamespaceTerms::of_state(&state, &Workloads::default());
    let terms: Vec<_> = terms.iter().map(|(.., term)| term).collect();
    let times = |namespace: &Stored| terms.iter().filter(|term| term.matches(namespace.labels())).count();
    (namespaces.iter().map(times).collect(), terms.len())
}

#[test]
fn the_quotas_of_many_teams_take_one_term_which_covers_a_namespace_that_is_yet_to_come() {
    let selectors: Vec<_> = (0..300).map(|team| format!("{{matchLabels: {{env: prod, team: t{team}}}}}")).collect();
    let namespaces =
        ["{env: prod, team: t7}", "{env: dev, team: t7}", "{env: prod, team: x}", "{env: prod, team: t299}"];
    assert_eq!(times_sent(&selectors, &namespaces), (vec![1, 0, 0, 1], 1));
}

#[test]
fn a_namespace_under_several_quotas_is_sent_once_however_many_their_selectors_are() {
    let selectors: Vec<_> = (0..40).map(|key| format!("{{matchLabels: {{k{key}: a}}}}")).collect();
    let namespaces = ["{k0: a, k1: a, k9: a}", "{k9: a, k8: a}", "{k39: a}", "{k0: b}"];
    assert_eq!(times_sent(&selectors, &namespaces), (vec![1, 1, 1, 0], 17));
}

#[test]
fn a_key_or_a_value_that_no_label_can_have_reaches_no_webhook() {
    let selectors = [
        "{matchLabels: {team: 'a b'}}",
        "{matchLabels: {'a b': c}}",
        "{matchExpressions: [{key: tier, operator: In, values: ['?', gold]}, {key: '?', operator: DoesNotExist}]}",
    ];
    let namespaces = ["{tier: gold}", "{tier: '?'}", "{team: 'a b'}"];
    assert_eq!(times_sent(&selectors.map(String::from), &namespaces), (vec![1, 0, 0], 1));
}
