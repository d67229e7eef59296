//! The webhook configurations: repair, peace with other writers, and the emergency shutoff.

use serde_json::{Value, json};

use crate::support::*;

fn writes(site: &Install) -> f64 {
    site.replicas.iter().map(|server| server.log().matches("webhook configuration written").count() as f64).sum()
}

/// A configuration that was deleted or replaced gets new ones.
fn without_tokens(webhooks: &Value) -> String {
    regex_lite::Regex::new("/[0-9a-f]{32}").unwrap().replace_all(&webhooks.to_string(), "/TOKEN").into_owned()
}

#[test]
fn every_edit_is_repaired_within_five_seconds_and_a_settled_one_is_not_written() {
    let site = Install::start(json!({"config": {"plugins": [{"name": "isolation"}]}}));
    let edits: [fn(&mut Value); 6] = [
        |hooks| hooks[0]["failurePolicy"] = "Ignore".into(),
        |hooks| hooks[0]["clientConfig"]["caBundle"] = Value::Null,
        |hooks| hooks[0]["matchConditions"] = json!([{"name": "off", "expression": "false"}]),
        |hooks| {
            hooks[0]["namespaceSelector"]["matchExpressions"]
                .as_array_mut()
                .unwrap()
                .push(json!({"key": "x", "operator": "Exists"}))
        },
        |hooks| hooks[1] = with(hooks[1].take(), json!({"name": "foreign.example.com"})),
        |hooks| *hooks = json!([]),
    ];
    for configuration in ["Mutating", "Validating"].map(Install::configuration) {
        let wanted = site.get(&configuration).unwrap()["webhooks"].take();
        let is_back = || {
            equal(without_tokens(&site.get(&configuration).unwrap_or_default()["webhooks"]), without_tokens(&wanted))
        };
        for edit in edits {
            let mut webhooks = wanted.clone();
            edit(&mut webhooks);
            site.patch(&configuration, "", json!({"webhooks": webhooks})).unwrap();
            within(5, is_back);
        }
        site.delete(&configuration).unwrap();
        within(5, is_back);
    }
    let all = || site.writes(&["mutatingwebhookconfigurations", "validatingwebhookconfigurations"]);
    let before = all();
    throughout(3, || equal(all(), before));

    site.reconfigure(json!([{"name": "pool-spec"}]));
    let wanted = "pools scitix.workloads scitix.templates agent-sandbox.workloads kubernetes.workloads kruise.workloads \
        built-in.catalogue.workloads enforce-label";
    let wanted: Vec<_> = wanted.split(' ').map(|name| json!(format!("{name}.poolgate.dev"))).collect();
    within(5, || {
        let live = site.get(&Install::configuration("Validating")).unwrap();
        equal(Vec::from_iter(items(&live["webhooks"]).iter().map(|entry| entry["name"].clone())), wanted.clone())
    });
}

#[test]
fn aks_and_the_ca_injector_keep_their_edits_and_our_writes_stop() {
    let mut site = Install::helm(Cluster::reuse(&[]), json!({}));
    site.args.retain(|arg| !arg.starts_with("--cert-secret"));
    site.set_flag("--webhook-ca-from", "poolgate-system/poolgate");
    site.add_replicas(1);
    let aks = [("control-plane", "true"), ("kubernetes.azure.com/managedby", "aks")]
        .map(|(key, value)| json!({"key": key, "operator": "NotIn", "values": [value]}));
    let ca = base64::Engine::encode(
        &base64::engine::general_purpose::STANDARD,
        std::fs::read(site.replicas[0].file("certs/ca.crt")).unwrap(),
    );

    // Both writers, as one pass. It is an error if it had anything to do.
    let meddle = |phase| {
        let mut live = site.get(&Install::configuration(phase)).map_err(|refusal| refusal.message)?;
        let before = live.clone();
        for entry in live["webhooks"].as_array_mut().unwrap() {
            entry["clientConfig"]["caBundle"] = ca.clone().into();
            let expressions = entry["namespaceSelector"]["matchExpressions"].as_array_mut().unwrap();
            expressions.extend(aks.iter().filter(|theirs| !expressions.contains(theirs)).cloned().collect::<Vec<_>>());
        }
        if live == before { Ok(()) } else { Err(format!("{:?}", site.request("PUT", &url(&live), &live).map(drop))) }
    };
    eventually(|| meddle("Mutating").and(meddle("Validating")));
    site.await_in_force();
    let before = writes(&site);
    throughout(3, || meddle("Mutating").and(meddle("Validating")).and(equal(writes(&site), before)));

    let mut live = site.get(&Install::configuration("Validating")).unwrap();
    live["webhooks"][0]["timeoutSeconds"] = 1.into();
    site.request("PUT", &url(&live), &live).unwrap();
    within(5, || equal(&site.get(&live).unwrap()["webhooks"][0]["timeoutSeconds"], &json!(10)));
    meddle("Validating").unwrap();
}

