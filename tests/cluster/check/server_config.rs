//! `probe` and `scan` give the server's verdicts, to an admin and to a tenant.

use serde_json::json;

use crate::support::*;

const TEAM: &str = "team";

#[test]
fn probe_and_scan_judge_by_the_servers_config_even_for_a_tenant_who_may_not_read_it() {
    // It has no CRD of any sandbox.
    let cluster = Cluster::start(&[]);
    let exemptions = json!([{"namespaces": ["other"]}, {"namespaces": [TEAM], "names": ["none"]}]);
    let images = json!({"name": "images", "args": {"allow": ["*.allowed.example"]}, "exemptions": exemptions});
    let values = json!({"extraArgs": [], "config": {"plugins": [images, {"name": "quota"}]}});
    cluster.enforced_namespace(TEAM, json!({}));
    let allowed = with(cpu("1"), with(privileged(), json!({"image": "eu.allowed.example/a:1"})));
    cluster.create_all(&[deployment(TEAM, "old", 2, cpu("1")), deployment(TEAM, "api", 44, allowed.clone())]);
    cluster.create(&object("v1", "Namespace", "", HOME)).unwrap();
    cluster.helm(&["install", "poolgate", "manifests/chart", "-n", HOME, "-f", &cluster.file(values)]).ok();
    let mut site = Install::adopt_without_pools(cluster);
    site.add_replicas(1);
    let quota = site.create(&own("SandboxQuota", "", "q", json!({"hard": {"requests.cpu": 11}}))).unwrap();
    crate::quota::settled(&site, &quota, "requests.cpu", "46");
    eventually(|| site.refusal(&deployment(TEAM, "new", 0, cpu("1"))).is("InvalidSpec", "[allow]"));
    eventually(|| site.get(&object("poolgate.dev/v1alpha1", "SandboxQuotaView", TEAM, "q")));

    site.kubectl("create role own -n team --verb=* --resource=deployments,pods,namespaces,sandboxquotaviews").ok();
    site.kubectl("create rolebinding own -n team --role=own --serviceaccount=team:default").ok();
    let tenant = site.file(site.kubeconfig_of(TEAM, "default", &site.address));
    eventually(|| {
        equal(site.kubectl("auth can-i get pods -n team --as system:serviceaccount:team:default").code, Some(0))
    });
    let users = [
        (site.kubeconfig(), "using the config in the ConfigMap poolgate-system/poolgate"),
        (tenant, "you may not read the ConfigMap poolgate-system/poolgate"),
    ];
    let command = |line: &str, kubeconfig: &str| {
        poolgate(&format!("{line} -n team --kubeconfig {kubeconfig}").split(' ').collect::<Vec<_>>())
    };
    for (kubeconfig, source) in &users {
        let ran = command("scan", kubeconfig);
        holds(&ran.out, "Deployment team/old: denied").and(holds(&ran.out, "1 would be refused")).unwrap();
        holds(ran.out.split_whitespace().collect::<Vec<_>>().join(" "), "team images allow enforce 1").unwrap();
        holds(&ran.err, source).and(holds(&ran.err, "q is over its limit, requests.cpu: 46 of 11 used")).unwrap();
        assert!(!ran.err.contains("sandboxpools") && !ran.out.contains("exemptions[0]"), "{ran:?}");
        assert_eq!(ran.code, Some(1));
    }
    holds(command("scan", &users[0].0).out, "plugins[0].exemptions[1]").unwrap();

    site.scale(&deployment(TEAM, "api", 0, json!({})), 4).unwrap();
    crate::quota::settled(&site, &quota, "requests.cpu", "6");
    let forbidden = site.file(deployment(TEAM, "new", 1, cpu("1")));
    for (kubeconfig, source) in &users {
        let ran = command("probe deploy/api --replicas 20", kubeconfig);
        holds(&ran.out, "Deployment team/api: 9 of 20 replicas fit").and(holds(&ran.err, source)).unwrap();
        holds(command("probe deployments.apps/api --replicas 9", kubeconfig).ok(), "9 of 9 replicas fit").unwrap();
        holds(command(&format!("probe {forbidden}"), kubeconfig).out, "[allow]").unwrap();
    }
}
