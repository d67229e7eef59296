//! A pod that is slow to stop, under a real kubelet.

use serde_json::json;

use crate::{site::*, support::*};

const FULL: &str = "InsufficientResources";

#[test]
fn a_pod_that_ignores_sigterm_is_counted_until_it_has_gone() {
    let site = Site::empty();
    site.install("manifests/chart", &site.values(json!({})));
    let limit = json!({"namespaceSelector": {"matchLabels": {"team": "a"}}, "hard": {"pods": 1}, "surge": "0%"});
    let quota = site.create(&own("SandboxQuota", "", "team-a", limit)).unwrap();
    site.kubectl(&format!("wait --for=condition=Ready sandboxquota/team-a --timeout={SLOW}s")).ok();

    let script = "trap '/busybox touch /dev/shm/signalled' TERM; while :; do /busybox sleep 1; done";
    let spec = pod_spec(json!({"command": ["/busybox", "sh", "-c", script]}));
    let bare = |name| with(object("v1", "Pod", TEAM, name), json!({"spec": spec}));
    let deaf = site.create(&with(bare("deaf"), json!({"spec": {"terminationGracePeriodSeconds": 60}}))).unwrap();
    within(SLOW, || equal(&site.get(&deaf).unwrap()["status"]["phase"], "Running"));

    site.kubectl(&format!("delete pod deaf -n {TEAM} --wait=false")).ok();
    within(SLOW, || holds(site.exec(&deaf, "/busybox ls /dev/shm").out, "signalled"));
    within(SLOW, || equal(&site.get(&quota).unwrap()["status"]["terminating"], &json!({"pods": "1"})));
    site.refusal(&bare("next")).is(FULL, "exceeded quota:").unwrap();

    within(SLOW, || site.create(&bare("next")).inspect_err(|refusal| refusal.is(FULL, "exceeded quota:").unwrap()));
    match site.get(&deaf) {
        Ok(killed) => assert_eq!(killed["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], 137),
        Err(refusal) => assert_eq!(refusal.code, 404),
    }
}
