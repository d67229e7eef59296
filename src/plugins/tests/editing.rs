use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{
    framework::Phase,
    objects::Pod,
    testing::{Gate, pod, seeded, with, yaml},
};

const SIDECAR: &str = "{name: sidecar, args: {initContainers: [{name: proxy, image: p, restartPolicy: Always, resources: {limits: {cpu: 0.5}}}], \
    volumes: [{name: v, emptyDir: {}}], volumeMounts: [{name: v, mountPath: /v, readOnly: false}], env: [{name: E, value: '1'}]}}";
const DEFAULTS: &str = "{name: defaults, args: {pod: {metadata: {labels: {example.com/a: x, 'a~b': x}}, spec: {hostUsers: false}}, \
    container: {securityContext: {allowPrivilegeEscalation: false, runAsUser: 7}, resources: {limits: {cpu: 1}, requests: {memory: 1Gi}}}}}";

#[test]
fn one_label_is_one_operation_and_the_rest_of_the_pod_is_untouched() {
    let odd = with(
        &pod(
            "{future: 9007199254740993, containers: [{name: a, x: 1, resources: {limits: {cpu: 1000m, nvidia.com/gpu: 1}}}]}",
        ),
        "metadata: {labels: {}}",
    );
    let verdict = Gate::new("[{name: defaults, args: {pod: {metadata: {labels: {example.com/a: x}}}}}]").create(&odd);
    assert_eq!(verdict.patch, [json!({"op": "add", "path": "/metadata/labels/example.com~1a", "value": "x"})]);
    let verdict = Gate::new("[{name: sidecar, args: {initContainers: [{name: s, image: s}]}}]")
        .create(&with(&odd, "spec: {initContainers: [{name: i, z: 1}]}"));
    assert_eq!(
        verdict.patch,
        [json!({"op": "add", "path": "/spec/initContainers/0", "value": {"name": "s", "image": "s"}})]
    );
}

#[test]
fn a_default_that_would_make_the_pod_invalid_is_left_out() {
    let subject = pod(
        "{hostPID: true, securityContext: {runAsUser: 1}, containers: [{name: a, securityContext: {privileged: true}, resources: {requests: {cpu: 2}, limits: {memory: 1Mi}}}]}",
    );
    assert_eq!(Gate::new(&format!("[{DEFAULTS}]")).create(&subject).admitted()["spec"], subject["spec"]);
}

#[test]
fn an_update_edits_only_new_ephemeral_containers() {
    let old = pod("{containers: [{name: a}], ephemeralContainers: [{name: old}]}");
    let new = with(&old, "spec: {ephemeralContainers: [{name: old}, {name: new}]}");
    let expected = "[{name: old}, {name: new, env: [{name: E, value: '1'}], securityContext: {allowPrivilegeEscalation: false, runAsUser: 7}}]";
    assert_eq!(
        Gate::new(&format!("[{DEFAULTS}, {SIDECAR}]")).update(&old, &new).admitted(),
        &with(&old, &format!("spec: {{ephemeralContainers: {expected}}}"))
    );
}

#[test]
fn an_impostor_sidecar_is_replaced_and_a_real_one_survives_the_api_servers_defaults() {
    let gate = Gate::new(&format!("[{SIDECAR}]"));
    let honest = gate.create(&pod("containers: [{name: a}]")).admitted().clone();
    for lie in [
        "image: evil",
        "command: [evil]",
        "env: [{name: LD_PRELOAD}]",
        "volumeMounts: [{name: v, mountPath: /bin}]",
        "restartPolicy: null",
    ] {
        let mut forged = honest.clone();
        forged["spec"]["initContainers"][0] = with(&honest["spec"]["initContainers"][0], lie);
        assert_eq!(gate.create(&forged).admitted(), &honest, "{lie}");
        gate.request(&[Phase::Validate], json!({"operation": "CREATE", "object": forged}))
            .invalid("spec.initContainers[0]: must be");
    }
    gate.create(&pod("containers: [{name: proxy}]")).invalid("is the name of a sidecar");

    let mut stored = honest.clone();
    stored["spec"]["initContainers"][0]["resources"] = yaml("{limits: {cpu: 500m}, requests: {cpu: 500m}}");
    stored["spec"]["containers"][0]["volumeMounts"] = yaml("[{name: v, mountPath: /v}]");
    assert!(gate.create(&stored).patch.is_empty());
    let mut swapped = stored.clone();
    swapped["spec"]["initContainers"][0]["image"] = "evil".into();
    gate.update(&stored, &swapped).invalid("spec.initContainers[0].image: must be \"p\"");
}

