//! What a team with one namespace can see, and how it learns why it was refused.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::*;

const TEAM: &str = "team";

fn quota(name: &str, labels: Value, cpus: u64) -> Value {
    own("SandboxQuota", "", name, json!({"namespaceSelector": {"matchLabels": labels}, "hard": {"requests.cpu": cpus}}))
}

fn view(namespace: &str, quota: &str) -> Value {
    object("poolgate.dev/v1alpha1", "SandboxQuotaView", namespace, quota)
}

/// Whether the view has these CPUs as hard, used, reserved and usedHere.
fn shows(site: &Install, view: &Value, cpus: [&str; 4]) -> Result<(), String> {
    let status = site.get(view).map_err(|refusal| refusal.message)?["status"].take();
    equal(["hard", "used", "reserved", "usedHere"].map(|list| text(&status[list]["requests.cpu"])), cpus)
}

#[test]
fn a_namespaces_admin_sees_the_quota_probes_is_refused_and_can_change_no_view() {
    let site = Install::helm(Cluster::reuse(&["--controllers"]), json!({"extraArgs": []})).with_replicas(1);
    for namespace in [TEAM, "neighbour"] {
        site.namespace(namespace, json!({"group": "research"}));
    }
    site.create(&quota("research", json!({"group": "research"}), 10)).unwrap();
    eventually(|| site.create(&pool("neighbour", "theirs", 5, cpu("1"))));
    site.kubectl("create role pools -n team --verb=* --resource=sandboxpools").ok();
    site.kubectl("create rolebinding pools -n team --role=pools --serviceaccount=team:default").ok();
    site.kubectl("create rolebinding admin -n team --clusterrole=admin --serviceaccount=team:default").ok();
    let kubeconfig = site.file(site.kubeconfig_of(TEAM, "default", &site.address));
    let kubectl = |line: &str| site.kubectl(&format!("{line} -n team --as system:serviceaccount:team:default"));
    let command = |line: &str| poolgate(&format!("{line} --kubeconfig {kubeconfig}").split(' ').collect::<Vec<_>>());

    eventually(|| holds(kubectl("get sandboxquotaviews").out, "requests.cpu: 5/10"));
    kubectl(&format!("create -f {}", site.file(pool(TEAM, "ours", 2, cpu("1"))))).ok();
    within(5, || shows(&site, &view(TEAM, "research"), ["10", "7", "0", "2"]));
    assert!(!kubectl("get sandboxquotaviews -o yaml").ok().contains("neighbour"));

    let large = site.file(pool(TEAM, "large", 4, cpu("1")));
    let ran = command(&format!("probe {large} -n team"));
    holds(&ran.out, "large: 3 of 4 replicas fit").and(equal(ran.code, Some(1))).unwrap();
    holds(command("probe ours --replicas 5 -n team").ok(), "ours: 5 of 5 replicas fit").unwrap();
    holds(command(&format!("probe {large}")).failed(2), "-n team").unwrap();
    holds(command("scan -n team").ok(), "0 would be refused, of 1 pools").unwrap();

    let said = "3 of 4 replicas fit. SandboxQuota research, requests.cpu: 7 of 10 used";
    holds(kubectl(&format!("create -f {large}")).failed(1), said).unwrap();
    for line in [
        r#"patch sandboxquotaview research --type=merge -p {"status":{"hard":{"requests.cpu":99}}}"#,
        "delete sandboxquotaview research",
        &format!("create -f {}", site.file(view(TEAM, "mine"))),
        &format!("create -f {}", site.file(admission(TEAM, "mine", false, "a.allowed()"))),
        "get sandboxquotas",
    ] {
        holds(kubectl(line).failed(1), "Forbidden").unwrap();
    }

    // With no right to a dry run, the server cannot be asked.
    site.kubectl(
        r#"patch role pools -n team --type=json -p [{"op":"replace","path":"/rules/0/verbs","value":["get","list"]}]"#,
    )
    .ok();
    let sandboxed =
        with(pool(TEAM, "p", 1, cpu("1")), json!({"spec": {"template": {"spec": {"runtimeClassName": "kata"}}}}));
    let probe = format!("probe {} -n team", site.file(sandboxed));
    let ran = eventually(|| Some(command(&probe)).filter(|ran| ran.out.contains("and not the server's")).ok_or(()));
    holds(&ran.out, "at most 1 of 1").and(holds(&ran.out, "runtimeclasses")).and(equal(ran.code, Some(1))).unwrap();
    holds(&ran.out, "capacity: cannot tell how many replicas fit, since you may not list nodes").unwrap();

    // With no view to read either, nothing is known to fit.
    site.kubectl("delete rolebinding admin -n team").ok();
    let ran = eventually(|| {
        Some(command(&format!("probe {large} -n team"))).filter(|ran| ran.out.contains("at most 4")).ok_or(())
    });
    holds(&ran.out, "you may not list sandboxquotaviews").and(equal(ran.code, Some(1))).unwrap();
}

