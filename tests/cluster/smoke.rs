//! One pass over the main features, which CI also runs on the oldest release of Kubernetes that is supported.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn the_chart_installs_and_each_kind_of_policy_answers() {
    let plugins = json!([{"name": "isolation", "args": {"serviceAccountToken": false}}, {"name": "pod-security"}, {"name": "preflight"}, {"name": "quota"}]);
    let site =
        Install::helm(Cluster::start(&[]), json!({"extraArgs": [], "config": {"plugins": plugins}})).with_replicas(1);
    if let Ok(wanted) = std::env::var("KUBERNETES_VERSION") {
        let version = site.request("GET", "/version", &Value::Null).unwrap();
        holds(text(&version["gitVersion"]), &format!("v{wanted}")).unwrap();
    }
    site.namespace("team", json!({"poolgate.dev/enforce": "true"}));
    site.namespace("strict", json!({"pod-security.kubernetes.io/enforce": "restricted"}));

    let plain = with(object("v1", "Pod", "team", "plain"), json!({"spec": pod_spec(json!({}))}));
    eventually(|| {
        equal(&site.dry_run(&plain).unwrap_or_default()["spec"]["automountServiceAccountToken"], &json!(false))
    });
    site.create(&pool("team", "p", 1, privileged())).unwrap_err().is("InvalidSpec", "[privileged]").unwrap();
    eventually(|| site.refusal(&pool("strict", "p", 1, json!({}))).is("InvalidSpec", "violates PodSecurity"));

    let enforced = json!({"matchLabels": {"poolgate.dev/enforce": "true"}});
    let spec =
        json!({"namespaceSelector": enforced, "workloads": ["scitix", "kubernetes"], "hard": {"requests.cpu": 10}});
    crate::quota::settled(&site, &site.create(&own("SandboxQuota", "", "q", spec)).unwrap(), "requests.cpu", "0");
    let stored = site.create(&pool("team", "p", 6, cpu("1"))).unwrap();
    site.scale(&stored, 11).unwrap_err().is("InsufficientResources", "10 of 11 replicas fit").unwrap();
    eventually(|| {
        site.refusal(&deployment("team", "web", 5, cpu("1"))).is("InsufficientResources", "4 of 5 replicas fit")
    });
    eventually(|| site.get(&object("poolgate.dev/v1alpha1", "SandboxQuotaView", "team", "q")));

    site.create(&admission("team", "no", false, "a.denied('not here')")).unwrap();
    eventually(|| site.refusal(&object("v1", "ConfigMap", "team", "c")).is("Forbidden", "not here"));

    let created = site.kubectl(&format!("create -f {} --as=system:serviceaccount:{HOME}:poolgate", site.file(&plain)));
    holds(created.failed(1), "poolgate may create a pod only as a dry run").unwrap();
}
