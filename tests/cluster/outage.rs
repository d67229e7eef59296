//! What passes while no replica answers, and what does not.

use serde_json::{Value, json};

use crate::support::*;

const TEAM: &str = "team";

fn job(name: &str) -> Value {
    let template = json!({"spec": with(pod_spec(json!({})), json!({"restartPolicy": "Never"}))});
    with(object("batch/v1", "Job", TEAM, name), json!({"spec": {"parallelism": 2, "template": template}}))
}

fn pods(site: &Cluster) -> usize {
    site.list(&object("v1", "Pod", TEAM, "")).len()
}

fn held(object: Value) -> Value {
    with(object, json!({"metadata": {"finalizers": ["example.com/hold"]}}))
}

fn release() -> Value {
    json!({"metadata": {"finalizers": null}})
}

#[test]
fn an_outage_blocks_growth_and_edits_but_no_scale_down_or_finalizer() {
    let mut site = Install::helm(Cluster::reuse(&["--controllers"]), json!({"extraArgs": []})).with_replicas(1);
    site.enforced_namespace(TEAM, json!({}));
    let apply = |site: &Install, object: &Value| site.kubectl(&format!("apply -f {}", site.file(object)));
    let web = |replicas| deployment(TEAM, "web", replicas, json!({}));
    let agents = |replicas| pool(TEAM, "agents", replicas, json!({}));
    let annotations: Value = (0..20_000).map(|index| (format!("a{index}"), "")).collect();
    let crowded = held(with(pool(TEAM, "crowded", 1, json!({})), json!({"metadata": {"annotations": annotations}})));
    [web(5), agents(5), job("batch")].iter().for_each(|object| drop(apply(&site, object).ok()));
    let bare = site.create(&held(pod(TEAM, "bare", json!({})))).unwrap();
    eventually(|| equal(pods(&site), 8));

    let calls = |site: &Install| site.replicas[0].metric("poolgate_requests_total");
    let before = calls(&site);
    site.scale(&agents(0), 4).unwrap();
    assert_eq!(calls(&site), before);

    // No webhook sees this one as it is created.
    poolgate(&["unregister", "--kubeconfig", &site.kubeconfig()]).ok();
    let crowded = eventually(|| site.create(&crowded));
    poolgate(&["unregister", "--undo", "--kubeconfig", &site.kubeconfig()]).ok();
    eventually(|| bad_pod(&site).and(good_pod(&site)));
    site.kill(0);

    for (object, lower) in [(web(3), web(2)), (agents(3), agents(2))] {
        site.scale(&object, 3).unwrap();
        apply(&site, &lower).ok();
        for change in [
            json!({"spec": {"replicas": 3}}),
            json!({"spec": {"replicas": 1, "template": {"spec": {"hostPID": true}}}}),
            json!({"spec": {"replicas": 1, "paused": true}}),
            json!({"spec": {"replicas": 1}, "metadata": {"labels": {"a": "b"}}}),
            json!({"spec": {"replicas": 1}, "metadata": {"annotations": {"poolgate.dev/surcharge": "{}"}}}),
        ] {
            site.patch(&object, "", change).unwrap_err().is("InternalError", "failed calling webhook").unwrap();
        }
        site.scale(&object, 3).unwrap_err().is("InternalError", "failed calling webhook").unwrap();
    }
    for spec in [json!({"replicas": -1}), json!({"replicas": "one"}), json!("none")] {
        let change = json!({"spec": spec});
        site.patch(&agents(0), "", change).unwrap_err().is("InternalError", "failed calling webhook").unwrap();
    }
    site.scale(&agents(0), 0).unwrap();
    site.patch(&job("batch"), "", json!({"spec": {"parallelism": 1}})).unwrap();
    eventually(|| equal(pods(&site), 4));

    let image =
        json!({"spec": {"containers": [with(bare["spec"]["containers"][0].clone(), json!({"image": "evil"}))]}});
    for change in [image, json!({"metadata": {"labels": null}})] {
        site.patch(&bare, "", with(change, release())).unwrap_err().is("InternalError", "failed calling").unwrap();
    }
    site.patch(&bare, "", release()).and(site.delete(&bare)).unwrap();
    site.patch(&crowded, "", release()).unwrap();
    site.kubectl(&format!("delete job/batch deployment/web -n {TEAM} --cascade=foreground --timeout=60s")).ok();
    assert_eq!(pods(&site), 0);
}

#[test]
fn a_plugin_of_ones_own_gets_routine_updates_and_does_not_block_them_in_an_outage() {
    let plugins = json!([{"name": "puppet", "args": {"refuse_updates": true}}, {"name": "pod-security"}]);
    let mut site = Install::helm(Cluster::reuse(&[]), json!({"extraArgs": [], "config": {"plugins": plugins}}));
    site.program = puppet().into();
    let mut site = site.with_replicas(1);
    site.enforced_namespace(TEAM, json!({}));
    let [bare, agents, web] =
        [pod(TEAM, "p", json!({})), pool(TEAM, "agents", 2, json!({})), deployment(TEAM, "web", 2, json!({}))]
            .map(|object| site.create(&held(object)).unwrap());
    let updates = |site: &Install| {
        let released = [&bare, &agents, &web].map(|object| site.patch(object, "", release()));
        released.into_iter().chain([site.scale(&agents, 1), site.scale(&web, 1)]).collect::<Vec<_>>()
    };
    for update in updates(&site) {
        update.unwrap_err().is("InvalidSpec", "told to refuse updates").unwrap();
    }
    site.kill(0);
    updates(&site).into_iter().for_each(|update| drop(update.unwrap()));
    site.scale(&web, 2).unwrap_err().is("InternalError", "failed calling webhook").unwrap();
}
