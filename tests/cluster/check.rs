//! `check`, `probe` and `scan` against the cluster that they stand for.

mod repositories;
mod server_config;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_policy_is_shown_no_field_that_the_api_server_drops() {
    let container = json!({
        "resources": {"limits": {}, "requests": {"cpu": null}},
        "command": null,
        "env": [{"name": "EMPTY", "value": ""}],
        "args": [],
        "tty": false,
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {}},
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp", "readOnly": false}],
    });
    let volumes = json!([{"name": "scratch", "emptyDir": {}}]);
    let spec =
        json!({"hostNetwork": false, "nodeSelector": {}, "volumes": volumes, "automountServiceAccountToken": false});
    let mut pod = with(pod("default", "p", json!({})), json!({"spec": spec}));
    pod["metadata"]["annotations"] = Value::Null;
    pod["metadata"]["labels"] = json!({"empty": "", "unset": null});
    for (field, value) in container.as_object().unwrap() {
        pod["spec"]["containers"][0][field] = value.clone();
    }
    let template = json!({"metadata": {"labels": {"app": "a"}, "annotations": {}}, "spec": pod["spec"]});
    let spec = json!({"selector": {"matchLabels": {"app": "a"}}, "template": template});
    let deployment = with(object("apps/v1", "Deployment", "default", "d"), json!({"spec": spec}));

    let body = "local inner = std.get(pod.spec, 'template', pod);
        local fields = ['containers', 'volumes', 'hostNetwork', 'nodeSelector', 'dnsPolicy', 'restartPolicy'];
        local metadata = [std.get(inner.metadata, field, 'absent') for field in ['labels', 'annotations']];
        local spec = [std.get(inner.spec, field, 'absent') for field in fields];
        a.denied('saw ' + std.manifestJsonMinified([metadata, spec, std.get(pod.spec, 'replicas')]))";
    let mut policy = pod_webhook("show", false, body);
    let rule = &mut policy["spec"]["webhookConfiguration"]["rules"][0];
    *rule = with(rule.take(), json!({"apiGroups": ["", "apps"], "resources": ["pods", "deployments"]}));
    let config = json!({"plugins": [{"name": "pod-security"}]});
    let site = Install::start(json!({"config": config}));
    site.create(&policy).unwrap();

    for object in [pod, deployment] {
        let seen =
            |message: &str| message.split_once("saw ").map(|(_, seen)| seen.to_owned()).ok_or(message.to_owned());
        let live = eventually(|| seen(&site.dry_run(&object).err().unwrap_or_default().message));
        let folder =
            Folder::of(&[("config.yaml", &config.to_string()), ("f.yaml", &stream(&[object, policy.clone()]))]);
        let output = folder.run("check -o json --config config.yaml f.yaml").json();
        assert_eq!(seen(text(&output["results"][0]["message"])), Ok(live));
    }
}

#[test]
fn a_kustomization_is_judged_as_it_renders() {
    let check =
        |line: &str| Ran::of(shell(&format!("cd tests/fixtures/check; {BINARY} check {line}")).env("NO_COLOR", "1"));
    let ran = check("--objects overlay-quota.yaml -k overlay/prod");
    holds(&ran.out, "overlay/prod/kustomization.yaml, document 1: Deployment default/web: denied").unwrap();
    holds(&ran.out, "4 of 50 replicas fit").and(equal(ran.code, Some(1))).unwrap();
    holds(check("-k overlay").failed(2), "overlay: it has no kustomization.yaml").unwrap();

    let broken = Folder::of(&[("kustomization.yaml", "resources: [absent.yaml]")]);
    let said = check(&format!("-k {}", broken.path("").display())).failed(2);
    holds(&said, "kubectl kustomize has failed").and(holds(&said, "absent.yaml")).unwrap();
}

#[test]
fn the_pipelines_job_goes_from_rendering_to_sarif() {
    let folder = Folder::of(&[]);
    let start =
        format!("poolgate() {{ {BINARY} \"$@\"; }}; cp -r examples/flux/. {0}; cd {0}", folder.path("").display());
    let job = commands("docs/pipeline.md", "## A Flux repository").concat();
    Ran::of(&mut shell(&format!("{start}\n{job}"))).failed(1);
    let report = |name| std::fs::read_to_string(folder.path(name)).unwrap();
    holds(report("tests.xml"), r#"failures="0""#).unwrap();
    let sarif: Value = serde_json::from_str(&report("check.sarif")).unwrap();
    let rules: Vec<_> = items(&sarif["runs"][0]["results"]).iter().map(|result| text(&result["ruleId"])).collect();
    assert_eq!(rules, ["quota/InsufficientResources", "ValidatingAdmissionPolicy/cost-center", "poolgate/warning"]);
}

#[test]
fn the_chart_installs_as_a_subchart_with_a_condition() {
    let dependency = "[{name: poolgate, version: '*', condition: poolgate.enabled}]";
    let chart = format!("{{apiVersion: v2, name: platform, version: 1.0.0, dependencies: {dependency}}}");
    let parent = Folder::of(&[("Chart.yaml", &chart), ("values.yaml", "poolgate: {enabled: true}")]);
    let path = parent.path("").display().to_string();
    let render = format!(
        "mkdir {path}/charts; cp -r manifests/chart {path}/charts/poolgate; helm template {path} --kube-version 1.34.0"
    );
    holds(Ran::of(&mut shell(&render)).ok(), "kind: Deployment").unwrap();
}
