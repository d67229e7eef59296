//! Edits, where they meet the API server's defaults, other webhooks and the kubelet.

use serde_json::{Value, json};

use crate::support::*;

fn start(plugins: Value) -> Install {
    Install::start(json!({"config": {"plugins": plugins}}))
}

#[test]
fn check_shows_only_the_defaults_that_land_and_overrides_always_land() {
    let spec = json!({
        "serviceAccountName": "sandbox",
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 5,
        "dnsPolicy": "Default",
        "restartPolicy": "Never",
        "schedulerName": "other",
        "tolerations": [{"key": "sandbox", "operator": "Exists"}],
    });
    let container = json!({"imagePullPolicy": "Always", "terminationMessagePolicy": "FallbackToLogsOnError"});
    let fields = json!({"pod": {"spec": spec}, "container": container});
    let site = start(json!([{"name": "defaults", "args": fields}]));
    site.create(&object("v1", "ServiceAccount", "default", "sandbox")).unwrap();
    let subject = pod("default", "p", json!({}));
    let check = || poolgate(&["check", &site.file(&subject), "--config", &site.path("config.yaml"), "-o", "json"]);
    let edits = |out: &str| items(&serde_json::from_str::<Value>(out).unwrap()["results"][0]["patch"]).len();

    let stored = site.dry_run(&subject).unwrap();
    assert!(spec.as_object().unwrap().iter().all(|(field, value)| stored["spec"][field] != *value), "{stored}");
    let checked = check();
    assert_eq!(edits(&checked.out), 0, "{}", checked.out);
    holds(&checked.err, "args.overrides").and(holds(&checked.err, "container.imagePullPolicy")).unwrap();
    holds(site.replicas[0].log(), "pod.spec.dnsPolicy").unwrap();

    site.reconfigure(json!([{"name": "defaults", "args": {"overrides": fields}}]));
    let stored = site.dry_run(&subject).unwrap();
    assert!(spec.as_object().unwrap().iter().all(|(field, value)| stored["spec"][field] == *value), "{stored}");
    assert_eq!(stored["spec"]["containers"][0]["imagePullPolicy"], "Always");
    let checked = check();
    assert_eq!((edits(&checked.out), checked.err.as_str()), (9, ""));
}

