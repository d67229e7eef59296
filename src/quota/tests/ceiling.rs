//! What moves the ceiling of a quota of 10 CPUs: an admin does, and a tenant does not.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::*;
use crate::{
    objects::Stored,
    quota::{
        count::{History, Outlook},
        resource::{QuotaSnapshot, Subject},
        state::{Quotas, Write},
    },
};

struct Leader {
    quotas: Quotas,
    history: History,
}

impl Leader {
    /// It has counted these objects.
    fn of(objects: &[Value]) -> Self {
        let mut leader = Self { quotas: listed_replica("leader", 0), history: History::default() };
        leader.edit_quota(1, "cpu: 10");
        objects.iter().for_each(|object| leader.store(object));
        // It looks again when its write has landed.
        assert_eq!([leader.ceiling(), leader.ceiling()], ["12500m"; 2]);
        leader
    }

    fn edit_quota(&self, generation: u32, hard: &str) {
        self.edit_spec(generation, &format!("{{hard: {}}}", yaml(hard)));
    }

    fn edit_spec(&self, generation: u32, spec: &str) {
        let mut state = self.quotas.lock();
        let edited = QuotaSnapshot::from(with(
            &quota("cpu: 10"),
            &format!("{{metadata: {{generation: {generation}}}, spec: {spec}}}"),
        ));
        let status = state.directory.quota("q").map(|old| old.status.clone()).unwrap_or_default();
        state.set_quota("q", Some(Arc::new(QuotaSnapshot { status, ..edited })));
    }

    fn store(&self, object: &Value) {
        let (id, node) = node_of(object);
        self.quotas.lock().apply(Write { id, uid: "", version: 0, node: Some(node) }, Instant::now());
    }

    fn enforce(&self, namespace: &str) {
        let metadata = json!({"name": namespace, "labels": {"poolgate.dev/enforce": "true"}});
        self.quotas.lock().set_namespace(namespace, Some(&Stored::from_value(&json!({"metadata": metadata})).unwrap()));
    }

    /// Counts, and stores the status.
    fn ceiling(&mut self) -> Value {
        let mut state = self.quotas.lock();
        let quota = state.directory.quota("q").unwrap().clone();
        let outlook =
            Outlook { now: Instant::now(), reservation_ttl: Duration::MAX, is_watching: true, was_unenforced: false };
        let status = self.history.next_status(&mut state, &quota, outlook).unwrap();
        let ceiling = json!(status.ceiling)["cpu"].take();
        state.set_quota("q", Some(Arc::new(QuotaSnapshot { status, ..(*quota).clone() })));
        ceiling
    }
}

#[test]
fn resizing_a_pod_does_not_raise_it() {
    let set = app("StatefulSet", "s", 10, 1);
    let mut leader = Leader::of(std::slice::from_ref(&set));
    leader.store(&owned_by(&set, bare_pod("p", 3)));
    assert_eq!(leader.ceiling(), "12500m");
    leader.enforce("empty");
    assert_eq!(leader.ceiling(), "12500m");
}

/// A pod with one more container than its template sets the price of every vacant place.
#[test]
fn what_a_tenant_books_at_the_moment_of_an_admins_change_is_not_grandfathered() {
    let set = app("StatefulSet", "s", 1000, 0);
    let mut injected = owned_by(&set, bare_pod("p", 2));
    injected["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "b", "image": "b:1"}));
    let changes: [fn(&Leader); 2] =
        [|leader| leader.enforce("new"), |leader| leader.edit_quota(2, "{cpu: 10, pods: 9}")];
    for change in changes {
        let mut leader = Leader::of(std::slice::from_ref(&set));
        leader.store(&injected);
        change(&leader);
        assert_eq!(leader.ceiling(), "12500m");
    }
}

#[test]
fn what_an_added_namespace_has_booked_is_grandfathered() {
    let elsewhere = with(&app("StatefulSet", "s", 20, 1), "metadata: {namespace: new}");
    let mut leader = Leader::of(&[app("StatefulSet", "s", 10, 1), elsewhere]);
    leader.enforce("new");
    assert_eq!(leader.ceiling(), "32500m");
}

#[test]
fn a_namespace_that_an_admin_leaves_over_its_own_limit_can_replace_its_pods_and_a_tenant_adds_nothing_to_that() {
    let set = app("StatefulSet", "s", 8, 1);
    let pods = (0..8).map(|index| owned_by(&set, bare_pod(&format!("s-{index}"), 1)));
    let mut leader = Leader::of(&pods.chain([set.clone()]).collect::<Vec<_>>());
    let ceiling = |leader: &mut Leader| {
        leader.ceiling();
        let state = leader.quotas.lock();
        let budget = state
            .counter
            .get("q")
            .unwrap()
            .budget(state.directory.quota("q").unwrap(), &Subject::Namespace("ns".into()));
        budget.ceiling("cpu").to_string()
    };
    leader.edit_spec(2, "{perNamespace: {hard: {cpu: 4}}}");
    assert_eq!(ceiling(&mut leader), "9");
    leader.store(&bare_pod("orphan", 1));
    assert_eq!(ceiling(&mut leader), "9");
    leader.store(&app("StatefulSet", "s", 5, 1));
    assert_eq!(ceiling(&mut leader), "7");
    leader.store(&set);
    assert_eq!(ceiling(&mut leader), "7");
}