#[test]
fn a_copy_of_a_sidecar_cannot_wait_behind_the_pods_own_code_or_hide_a_file() {
    let gate = Gate::new("[{name: sidecar, args: {initContainers: [{name: s, image: s}, {name: t, image: t}]}}]");
    let wanted = pod("initContainers: [{name: s, image: s}, {name: t, image: t}, {name: own, image: a}]");
    for given in [
        "{name: own, image: a}, {name: s, image: s}, {name: t, image: t}",
        "{name: s, image: s}, {name: own, image: a}, {name: t, image: t}",
        "{name: s, image: s, terminationMessagePath: /etc/policy}, {name: t, image: t}, {name: own, image: a}",
    ] {
        let given = pod(&format!("initContainers: [{given}]"));
        assert_eq!(gate.create(&given).admitted(), &wanted);
        gate.request(&[crate::Phase::Validate], json!({"operation": "CREATE", "object": given}))
            .invalid("[missing-edit]");
    }
}

#[test]
fn an_exempt_fault_does_not_cost_a_pod_its_other_sidecars() {
    let args = "{initContainers: [{name: t, image: t}], containers: [{name: s, image: s}]}";
    let exempting = |exemption| Gate::new(&format!("[{{name: sidecar, args: {args}, exemptions: [{exemption}]}}]"));
    let subject = pod("initContainers: [{name: s, image: own}]");
    for exemption in ["{checks: [sidecar]}", "{images: [own]}"] {
        let wanted = pod("initContainers: [{name: t, image: t}, {name: s, image: own}]");
        assert_eq!(exempting(exemption).create(&subject).admitted(), &wanted);
    }
    exempting("{images: [t]}").create(&subject).invalid("spec.initContainers[0].name");
}

#[test]
fn a_sidecar_that_a_pools_author_is_exempt_from_is_still_not_the_pods_own() {
    let entry = |name| format!("name: sidecar, args: {{initContainers: [{{name: {name}, image: i}}]}}");
    let gate = Gate::new(&format!("[{{{}}}, {{{}, exemptions: [{{users: [ann]}}]}}]", entry("a"), entry("b")));
    let subject = crate::testing::pool(1, "containers: [{name: own, image: a}]");
    let request = json!({"operation": "CREATE", "userInfo": {"username": "ann"}, "object": subject});
    gate.request(&[crate::Phase::Validate], request).admitted();
}

#[test]
fn isolation_removes_the_automatic_token_and_refuses_a_projected_one() {
    let gate = Gate::new("[{name: isolation, args: {runtimeClasses: [gvisor, kata]}}]");
    let holding = |name| {
        pod(&format!(
            "{{volumes: [{{name: {name}, projected: {{sources: [{{serviceAccountToken: {{}}}}]}}}}], containers: [{{name: a, volumeMounts: [{{name: {name}}}]}}]}}"
        ))
    };
    let expected = "{automountServiceAccountToken: false, runtimeClassName: gvisor, volumes: [], containers: [{name: a, volumeMounts: []}]}";
    assert_eq!(gate.create(&holding("kube-api-access-x")).admitted()["spec"], yaml(expected));
    gate.create(&holding("mine")).invalid("spec.volumes[0].projected: must not have a serviceAccountToken");
    gate.create(&pod("runtimeClassName: runc")).invalid("spec.runtimeClassName: must be gvisor or kata");
    let debugged = with(&holding("mine"), "spec: {ephemeralContainers: [{name: d, volumeMounts: [{name: mine}]}]}");
    gate.update(&holding("mine"), &debugged).invalid("spec.ephemeralContainers[0].volumeMounts[0]");
}

