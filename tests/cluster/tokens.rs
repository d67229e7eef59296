//! Who keeps a ServiceAccount token under the built-in chain.

use serde_json::{Value, json};

use crate::support::*;

const TEAM: &str = "team";
const REFUSED: &str = "projected: must not have a serviceAccountToken source";

fn projecting(audience: &str) -> Value {
    let source = json!({"serviceAccountToken": {"path": "t", "audience": audience}});
    json!({"volumes": [{"name": "cloud", "projected": {"sources": [source]}}]})
}

fn app(spec: &Value) -> Value {
    with(object("v1", "Pod", TEAM, "app"), json!({"spec": with(pod_spec(json!({})), spec.clone())}))
}

/// By each of the ways in which a pod shows that it is one.
fn sandboxes(spec: &Value) -> [Value; 3] {
    let owner = json!({"apiVersion": "agents.x-k8s.io/v1beta1", "kind": "Sandbox", "name": "s", "uid": "u", "controller": true});
    [
        json!({"labels": {POOL_LABEL: "pool"}}),
        json!({"labels": {"agents.x-k8s.io/sandbox-name-hash": "0"}}),
        json!({"ownerReferences": [owner]}),
    ]
    .map(|metadata| with(app(spec), json!({"metadata": metadata})))
}

#[test]
fn an_app_that_asks_keeps_its_token_and_a_sandbox_is_told_that_it_does_not() {
    let site = Install::start(json!({}));
    site.enforced_namespace(TEAM, json!({}));
    site.create(&object("v1", "ServiceAccount", TEAM, "operator")).unwrap();
    let has_token =
        |pod: &Value| site.dry_run(pod).unwrap()["spec"]["volumes"].to_string().contains("kube-api-access-");
    let named = json!({"serviceAccountName": "operator"});
    for asking in [&named, &json!({"serviceAccount": "operator"}), &json!({"automountServiceAccountToken": true})] {
        assert!(has_token(&app(asking)), "{asking}");
        assert!(!sandboxes(asking).iter().any(has_token), "{asking}");
    }
    assert!(!has_token(&app(&json!({}))) && !has_token(&app(&json!({"serviceAccountName": "default"}))));

    let cloud = projecting("sts.example");
    for spec in [&named, &cloud] {
        let web = with(deployment(TEAM, "web", 1, json!({})), json!({"spec": {"template": {"spec": spec}}}));
        assert!(!site.warnings(&web).contains("isolation"));
    }
    sandboxes(&cloud).iter().try_for_each(|pod| site.refusal(pod).is("InvalidSpec", REFUSED)).unwrap();

    let sandbox = json!({"spec": {"podTemplate": {"spec": app(&named)["spec"]}}});
    let sandbox = with(object("agents.x-k8s.io/v1beta1", "Sandbox", TEAM, "s"), sandbox);
    let warning = "the pod gets no token. To keep the token, give isolation an exemption";
    holds(poolgate(&["check", &site.file(sandbox)]).ok(), warning).unwrap();

    // A pod that has a token cannot become a sandbox.
    let stored = site.create(&app(&named)).unwrap();
    for sandbox in sandboxes(&named) {
        site.patch(&stored, "", json!({"metadata": sandbox["metadata"]}))
            .unwrap_err()
            .is("InvalidSpec", REFUSED)
            .unwrap();
    }
}

#[test]
fn a_config_that_lists_the_plugin_takes_every_token_but_those_of_its_audiences() {
    let isolation = json!({"name": "isolation", "args": {"audiences": ["sts.example"]}});
    let site = Install::start(json!({"config": {"plugins": [isolation]}}));
    site.enforced_namespace(TEAM, json!({}));
    let asking = site.dry_run(&app(&json!({"automountServiceAccountToken": true}))).unwrap();
    assert_eq!(asking["spec"]["volumes"], Value::Null);
    sandboxes(&projecting("sts.example")).iter().for_each(|pod| drop(site.dry_run(pod).unwrap()));
    for audience in ["", "other.example"] {
        site.refusal(&app(&projecting(audience))).is("InvalidSpec", "unless its audience is sts.example").unwrap();
    }
}