#[test]
fn a_later_webhook_may_change_the_named_fields_of_a_sidecar_and_the_pods_author_may_not() {
    let logs = json!({"name": "logs", "image": "registry.example/logs:1"});
    let sidecar = |open: Value| json!([{"name": "sidecar", "args": {"containers": [logs], "othersMayChange": open}}]);
    let site = start(sidecar(json!([])));
    let mirror = "local cs = pod.spec.containers;
        a.patched('', [a.jsonPatchOp('replace', '/spec/containers/%d/image' % i, 'mirror.example/' + cs[i].image)
                       for i in std.range(0, std.length(cs) - 1) if !std.startsWith(cs[i].image, 'mirror.example/')])";
    site.create(&pod_webhook("mirror", true, mirror)).unwrap();
    let image = |pod: &Value, index: usize| {
        site.dry_run(pod).map(|stored| text(&stored["spec"]["containers"][index]["image"]).to_owned()).unwrap()
    };
    let plain = pod("default", "p", json!({}));
    eventually(|| holds(image(&plain, 0), "mirror.example/"));
    assert_eq!(image(&plain, 1), "registry.example/logs:1");

    site.reconfigure(sidecar(json!(["image"])));
    assert_eq!(image(&plain, 1), "mirror.example/registry.example/logs:1");
    let files = [site.file(&plain), site.file(pod_webhook("mirror", true, mirror))];
    let checked = poolgate(&["check", &files[0], "--objects", &files[1], "--config", &site.path("config.yaml")]).ok();
    holds(&checked, "mirror.example/registry.example/logs:1").unwrap();
    assert!(!checked.contains("managedFields"), "{checked}");

    let mut forged = plain.clone();
    forged["spec"]["containers"].as_array_mut().unwrap().push(with(logs.clone(), json!({"image": "evil"})));
    let innocent = json!({"f:spec": {"f:containers": {"k:{\"name\":\"main\"}": {".": {}}}}});
    let claimed = json!({"manager": "m", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": innocent});
    for managed_fields in [json!(null), json!([{}]), json!([claimed])] {
        forged["metadata"]["managedFields"] = managed_fields;
        assert!(image(&forged, 1).ends_with("registry.example/logs:1"), "{forged}");
    }
}

#[test]
fn a_mirror_pod_is_not_edited_unless_a_tenant_wrote_it() {
    let volumes = json!([{"name": "ca", "secret": {"secretName": "ca"}}]);
    let site = start(json!([{"name": "sidecar", "args": {"volumes": volumes}}, {"name": "pod-security"}]));
    let mirror = |fields| {
        let metadata = json!({"annotations": {"kubernetes.io/config.mirror": "x"}});
        site.file(with(pod("default", "static-n1", fields), json!({"metadata": metadata, "spec": {"nodeName": "n1"}})))
    };
    site.kubectl("create clusterrolebinding kubelet --clusterrole=cluster-admin --user=system:node:n1").ok();
    let as_kubelet = |file| {
        site.kubectl(&format!("create --dry-run=server -o json -f {file} --as system:node:n1 --as-group system:nodes"))
    };
    let stored = eventually(|| Some(as_kubelet(mirror(json!({})))).filter(|ran| ran.code == Some(0)).ok_or("refused"));
    assert!(!stored.out.contains("secretName"), "{}", stored.out);
    holds(as_kubelet(mirror(privileged())).failed(1), "privileged: must not be true").unwrap();
    holds(site.kubectl(&format!("create -f {}", mirror(json!({})))).failed(1), "mirror pod may not reference secrets")
        .unwrap();
}

#[test]
fn a_default_priority_class_decides_the_scope_of_a_resource_quota_and_a_bare_device_key_limits_nothing() {
    let site = start(json!([{"name": "resource-quota"}]));
    let class = json!({"value": 10, "globalDefault": true});
    site.create(&with(object("scheduling.k8s.io/v1", "PriorityClass", "", "normal"), class)).unwrap();
    let quota = |name: &str, hard: Value, scope: Value| {
        let spec = json!({"hard": hard, "scopeSelector": {"matchExpressions": [with(json!({"scopeName": "PriorityClass"}), scope)]}});
        let quota = site.create(&with(object("v1", "ResourceQuota", "default", name), json!({"spec": spec}))).unwrap();
        let used: Value = hard.as_object().unwrap().keys().map(|key| (key.clone(), 0)).collect();
        site.patch(&quota, "/status", json!({"status": {"hard": hard, "used": used}})).unwrap();
    };
    quota("classless", json!({"pods": 0}), json!({"operator": "DoesNotExist"}));
    quota("normal", json!({"pods": 2, "example.com/gpu": 0}), json!({"operator": "In", "values": ["normal"]}));
    // Until the API server has seen a status, it admits pods and charges nothing.
    let normal = object("v1", "ResourceQuota", "default", "normal");
    let set_used = |pods: u8| site.patch(&normal, "/status", json!({"status": {"used": {"pods": pods}}})).unwrap();
    set_used(2);
    eventually(|| site.refusal(&pod("default", "probe", json!({}))).is("Forbidden", "exceeded quota: normal"));
    set_used(0);

    let gpu = json!({"resources": {"limits": {"example.com/gpu": 1}}});
    let short = "2 of 3 replicas fit. ResourceQuota normal, pods";
    eventually(|| {
        site.dry_run(&pool("default", "p", 3, gpu.clone())).err().unwrap_or_default().is("InsufficientResources", short)
    });
    let creations = [0, 1, 2].map(|index| pod("default", &format!("p{index}"), gpu.clone()));
    for fits in &creations[..2] {
        eventually(|| site.create(fits));
    }
    site.create(&creations[2]).unwrap_err().is("Forbidden", "exceeded quota: normal").unwrap();
}
