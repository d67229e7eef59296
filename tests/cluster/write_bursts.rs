//! Many creates at once, on three replicas.

use serde_json::json;

use crate::{
    quota::{burst, clear, quota, replicas, settled, team},
    support::*,
};

#[test]
fn a_hundred_concurrent_creates_store_exactly_ten_in_each_round() {
    take_machine(Share::Whole);
    let site = team(Install::helm(Cluster::reuse(&[]), json!({})), 3);
    let limit = quota("q", json!({"replicas": 10}));
    site.create(&limit).unwrap();
    settled(&site, &limit, "replicas", "0");
    for round in 0..amount(2, 20) {
        let refusals = burst(&site, round);
        refusals.iter().try_for_each(|refusal| refusal.is("InsufficientResources", "0 of 1 replicas fit")).unwrap();
        assert_eq!((replicas(&site), refusals.len()), (10, 90), "round {round}");
        clear(&site, &limit);
    }
    assert!(site.replicas.iter().all(|server| server.metric("poolgate_requests_total") > 0.0));
}