#[test]
fn unregister_holds_against_running_replicas_until_it_is_undone() {
    let mut site = Install::helm(Cluster::reuse(&[]), json!({})).with_replicas(2);
    let is_gone = |site: &Install| {
        site.is_gone(&Install::configuration("Mutating")).and(site.is_gone(&Install::configuration("Validating")))
    };
    let resources =
        [own("SandboxQuota", "", "q", json!({"hard": {"replicas": 9}})), admission("", "a", false, "a.allowed()")];
    resources.iter().for_each(|resource| drop(site.create(resource).unwrap()));
    let await_ready = |site: &Install, status: &str, reasons: [&str; 2], configurations: f64| {
        for (resource, reason) in resources.iter().zip(reasons) {
            eventually(|| {
                let ready = site.get(resource).unwrap()["status"]["conditions"][0].take();
                equal([text(&ready["status"]), text(&ready["reason"])], [status, reason])
            });
        }
        eventually(|| equal(site.replicas[0].metric("poolgate_webhooks_registered{"), configurations));
    };
    eventually(|| holds(site.get(&resources[1]).unwrap()["status"].to_string(), "Registered"));
    poolgate(&["unregister", "--kubeconfig", &site.kubeconfig()]).ok();
    await_ready(&site, "False", ["NotRegistered"; 2], 0.0);
    site.kill(site.leader());
    site.leader();
    throughout(3, || is_gone(&site));
    eventually(|| site.dry_run(&pool("default", "p", 1, privileged())));

    poolgate(&["unregister", "--undo", "--kubeconfig", &site.kubeconfig()]).ok();
    within(5, || {
        site.dry_run(&pool("default", "p", 1, privileged())).err().unwrap_or_default().is("InvalidSpec", "privileged")
    });
    await_ready(&site, "True", ["Enforced", "Registered"], 2.0);
}

#[test]
fn a_missing_namespace_prints_the_fix_and_a_missing_crd_is_picked_up_later() {
    let cluster = Cluster::start(&[]);
    let relay = Relay::start();
    let args =
        ["--kubeconfig".to_owned(), cluster.kubeconfig(), format!("--webhook-url=https://localhost:{}", relay.port)];
    let mut early = Server::spawn(&args);
    assert_eq!(early.exit_code(), Some(2));
    holds(early.log(), "kubectl create namespace poolgate-system").unwrap();

    cluster.kubectl("create namespace poolgate-system").ok();
    let server = Server::spawn(&args).ready();
    relay.add(server.address(), None);
    for said in ["the CRD is not installed", "kubectl label namespace NAME poolgate.dev/enforce=true"] {
        eventually(|| holds(server.log(), said));
    }
    cluster.kubectl("apply -f manifests/crds").ok();
    eventually(|| cluster.create(&pool("default", "good", 1, json!({}))));
    eventually(|| {
        cluster
            .dry_run(&pool("default", "bad", 1, privileged()))
            .err()
            .unwrap_or_default()
            .is("InvalidSpec", "privileged")
    });
    eventually(|| equal(server.metric("poolgate_cache_objects{kind=\"SandboxPool\""), 1.0));
}
