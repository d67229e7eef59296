use proptest::prelude::*;

use super::*;
use crate::testing::{block_on, pool, seeded, with};

proptest! {
    #![proptest_config(seeded(300))]
    #[test]
    fn the_probe_equals_a_linear_search_in_logarithmic_tries(room in 0..300_u32, cap in proptest::option::of(0..300_u32), current in 0..100_u32, candidate in 0..300_u32) {
        let calls = Arc::new(AtomicU32::new(0));
        let plugin = Puppet { room: Some(room), cap: cap.map(|cap| (cap, "capped".into())), calls: calls.clone(), ..Puppet::default() };
        let manager = Manager::new(Handle::default(), [Box::new(plugin) as _]);
        let probe = block_on(manager.probe_accepted_replicas(&pool(current, PLAIN).into(), current, candidate));

        let linear = (current + 1..=candidate).take_while(|&count| count <= room && cap.is_none_or(|cap| count <= cap)).last().unwrap_or(current);
        prop_assert_eq!(probe.accepted(), linear);
        prop_assert_eq!(probe.kind(), if linear >= candidate { ProbeKind::Ok } else { ProbeKind::InsufficientResources });
        prop_assert_eq!(probe.error().is_some(), linear < candidate);
        let most = candidate.checked_sub(current).and_then(u32::checked_ilog2).map_or(0, |log| log + 4);
        prop_assert!(calls.load(Ordering::Relaxed) <= most);
    }
}

#[test]
fn an_internal_error_ends_the_search_with_the_best_count_so_far() {
    let probe =
        block_on(puppets("Fail", &["room: 60, broken: 75"]).0.probe_accepted_replicas(&pool(0, PLAIN).into(), 0, 100));
    assert_eq!((probe.kind(), probe.accepted()), (ProbeKind::InternalError, 50));
}

#[test]
fn a_mistyped_pool_is_invalid_to_a_probe_as_it_is_to_admission() {
    let subject = Pool::from(pool(1, "containers: [{name: a, resources: {requests: {cpu: 1K}}}]"));
    let probe = block_on(puppets("Fail", &[""]).0.probe_accepted_replicas(&subject, 1, 5));
    assert_eq!((probe.kind(), probe.accepted()), (ProbeKind::InvalidSpec, 1));
    assert!(probe.error().unwrap().to_string().contains("requests.cpu: \"1K\" is not a quantity"));
}

#[test]
fn the_smallest_cap_wins_and_a_tie_keeps_the_earlier_plugin() {
    puppets("Fail", &["cap: [9, wide]", "cap: [4, first]", "cap: [4, second]"])
        .create(&pool(10, PLAIN))
        .short("puppet: 4 of 10 replicas fit. first");
    puppets("Fail", &["room: 7", "cap: [3, later]"]).create(&pool(10, PLAIN)).short("3 of 10 replicas fit. later");
}

#[test]
fn a_changed_template_is_probed_from_zero_and_a_scale_down_needs_no_room() {
    let gate = puppets("Fail", &["room: 2"]);
    let old = pool(5, PLAIN);
    gate.update(&old, &pool(6, PLAIN)).short("5 of 6 replicas fit");
    gate.update(&old, &pool(5, "containers: [{name: a, image: b}]")).short("2 of 5 replicas fit");
    gate.update(&old, &pool(4, PLAIN)).admitted();
}

#[test]
fn fit_lowers_a_rising_pool_that_asks_for_it_and_has_no_controller() {
    let fitted = |replicas| with(&pool(replicas, PLAIN), "metadata: {annotations: {poolgate.dev/fit: 'true'}}");
    let gate = Gate::build(&registry(), "plugins: [{name: puppet, args: {room: 4}}]", [fitted(1)]);
    for verdict in [gate.create(&fitted(9)), gate.update(&fitted(1), &fitted(9)), gate.scale(1, 9)] {
        assert_eq!(verdict.admitted()["spec"]["replicas"], 4);
        assert!(verdict.warnings.contains("4 of 9 replicas fit"));
    }
    assert_eq!(gate.update(&fitted(6), &fitted(9)).admitted()["spec"]["replicas"], 6);
    assert_eq!(gate.scale(4, 9).admitted()["spec"]["replicas"], 4);
    let dearer = with(&fitted(9), "spec: {template: {spec: {containers: [{name: a, image: b}]}}}");
    gate.update(&fitted(6), &dearer).short("4 of 9 replicas fit");
    assert_eq!(gate.update(&fitted(7), &fitted(6)).admitted()["spec"]["replicas"], 6);
    gate.create(&with(&fitted(9), "metadata: {ownerReferences: [{controller: true}]}")).short("4 of 9");
}
