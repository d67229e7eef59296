//! The chart, the manifest that is generated from it, and the uninstall.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn the_generated_manifests_have_not_drifted_and_hold_no_certificate() {
    Ran::of(Command::new(repo("scripts/generate")).arg("--check").env("POOLGATE", BINARY)).ok();
    let render =
        || Ran::of(tool("helm").args(["template", "poolgate", "--include-crds"]).arg(repo("manifests/chart"))).ok();
    let rendered = render();
    assert_eq!(rendered, render());
    assert!(
        ["kind: Secret", "caBundle", "name: sandboxpools.agents.navix.sh"].iter().all(|text| !rendered.contains(text))
    );
}

#[test]
fn the_chart_checks_its_config_by_the_schema_and_allows_a_plugin_of_ones_own() {
    let folder = Folder::of(&[]);
    let render = |config: Value| {
        folder.write("values.yaml", json!({"config": config}).to_string());
        let mut helm = tool("helm");
        Ran::of(helm.arg("template").arg(repo("manifests/chart")).arg("-f").arg(folder.path("values.yaml")))
    };
    let released =
        ["built-in", "every-key", "example"].map(|name| format!("tests/fixtures/release/configs/{name}.yaml"));
    for file in released.iter().map(String::as_str).chain(["examples/config.yaml", "examples/custom_plugin.yaml"]) {
        let config = serde_saphyr::from_str(&fs::read_to_string(repo(file)).unwrap()).unwrap();
        folder.write("rendered.yaml", render(config).ok());
        if !file.contains("custom") {
            let printed = poolgate(&["print", "config", "--config", file]).ok();
            assert_eq!(folder.run("print config --config rendered.yaml").ok(), printed, "{file}");
        }
    }
    for (entry, said) in [
        (json!({"name": "images", "args": {"alow": []}}), "alow"),
        (json!({"name": "pod-security", "args": {"level": "strict"}}), "level"),
        (json!({"name": "quota", "mode": "warning"}), "mode"),
        (json!({"name": "own", "exemption": []}), "exemption"),
        (json!({"name": "own", "match": {"namespaceSelector": {"matchLabel": {}}}}), "matchLabel"),
        (json!({"name": "own", "match": {"namespaces": null}}), "namespaces"),
        (json!({"name": "own", "exemptions": [{"names": null}]}), "names"),
        (json!({"name": "images", "args": {"allow": null}}), "allow"),
    ] {
        holds(render(json!({"plugins": [entry]})).failed(1), said).unwrap();
    }
}

/// The object of this kind that the chart renders.
fn rendered(chart: &Path, values: Value, kind: &str) -> Value {
    let folder = Folder::of(&[("values.yaml", &values.to_string())]);
    let stream = Ran::of(tool("helm").arg("template").arg(chart).arg("-f").arg(folder.path("values.yaml"))).ok();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&stream).unwrap();
    objects.into_iter().find(|object| object["kind"] == kind).unwrap()
}

#[test]
fn the_ports_and_the_host_network_reach_every_object_that_names_them() {
    let chart = repo("manifests/chart");
    let values = json!({"ports": {"webhook": 10260, "ops": 9091}, "hostNetwork": true});
    for kind in ["Deployment", "NetworkPolicy"] {
        let text = rendered(&chart, values.clone(), kind).to_string();
        assert!(text.contains("10260") && text.contains("9091"), "{text}");
        assert!(!text.contains("8443") && !text.contains("8081"), "{text}");
    }
    let spec = rendered(&chart, values, "Deployment")["spec"].take();
    assert_eq!(spec["template"]["spec"]["hostNetwork"], true);
    assert_eq!(spec["strategy"]["rollingUpdate"]["maxUnavailable"], 1);
    let clash = Ran::of(tool("helm").args(["template", "--set", "ports.ops=8443"]).arg(&chart));
    holds(clash.failed(1), "must differ").unwrap();
}

/// `helm upgrade --reuse-values` puts the old chart's defaults in the place of ours.
#[test]
fn the_chart_renders_on_the_defaults_of_the_first_release() {
    let folder = Folder::of(&[]);
    Ran::of(Command::new("cp").arg("-r").arg(repo("manifests/chart")).arg(folder.path("chart"))).ok();
    fs::copy(repo("tests/fixtures/release/values.yaml"), folder.path("chart/values.yaml")).unwrap();
    for kind in ["NetworkPolicy", "ValidatingAdmissionPolicy", "Deployment"] {
        let values = json!({"resources": {"limits": {"memory": "2Gi"}}});
        let reused = rendered(folder.path("chart").as_ref(), values.clone(), kind);
        assert_eq!(reused, rendered(&repo("manifests/chart"), values, kind));
    }
}

