//! A policy fails on a field that is absent, so it must see each default that the API server has filled in.

use super::*;

fn manifests() -> Vec<Value> {
    let labels = json!({"app": "a"});
    let container = json!({"ports": [{"containerPort": 80, "hostPort": 0}], "workingDir": "", "resources": {"limits": {"cpu": 0.5}}});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec(container)});
    let app = json!({"selector": {"matchLabels": labels}, "template": template});
    let job = json!({"template": with(template.clone(), json!({"spec": {"restartPolicy": "Never"}}))});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"});
    let mut manifests: Vec<_> = [
        ("v1", "Pod", with(template["spec"].clone(), json!({"automountServiceAccountToken": false}))),
        ("apps/v1", "Deployment", app.clone()),
        ("apps/v1", "Deployment", with(app.clone(), json!({"strategy": {"type": "Recreate"}}))),
        ("apps/v1", "ReplicaSet", app.clone()),
        ("apps/v1", "StatefulSet", app.clone()),
        ("apps/v1", "DaemonSet", app.clone()),
        ("batch/v1", "Job", with(with(app, job.clone()), json!({"manualSelector": true}))),
        ("batch/v1", "CronJob", json!({"schedule": "@daily", "jobTemplate": {"spec": job}})),
        ("v1", "Service", json!({"ports": [{"port": 80}]})),
        (
            "v1",
            "Service",
            json!({"type": "LoadBalancer", "ports": [{"port": 80, "targetPort": "http", "nodePort": 30080}]}),
        ),
        ("v1", "PersistentVolumeClaim", claim),
        ("v1", "ResourceQuota", json!({"hard": {"requests.cpu": 0.5}})),
        ("networking.k8s.io/v1", "NetworkPolicy", json!({"ingress": [], "egress": [{"ports": [{"port": 53}]}]})),
        ("autoscaling/v2", "HorizontalPodAutoscaler", json!({"scaleTargetRef": target, "maxReplicas": 3})),
        ("autoscaling/v1", "HorizontalPodAutoscaler", json!({"scaleTargetRef": target, "maxReplicas": 3})),
    ]
    .map(|(api_version, kind, spec)| with(object(api_version, kind, "default", "a"), json!({"spec": spec})))
    .into();
    manifests.push(with(object("v1", "Secret", "default", "a"), json!({"stringData": {"a": "b"}})));
    let grant =
        json!({"roleRef": {"kind": "ClusterRole", "name": "view"}, "subjects": [{"kind": "User", "name": "u"}]});
    manifests.push(with(object("rbac.authorization.k8s.io/v1", "RoleBinding", "default", "a"), grant));
    manifests
}

#[test]
fn a_policy_sees_the_object_that_the_api_server_would_store() {
    let cluster = Cluster::reuse(&[]);
    let _ = cluster.create(&object("v1", "ServiceAccount", "default", "default"));
    let mut files = Vec::new();
    let mut settings = Vec::new();
    for (index, manifest) in manifests().into_iter().enumerate() {
        let name = format!("a{index}");
        let manifest = with(manifest, json!({"metadata": {"name": name, "labels": {"case": name}}}));
        // What a cluster allocates is not known without one.
        let allocated = json!({"clusterIP": null, "clusterIPs": null, "ipFamilies": null, "ipFamilyPolicy": null});
        let stored = with(eventually(|| cluster.dry_run(&manifest)), json!({"spec": allocated}));
        let mut validations = Vec::new();
        for field in ["spec", "type", "data", "roleRef", "subjects"]
            .into_iter()
            .filter(|own| manifest["spec"].is_null() != (*own == "spec"))
        {
            let mut parts = vec![(format!("object.{field}"), &stored[field])];
            while let Some((path, value)) = parts.pop() {
                match value {
                    Value::Null => {}
                    Value::Object(fields) => {
                        validations.push(format!("size({path}) == {}", fields.len()));
                        parts.extend(fields.iter().map(|(key, own)| (format!("{path}['{key}']"), own)));
                    }
                    Value::Array(items) => {
                        parts.extend(items.iter().enumerate().map(|(at, own)| (format!("{path}[{at}]"), own)))
                    }
                    _ => validations.push(format!("{path} == {value}")),
                }
            }
        }
        validations.push(format!(
            "object.metadata.?generation.orValue(0) == {}",
            stored["metadata"]["generation"].as_u64().unwrap_or(0)
        ));
        let plural = collection(&manifest).rsplit('/').next().unwrap().to_owned();
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [plural]});
        let validations: Vec<_> =
            validations.iter().chain([&"false".to_owned()]).map(|own| json!({"expression": own})).collect();
        let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations});
        settings.extend(bound_policy(&name, policy, json!({"validationActions": ["Warn"]})));
        files.push(manifest);
    }
    let verdicts = checked(&[], &[files.clone(), settings].concat());
    let mut faults = Vec::new();
    for (manifest, Verdict { warnings, .. }) in files.iter().zip(verdicts) {
        // The last validation shows that the policy has run.
        let (last, others): (Vec<_>, Vec<_>) = warnings.into_iter().partition(|own| own.ends_with("expression: false"));
        assert_eq!(last.len(), 1, "{manifest}");
        faults.extend(others.into_iter().map(|fault| format!("{}: {fault}\n", manifest["kind"])));
    }
    assert!(faults.is_empty(), "{}", faults.concat());
}
