//! Gatekeeper, which mends one field, injects a sidecar and bans an image.

use serde_json::{Value, json};

use super::*;

const BANNED: &str = "registry.example/banned:1";

fn sidecar() -> Value {
    json!({"name": "mesh", "image": "registry.example/mesh:1", "resources": {"requests": {"cpu": "250m"}}})
}

fn start_real(site: &Install, release: &Release) -> Program {
    release.install(site);
    // Its Prometheus endpoint cannot be bound to loopback, so its metrics go to its own port, which drops them.
    let args = format!(
        "--host=127.0.0.1 --port={0} --cert-dir={1} --health-addr=0 --metrics-backend=opentelemetry --otlp-endpoint=127.0.0.1:{0} \
         --debug-use-fake-pod --exempt-namespace=gatekeeper-system --operation=webhook --operation=mutation-webhook --operation=generate",
        release.port,
        Program::certificates(site),
    );
    let program = release.run(site, &args.split(' ').map(String::from).collect::<Vec<_>>());

    let assign = |name, location, value| {
        let pods = json!([{"groups": [""], "versions": ["v1"], "kinds": ["Pod"]}]);
        let spec = json!({"applyTo": pods, "location": location, "parameters": {"assign": {"value": value}}});
        with(object("mutations.gatekeeper.sh/v1", "Assign", "", name), json!({"spec": spec}))
    };
    let rego = format!(
        "package ban\nviolation[{{\"msg\": \"that image is banned\"}}] {{ input.review.object.spec.containers[_].image == {BANNED:?} }}"
    );
    let template = json!({"crd": {"spec": {"names": {"kind": "Ban"}}}, "targets": [{"target": "admission.k8s.gatekeeper.sh", "rego": rego}]});
    let pods = json!({"match": {"kinds": [{"apiGroups": [""], "kinds": ["Pod"]}]}});
    let of = |api_version, kind, spec| with(object(api_version, kind, "", "ban"), json!({"spec": spec}));
    for (resource, object) in [
        ("assign", assign("mend", "spec.containers[name: main].securityContext.privileged", json!(false))),
        ("assign", assign("inject", "spec.containers[name: mesh]", sidecar())),
        ("assign", assign("volume", "spec.volumes[name: certs]", json!({"name": "certs", "emptyDir": {}}))),
        ("constrainttemplates", of("templates.gatekeeper.sh/v1", "ConstraintTemplate", template)),
        ("ban", of("constraints.gatekeeper.sh/v1beta1", "Ban", pods)),
    ] {
        eventually(|| site.request("POST", &format!("/apis/{}/{resource}", text(&object["apiVersion"])), &object));
    }
    program
}

fn start_stand_in(site: &Install) {
    let mutate = format!(
        "local has_mesh = std.member([c.name for c in pod.spec.containers], 'mesh');
        a.patched('', [a.jsonPatchOp('add', '/spec/containers/0/securityContext', {{privileged: false}}),
                a.jsonPatchOp('add', '/spec/volumes', [{{name: 'certs', emptyDir: {{}}}}])]
            + if has_mesh then [] else [a.jsonPatchOp('add', '/spec/containers/-', {})])",
        sidecar()
    );
    let ban =
        format!("if pod.spec.containers[0].image == {BANNED:?} then a.denied('that image is banned') else a.allowed()");
    site.create_all(&[pod_webhook("mutate", true, &mutate), pod_webhook("ban", false, &ban)]);
}

#[test]
fn a_pod_is_judged_and_priced_as_the_policy_engine_leaves_it() {
    let release = Release::from_env("POOLGATE_GATEKEEPER");
    let site = limit(install(release.as_ref()), 1, 5);
    let _kubelet = Kubelet::start(&site.cluster);
    let program = release.map(|release| start_real(&site, &release));
    if program.is_none() {
        start_stand_in(&site);
    }
    let bare = |fields| workload("v1", "Pod", "canary", pod_spec(with(cpu("1"), fields)));
    eventually(|| {
        equal(site.dry_run(&bare(privileged())).map(|pod| items(&pod["spec"]["containers"]).len()).ok(), Some(2))
    });
    eventually(|| holds(site.refusal(&bare(json!({"image": BANNED}))).message, "that image is banned"));

    let web = |replicas, fields| {
        with(app("Deployment", "web", template("web", with(cpu("1"), fields))), json!({"spec": {"replicas": replicas}}))
    };
    site.refusal(&web(1, json!({"image": BANNED}))).is(INVALID, "that image is banned").unwrap();
    let unmended = with(web(1, privileged()), json!({"spec": {"template": {"spec": {"hostPID": true}}}}));
    site.refusal(&unmended).is(INVALID, "spec.template.spec.hostPID").unwrap();
    site.refusal(&web(5, privileged())).is(FULL, "4 of 5 replicas fit").unwrap();

    let stored = site.create(&web(4, privileged())).unwrap();
    assert_eq!(await_running(&site, 4), 5000);
    await_used(&site, 5);
    assert!(pods(&site).iter().all(|pod| pod["spec"]["containers"][0]["securityContext"]["privileged"] == false));
    site.scale(&stored, 5).unwrap_err().is(FULL, "4 of 5 replicas fit").unwrap();
    eventually(|| equal(refused_kinds(&site), ["Deployment", "Deployment", "Deployment", "Scale"]));

    // The built-in chain, in which `preflight` only warns, does not refuse the fault that is mended either.
    let built_in: Value = serde_saphyr::from_str(&poolgate(&["print", "config"]).ok()).unwrap();
    site.reconfigure(built_in["plugins"].clone());
    site.dry_run(&with(web(0, privileged()), json!({"metadata": {"name": "other"}}))).unwrap();
    // The API server takes no Deployment that mounts an absent volume, but does not look into a SandboxPool.
    let mounting =
        |name| pool(TEAM, "agents", 0, with(cpu("1"), json!({"volumeMounts": [{"name": name, "mountPath": "/m"}]})));
    site.dry_run(&mounting("certs")).unwrap();
    site.refusal(&mounting("absent")).is(INVALID, "is not one of the pod's volumes").unwrap();
}