#[test]
fn views_come_and_go_with_selectors_and_a_settled_one_is_not_written() {
    let site = Install::start(json!({}));
    site.namespace("a", json!({"group": "one"}));
    site.namespace("b", json!({}));
    let quota = site.create(&quota("q", json!({"group": "one"}), 10)).unwrap();
    let [a, b] = ["a", "b"].map(|namespace| view(namespace, "q"));
    within(5, || shows(&site, &a, ["10", "0", "0", "0"]));
    site.is_gone(&b).unwrap();

    site.create(&pool("b", "p", 3, cpu("1"))).unwrap();
    site.kubectl("label namespace b group=one").ok();
    within(5, || shows(&site, &a, ["10", "3", "0", "0"]).and(shows(&site, &b, ["10", "3", "0", "3"])));
    site.patch(&a, "", json!({"status": {"used": {"requests.cpu": 0, "pools": 1}}})).unwrap();
    site.delete(&b).unwrap();
    within(5, || shows(&site, &a, ["10", "3", "0", "0"]).and(shows(&site, &b, ["10", "3", "0", "3"])));

    // A review whose object is never stored leaves a reservation.
    let unstored = with(pool("a", "lost", 2, cpu("1")), json!({"metadata": {"uid": "u"}}));
    assert_eq!(site.validate(0, &creation(&unstored))["allowed"], true);
    within(5, || shows(&site, &a, ["10", "3", "2", "0"]).and(shows(&site, &b, ["10", "3", "2", "3"])));
    let gauge = |name: &str| site.replicas[0].try_metric(&format!("poolgate_quota_{name}{{quota=\"q\""));
    eventually(|| equal(["limit", "used", "reserved"].map(gauge), [Ok(10.0), Ok(3.0), Ok(2.0)]));
    let writes = site.writes(&["sandboxquotaviews"]);
    site.kubectl("annotate namespace a note=x").ok();
    throughout(3, || equal(site.writes(&["sandboxquotaviews"]), writes));

    site.kubectl("label namespace a group-").ok();
    within(5, || site.is_gone(&a));
    site.delete(&quota).unwrap();
    within(5, || site.is_gone(&b));
    eventually(|| gauge("limit").err().ok_or("the series is still there"));
}