#[test]
fn an_overlay_moves_everything_to_its_namespace_with_the_guard_on_real_pods() {
    let cluster = Cluster::start(&[]);
    cluster.kubectl("apply -k examples/kustomize").ok();
    let spec = cluster.get(&object("apps/v1", "Deployment", "admission", "poolgate")).unwrap()["spec"].take();
    holds(text(&spec["template"]["spec"]["containers"][0]["image"]), "registry.example/poolgate:").unwrap();
    let config = cluster.get(&object("v1", "ConfigMap", "admission", "poolgate")).unwrap();
    holds(text(&config["data"]["config.yaml"]), "maxReplicas: 500").unwrap();
    let built = cluster.kubectl("kustomize examples/kustomize").ok();
    let left: Vec<_> = built.lines().filter(|line| line.contains(HOME)).collect();
    assert!(left.iter().all(|line| line.contains("request.userInfo.username")), "{left:#?}");

    let real_pod = cluster.file(pod("default", "p", json!({})));
    let create = |namespace: &str, flag: &str| {
        cluster
            .kubectl(&format!("create -f {real_pod} --dry-run={flag} --as=system:serviceaccount:{namespace}:poolgate"))
    };
    eventually(|| equal(create("admission", "server").code, Some(0)));
    eventually(|| {
        let _ = cluster.delete(&pod("default", "p", json!({})));
        holds(create("admission", "none").err, "poolgate may create a pod only as a dry run")
    });

    // A tenant's account of the same name is left alone.
    cluster.kubectl("create role pods --verb=create --resource=pods").ok();
    cluster.kubectl("create rolebinding pods --role=pods --serviceaccount=default:poolgate").ok();
    eventually(|| equal(create("default", "none").code, Some(0)));
}

#[test]
fn the_plain_manifest_installs_a_server_with_no_rights_to_spare() {
    let cluster = Cluster::start(&[]);
    cluster.kubectl("apply -f manifests/install.yaml").ok();
    let site = Install::adopt(cluster).with_replicas(1);
    site.create(&pool("default", "p", 1, privileged())).unwrap_err().is("InvalidSpec", "privileged").unwrap();
    let config = poolgate(&["print", "config", "--config", &site.path("config.yaml")]).ok();
    assert_eq!(config, poolgate(&["print", "config"]).ok());
    for right in [
        "list secrets -A",
        "list secrets -n poolgate-system",
        "update pods",
        "delete pods",
        "delete nodes",
        "create serviceaccounts --subresource=token",
        "update validatingwebhookconfigurations/other",
    ] {
        assert_eq!(
            site.kubectl(&format!("auth can-i {right} --as=system:serviceaccount:poolgate-system:poolgate")).out,
            "no\n",
            "{right}"
        );
    }

    let real_pod = site.file(pod("default", "p", json!({})));
    let created = site.kubectl(&format!("create -f {real_pod} --as=system:serviceaccount:poolgate-system:poolgate"));
    holds(created.failed(1), "poolgate may create a pod only as a dry run").unwrap();

    site.namespace("strict", json!({"pod-security.kubernetes.io/enforce": "restricted"}));
    let template =
        site.get(&object("apps/v1", "Deployment", HOME, "poolgate")).unwrap()["spec"]["template"]["spec"].take();
    site.dry_run(&with(
        object("v1", "Pod", "strict", "p"),
        json!({"spec": with(template, json!({"serviceAccountName": "default"}))}),
    ))
    .unwrap();
}

#[test]
fn the_configurations_stay_through_a_scale_to_zero_and_go_with_an_uninstall() {
    let mut site = Install::helm(Cluster::start(&["--controllers"]), json!({})).with_replicas(1);
    let configurations = ["Mutating", "Validating"].map(Install::configuration);
    let are_gone = |site: &Install| configurations.iter().try_for_each(|configuration| site.is_gone(configuration));
    site.stop(0);
    site.create(&pool("default", "p", 1, json!({})))
        .unwrap_err()
        .is("InternalError", "failed calling webhook")
        .unwrap();

    // This replica keeps an administrator's rights after the uninstall, so only its own care stops it.
    site.set_flag("--kubeconfig", &site.kubeconfig());
    site = site.with_replicas(1);
    site.helm(&["uninstall", "poolgate", "-n", HOME]).ok();
    eventually(|| are_gone(&site));
    throughout(3, || are_gone(&site));
    site.create(&pool("default", "p", 1, privileged())).unwrap();
}
