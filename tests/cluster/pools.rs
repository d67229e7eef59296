//! The pool controller, with a stand-in for the kubelet.

use std::{collections::BTreeSet, thread, time::Duration};

use serde_json::{Value, json};

use crate::support::*;

const PHASE: &str = "agentbox.navix.sh/sandbox-phase";

fn values() -> Value {
    json!({"controllers": {"pools": {"enabled": true}}})
}

fn all(site: &Cluster, kind: &str) -> Vec<Value> {
    let api_version = if kind == "ControllerRevision" { "apps/v1" } else { "v1" };
    let listed = site.list(&object(api_version, kind, "default", ""));
    listed.into_iter().map(|item| with(item, json!({"apiVersion": api_version, "kind": kind}))).collect()
}

fn uids(site: &Cluster, kind: &str) -> BTreeSet<String> {
    all(site, kind)
        .iter()
        .filter(|item| item["metadata"]["deletionTimestamp"].is_null())
        .map(|item| text(&item["metadata"]["uid"]).into())
        .collect()
}

/// Waits until the status is of the latest spec and has these fields.
fn reaches(site: &Cluster, pool: &Value, expected: Value) -> Value {
    eventually(|| {
        let mut live = site.get(pool).unwrap();
        equal(&live["status"]["observedGeneration"], &live["metadata"]["generation"])?;
        equal(&with(live["status"].clone(), expected.clone()), &live["status"]).map(|()| live["status"].take())
    })
}

fn set_container(site: &Cluster, pool: &Value, fields: Value) {
    site.patch(pool, "", json!({"spec": {"template": {"spec": pod_spec(fields)}}})).unwrap();
}

fn all_writes(site: &Cluster) -> f64 {
    site.writes(&["pods", "sandboxpools", "controllerrevisions", "persistentvolumeclaims", "events"])
}

#[test]
fn a_pool_goes_0_200_20_and_never_overshoots_even_with_the_leader_killed() {
    let mut site = Install::helm(Cluster::reuse(&[]), values()).with_replicas(2);
    let subject = site.create(&managed(pool("default", "p", 0, json!({})), json!({}))).unwrap();
    site.create(&pool("default", "the-operators", 5, json!({}))).unwrap();
    let leader = site.leader();
    let deletions = |site: &Cluster| {
        site.metric("apiserver_request_total", &["resource=\"pods\"", "verb=\"DELETE\"", "code=\"200\""])
    };
    let earlier = deletions(&site);
    // So that the leader cannot finish before it is killed.
    let brake = site.create(&object("v1", "ResourceQuota", "default", "brake")).unwrap();
    site.patch(&brake, "/status", json!({"status": {"hard": {"pods": 190}, "used": {"pods": 0}}})).unwrap();
    site.kubectl("scale sandboxpool p --replicas=200").ok();
    eventually(|| equal(all(&site, "Pod").is_empty(), false));
    site.kill(leader);
    assert!(all(&site, "Pod").len() < 200);
    site.delete(&brake).unwrap();
    reaches(&site, &subject, json!({"replicas": 200, "idleReplicas": 200, "selector": format!("{POOL_LABEL}=p")}));

    let claimed = all(&site, "Pod").pop().unwrap();
    eventually(|| site.patch(&claimed, "", json!({"metadata": {"labels": {PHASE: "running"}}})));
    site.kubectl("scale sandboxpool p --replicas=20").ok();
    reaches(&site, &subject, json!({"replicas": 20, "runningReplicas": 1}));
    // Every pod that was ever made is counted here, so none was made too many and then removed.
    assert_eq!(deletions(&site) - earlier, 180.0);
    assert_eq!(all(&site, "Pod").len(), 20);
    assert_eq!(site.get(&claimed).unwrap()["metadata"]["ownerReferences"][0]["uid"], subject["metadata"]["uid"]);

    let _kubelet = Kubelet::start(&site.cluster);
    reaches(&site, &subject, json!({"phase": "Ready"}));
    // The controller's watch may still be bringing its own earlier writes.
    let mut before = 0.0;
    eventually(|| {
        thread::sleep(Duration::from_secs(1));
        equal(std::mem::replace(&mut before, all_writes(&site)), before)
    });
    throughout(4, || equal(all_writes(&site), before));
}