fn choice(options: &'static [&'static str]) -> impl Strategy<Value = Value> {
    prop::sample::select(options).prop_map(|option| yaml(&format!("[{option}]"))[0].take())
}

fn pods() -> impl Strategy<Value = Value> {
    let containers = |prefix: &'static str| {
        let container = (
            choice(&["null", "[]", "[{name: E, value: x}, {name: E}]", "[{name: F}]"]),
            choice(&["null", "{}", "{privileged: true}", "{runAsUser: 0}"]),
            choice(&["null", "{requests: {cpu: 2}}", "{limits: {memory: 1Mi}, requests: null}"]),
            choice(&["null", "[{name: kube-api-access-1, mountPath: /t}, {name: w, mountPath: /v}]"]),
        );
        prop::collection::vec(container, 0..3).prop_map(move |list| {
            let container = |(index, (env, context, resources, mounts))| {
                json!({"name": format!("{prefix}{index}"), "env": env, "securityContext": context, "resources": resources, "volumeMounts": mounts, "unknown": 1})
            };
            list.into_iter().enumerate().map(container).collect::<Value>()
        })
    };
    let metadata = choice(&["null", "{}", "{labels: null}", "{labels: {}}", "{labels: {'a~b': mine}}"]);
    let volumes = choice(&[
        "null",
        "[{name: v, hostPath: {}}]",
        "[{name: w}, {name: kube-api-access-1, projected: {sources: [{serviceAccountToken: {}}]}}]",
    ]);
    (metadata, containers("i"), containers("c"), volumes).prop_map(|(metadata, init, app, volumes)| {
        json!({"kind": "Pod", "metadata": metadata, "spec": {"initContainers": init, "containers": app, "volumes": volumes}})
    })
}

/// Keeps the pod as the last plugin of the chain saw it.
struct Witness(std::sync::Arc<parking_lot::Mutex<Value>>);

#[async_trait::async_trait]
impl crate::Plugin for Witness {
    fn name(&self) -> &'static str {
        "witness"
    }

    fn hooks(&self) -> crate::Hooks {
        crate::Hooks::mutate(&[crate::Hook::CreatePod])
    }

    async fn pre_create_pod(
        &self,
        _: &mut crate::Context<'_>,
        pod: &mut Pod,
        _: Option<&crate::Pool>,
    ) -> Result<(), crate::Error> {
        *self.0.lock() = pod.json().clone();
        Ok(())
    }
}