#[test]
fn an_exemption_expires_with_no_reload_and_the_tenant_reads_why_on_what_they_wrote() {
    let config = |expires: Timestamp| {
        let exemption = json!({"names": ["builders"], "expires": expires, "reason": "moving to kata"});
        let sidecar = json!({"containers": [with(json!({"name": "proxy", "image": IMAGE}), cpu("1"))]});
        json!([
            {"name": "sidecar", "args": sidecar, "exemptions": [exemption]},
            {"name": "pod-security", "exemptions": [with(exemption.clone(), json!({"checks": ["privileged"]}))]},
            {"name": "quota"},
        ])
    };
    let values =
        json!({"extraArgs": [], "config": {"plugins": config(Timestamp::now() + SignedDuration::from_hours(1))}});
    let site = Install::helm(Cluster::reuse(&["--controllers"]), values).with_replicas(1);
    site.namespace(TEAM, json!({"poolgate.dev/enforce": "true"}));
    site.create(&with(quota("q", json!({}), 100), json!({"spec": {"workloads": ["scitix"]}}))).unwrap();
    let faulty = with(privileged(), cpu("1"));
    let builders = eventually(|| site.create(&pool(TEAM, "builders", 3, faulty.clone())));
    let reply = site.send(
        "POST",
        &collection(&deployment(TEAM, "", 0, json!({}))),
        &deployment(TEAM, "builders", 2, faulty.clone()),
    );
    holds(reply.warnings.join("\n"), "(moving to kata) expires on").unwrap();
    let pods = || site.list(&object("v1", "Pod", TEAM, ""));
    eventually(|| equal(pods().len(), 2));
    eventually(|| shows(&site, &view(TEAM, "q"), ["100", "3", "0", "3"]));

    site.reconfigure(config(Timestamp::now() + SignedDuration::from_secs(5)));
    let reloads = site.replicas[0].metric("poolgate_config_reloads_total");
    let said = "the exemption plugins[1].exemptions[0] (moving to kata) expired on";
    eventually(|| {
        site.request("PATCH", &format!("{}?dryRun=All", url(&builders)), &json!({"spec": {"replicas": 4}}))
            .err()
            .unwrap_or_default()
            .is("InvalidSpec", said)
    });
    eventually(|| shows(&site, &view(TEAM, "q"), ["100", "6", "0", "6"]));
    assert_eq!(site.replicas[0].metric("poolgate_config_reloads_total"), reloads);

    // A dry run leaves no Event, even with an owner. A controller that tries again and again leaves one.
    let owner = json!({"apiVersion": builders["apiVersion"], "kind": "SandboxPool", "name": "builders", "uid": builders["metadata"]["uid"], "controller": true});
    let of_pool = site.file(with(pod(TEAM, "p", faulty), json!({"metadata": {"ownerReferences": [owner]}})));
    let controller = "system:serviceaccount:kube-system:replicaset-controller";
    holds(site.kubectl(&format!("create -f {of_pool} --dry-run=server --as {controller}")).failed(1), said).unwrap();
    let denials = || {
        site.replicas[0]
            .try_metric("poolgate_check_denials_total{plugin=\"pod-security\",check=\"privileged\",kind=\"Pod\"")
    };
    site.delete(&object("v1", "Pod", TEAM, text(&pods()[0]["metadata"]["name"]))).unwrap();
    eventually(|| denials().and_then(|count| equal(count >= 6.0, true)));
    let events = eventually(|| Some(site.events("InvalidSpec")).filter(|events| !events.is_empty()).ok_or(()));
    holds(&events, &format!("Deployment builders: {controller} may not create the Pod: pod-security: ")).unwrap();
    holds(&events, said).and(equal(events.lines().count(), 1)).unwrap();

    for old in [builders, deployment(TEAM, "builders", 0, json!({}))] {
        site.scale(&old, 1).unwrap();
        site.scale(&old, 0).unwrap();
        site.delete(&old).unwrap();
    }
    eventually(|| equal(pods().len(), 0));
}

#[test]
fn a_namespace_that_a_match_comes_to_select_is_priced_again() {
    let sidecar = json!({"containers": [with(json!({"name": "proxy", "image": IMAGE}), cpu("1"))]});
    let entry =
        json!({"name": "sidecar", "args": sidecar, "match": {"namespaceSelector": {"matchLabels": {"mesh": "on"}}}});
    let site = Install::start(json!({"config": {"plugins": [entry, {"name": "quota"}]}}));
    site.namespace(TEAM, json!({}));
    site.create(&quota("q", json!({}), 100)).unwrap();
    eventually(|| site.create(&pool(TEAM, "p", 3, cpu("1"))));
    eventually(|| shows(&site, &view(TEAM, "q"), ["100", "3", "0", "3"]));
    site.kubectl("label namespace team mesh=on").ok();
    eventually(|| shows(&site, &view(TEAM, "q"), ["100", "6", "0", "6"]));
}