#[test]
fn images_change_in_place_env_replaces_pods_and_partition_and_rollback_hold() {
    let sidecar = json!({"name": "sidecar", "args": {"containers": [{"name": "proxy", "image": IMAGE}]}});
    let site = Install::start(with(values(), json!({"config": {"plugins": [sidecar, {"name": "pool-spec"}]}})));
    let _kubelet = Kubelet::start(&site.cluster);
    let claim = json!({"metadata": {"name": "work"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let subject = managed(
        pool("default", "p", 6, json!({})),
        json!({"volumeClaimTemplates": [claim], "revisionHistoryLimit": 2, "updateStrategy": {"maxUnavailable": 2}}),
    );
    site.create(&subject).unwrap();
    let settled =
        |updated| reaches(&site, &subject, json!({"phase": "Ready", "replicas": 6, "updatedReplicas": updated}));
    let first = settled(6)["updateRevision"].clone();
    let pods = uids(&site, "Pod");
    let claims = uids(&site, "PersistentVolumeClaim");
    assert_eq!(claims.len(), 6);

    let running = |image: &str| {
        all(&site, "Pod")
            .iter()
            .filter(|pod| {
                pod["spec"]["containers"][0]["image"] == image && pod["spec"]["containers"][1]["image"] == IMAGE
            })
            .count()
    };
    site.patch(&subject, "", json!({"spec": {"updateStrategy": {"partition": 4}}})).unwrap();
    set_container(&site, &subject, json!({"image": "b:2"}));
    assert_eq!(settled(2)["currentRevision"], first);
    throughout(2, || equal((running("b:2"), running(IMAGE)), (2, 4)));

    let claimed = all(&site, "Pod").into_iter().find(|pod| pod["spec"]["containers"][0]["image"] == IMAGE).unwrap();
    site.patch(&claimed, "", json!({"metadata": {"labels": {PHASE: "running"}}})).unwrap();
    site.patch(&subject, "", json!({"spec": {"updateStrategy": {"partition": 0}}})).unwrap();
    settled(5);
    assert_eq!(site.get(&claimed).unwrap()["spec"]["containers"][0]["image"], IMAGE);
    site.patch(&claimed, "", json!({"metadata": {"labels": {PHASE: "idle"}}})).unwrap();
    settled(6);

    set_container(&site, &subject, json!({}));
    assert_eq!(settled(6)["updateRevision"], first);
    assert_eq!((running(IMAGE), uids(&site, "Pod"), all(&site, "ControllerRevision").len()), (6, pods.clone(), 2));

    site.patch(&subject, "", json!({"spec": {"updateStrategy": {"maxUnavailable": 0, "maxSurge": 2}}})).unwrap();
    for value in ["1", "2", "3"] {
        set_container(&site, &subject, json!({"env": [{"name": "E", "value": value}]}));
        settled(6);
    }
    assert!(uids(&site, "Pod").is_disjoint(&pods));
    eventually(|| {
        equal((uids(&site, "PersistentVolumeClaim"), all(&site, "ControllerRevision").len()), (claims.clone(), 3))
    });

    site.scale(&subject, 2).unwrap();
    eventually(|| equal(uids(&site, "PersistentVolumeClaim").len(), 2));
}

#[test]
fn an_in_place_update_waits_for_its_hook_and_then_for_the_new_image() {
    let site = Install::start(values());
    let hook = json!({"labelsHandler": {"hold": "yes"}});
    let spec = json!({"template": {"metadata": {"labels": {"hold": "yes"}}}, "lifecycle": {"inPlaceUpdate": hook, "preDelete": hook}});
    let subject = site.create(&managed(pool("default", "p", 1, json!({})), spec)).unwrap();
    let kubelet = Kubelet::start(&site.cluster);
    reaches(&site, &subject, json!({"phase": "Ready"}));
    drop(kubelet);
    let pod = all(&site, "Pod").remove(0);
    let hold = |value: Value| site.patch(&pod, "", json!({"metadata": {"labels": {"hold": value}}})).unwrap();
    let state = || {
        let live = site.get(&pod).unwrap();
        let gate = items(&live["status"]["conditions"])
            .iter()
            .find(|condition| condition["type"] == "InPlaceUpdateReady")
            .unwrap();
        format!(
            "{} {} {}",
            text(&live["metadata"]["labels"]["poolgate.dev/lifecycle"]),
            text(&live["spec"]["containers"][0]["image"]),
            text(&gate["status"])
        )
    };

    set_container(&site, &subject, json!({"image": "b:2"}));
    eventually(|| equal(state(), format!("PreparingUpdate {IMAGE} True")));
    hold(Value::Null);
    eventually(|| equal(state(), " b:2 False"));
    throughout(2, || equal(state(), " b:2 False"));
    let _kubelet = Kubelet::start(&site.cluster);
    eventually(|| equal(state(), " b:2 True"));

    hold("yes".into());
    site.scale(&subject, 0).unwrap();
    eventually(|| equal(state(), "PreparingDelete b:2 True"));
    hold(Value::Null);
    eventually(|| site.is_gone(&pod));
}

#[test]
fn a_pool_grows_as_far_as_it_may_says_why_and_replaces_failed_pods() {
    let site = Install::helm(Cluster::reuse(&[]), values());
    let subject = site
        .create(&managed(
            pool("default", "p", 8, json!({})),
            json!({"template": {"spec": {"serviceAccountName": "late"}}}),
        ))
        .unwrap();
    let five = json!({"hard": {"pods": 5}});
    let limit = site.create(&with(object("v1", "ResourceQuota", "default", "q"), json!({"spec": five}))).unwrap();
    site.patch(&limit, "/status", json!({"status": with(five, json!({"used": {"pods": 0}}))})).unwrap();
    let quota = site.create(&own("SandboxQuota", "", "q", json!({"hard": {"replicas": 8}, "surge": "0%"}))).unwrap();
    let site = site.with_replicas(1);
    let admitted =
        |part: &str| eventually(|| holds(site.get(&subject).unwrap()["status"]["conditions"][0].to_string(), part));
    admitted("FailedCreate");
    eventually(|| holds(site.events("FailedCreate"), "serviceaccount \\late\\ not found"));
    site.create(&object("v1", "ServiceAccount", "default", "late")).unwrap();
    admitted("5 of 8 replicas fit");
    reaches(&site, &subject, json!({"phase": "Degraded", "replicas": 5}));

    site.delete(&limit).unwrap();
    let _kubelet = Kubelet::start(&site.cluster);
    reaches(&site, &subject, json!({"phase": "Ready", "replicas": 8}));
    let failed = all(&site, "Pod").remove(0);
    site.patch(&failed, "/status", json!({"status": {"phase": "Failed"}})).unwrap();
    eventually(|| site.is_gone(&failed));
    reaches(&site, &subject, json!({"phase": "Ready", "replicas": 8}));

    site.patch(&subject, "", json!({"spec": {"updateStrategy": {"maxUnavailable": 0, "maxSurge": 2}}})).unwrap();
    set_container(&site, &subject, json!({"image": "b:2"}));
    admitted("exceeded quota: SandboxQuota q");
    admitted("InsufficientResources");
    assert_eq!(all(&site, "Pod").len(), 8);

    // The quota's surge pays for the rollout.
    site.patch(&quota, "", json!({"spec": {"surge": "25%"}})).unwrap();
    reaches(&site, &subject, json!({"phase": "Ready", "replicas": 8, "updatedReplicas": 8}));
}