proptest! {
    #![proptest_config(seeded(300))]
    #[test]
    fn every_patch_applies_gives_what_the_plugins_saw_and_is_empty_the_second_time(
        pod in pods(),
        order in Just(vec![DEFAULTS, SIDECAR, "{name: defaults, args: {container: {workingDir: /w, env: [{name: D}]}}}",
            "{name: sidecar, args: {containers: [{name: s, image: s}]}}", "{name: isolation, args: {runtimeClasses: [g]}}"]).prop_shuffle(),
    ) {
        let seen = std::sync::Arc::<parking_lot::Mutex<Value>>::default();
        let mut registry = crate::Registry::builtin();
        let shared = seen.clone();
        registry.register("witness", move |_, _| Ok(Witness(shared.clone()))).unwrap();
        let gate = Gate::build(&registry, &format!("plugins: [{}, {{name: witness}}]", order.join(", ")), []);

        let mut stored = gate.create(&pod).admitted().clone();
        prop_assert_eq!(&stored, &*seen.lock());
        prop_assert_eq!(gate.create(&stored).patch, Vec::<Value>::new());

        let index = crate::json::items(&stored["spec"]["containers"]).len();
        stored["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "late"}));
        let patch = gate.create(&stored).patch;
        let prefix = format!("/spec/containers/{index}/");
        prop_assert!(!patch.is_empty() && patch.iter().all(|op| crate::json::text(&op["path"]).starts_with(&prefix)));
    }
}

#[test]
fn an_old_annotation_is_no_way_out_of_a_default_profile() {
    let profiles =
        "{securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}";
    let for_pod = Gate::new(&format!("[{{name: defaults, args: {{pod: {{spec: {profiles}}}}}}}]"));
    let for_containers = Gate::new(&format!("[{{name: defaults, args: {{container: {profiles}}}}}]"));
    for (gate, owner, annotation, stays) in [
        (&for_pod, "/spec", "seccomp.security.alpha.kubernetes.io/pod: unconfined", false),
        (&for_pod, "/spec", "seccomp.security.alpha.kubernetes.io/pod: runtime/default", true),
        (&for_pod, "/spec", "my.seccomp.security.alpha.kubernetes.io/pods: x", true),
        (&for_pod, "/spec", "container.apparmor.security.beta.kubernetes.io/a: ''", false),
        (&for_pod, "/spec", "container.apparmor.security.beta.kubernetes.io/b: localhost/b", true),
        (&for_containers, "/spec/containers/0", "container.seccomp.security.alpha.kubernetes.io/a: unconfined", false),
        (&for_containers, "/spec/containers/0", "seccomp.security.alpha.kubernetes.io/pod: unconfined", true),
        (&for_containers, "/spec/containers/0", "container.apparmor.security.beta.kubernetes.io/b: localhost/b", true),
    ] {
        let given =
            with(&pod("containers: [{name: a}, {name: b}]"), &format!("metadata: {{annotations: {{{annotation}}}}}"));
        let verdict = gate.create(&given);
        let stored = verdict.admitted();
        assert_eq!(
            stored.pointer(owner).unwrap()["securityContext"],
            yaml(profiles)["securityContext"],
            "{annotation}"
        );
        assert_eq!(stored["metadata"] == given["metadata"], stays, "{annotation}");
        assert_eq!(verdict.warnings.contains("has no effect and is removed"), !stays, "{annotation}");
    }
}

#[test]
fn an_env_entry_goes_before_whatever_expands_it() {
    let gate = Gate::new(
        "[{name: sidecar, args: {env: [{name: HOST, value: h}, {name: PROXY, value: $(HOST)}, {name: LAST}]}}]",
    );
    let verdict =
        gate.create(&pod("containers: [{name: a, env: [{name: FIRST}, {name: URL, value: 'http://$(PROXY)'}]}]"));
    let env = crate::json::items(&verdict.admitted()["spec"]["containers"][0]["env"]);
    let names: Vec<_> = env.iter().map(|entry| &entry["name"]).collect();
    assert_eq!(names, ["FIRST", "HOST", "PROXY", "URL", "LAST"]);
}

#[test]
fn an_override_of_a_pool_holds_on_updates_and_starts_no_rollout() {
    let gate = Gate::new("[{name: defaults, args: {overrides: {pool: {spec: {idleImage: ours}}}}}]");
    let old = with(&crate::testing::pool(1, "containers: [{name: a, image: a}]"), "spec: {idleImage: old}");
    assert_eq!(gate.create(&old).admitted()["spec"]["idleImage"], "ours");
    assert_eq!(gate.update(&old, &with(&old, "spec: {idleImage: new}")).admitted()["spec"]["idleImage"], "ours");
    assert_eq!(gate.update(&old, &with(&old, "spec: {replicas: 0}")).admitted()["spec"]["idleImage"], "old");
}
