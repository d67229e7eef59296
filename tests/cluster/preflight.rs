//! `preflight`: what the cluster says of a workload's pod, at the workload.

mod controllers;
mod oracle;
mod price;

use serde_json::{Value, json};

use crate::support::*;

const TEAM: &str = "team";
const INVALID: &str = "InvalidSpec";

fn start(plugins: Value) -> Install {
    let site = Install::helm(Cluster::reuse(&[]), json!({"extraArgs": [], "config": {"plugins": plugins}}));
    site.namespace(TEAM, json!({"pod-security.kubernetes.io/enforce": "baseline", "poolgate.dev/enforce": "true"}));
    site.with_replicas(1)
}

fn enforced() -> Value {
    json!([{"name": "preflight"}])
}

fn with_spec(pool: Value, spec: Value) -> Value {
    with(pool, json!({"spec": {"template": {"spec": spec}}}))
}

/// Gives every new pod a container that requests 100m and is limited to 200m.
fn inject_sidecar(site: &Install) {
    let body = "local resources = {requests: {cpu: '100m', memory: '32Mi'}, limits: {cpu: '200m', memory: '64Mi'}};
        a.patched('', [a.jsonPatchOp('add', '/spec/containers/-', {name: 'mesh', image: 'registry.example/mesh:1', resources: resources})])";
    site.create(&pod_webhook("mesh", true, body)).unwrap();
    let containers = |pod: Value| items(&pod["spec"]["containers"]).len();
    eventually(|| equal(site.dry_run(&pod("default", "p", json!({}))).map(containers).ok(), Some(2)));
}

/// A ValidatingAdmissionPolicy on the pods of the namespaces with these labels. It refuses the image `evil`.
fn require_registry(site: &Install, namespace: &str, labels: Value) {
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]);
    let check = json!({
        "expression": "object.spec.containers.all(c, c.image.startsWith('registry.example/'))",
        "messageExpression": "object.metadata.name + ' has an image from elsewhere'",
    });
    let constraints = json!({"resourceRules": rules, "namespaceSelector": {"matchLabels": labels}});
    let create = |kind, spec| {
        site.create(&with(object("admissionregistration.k8s.io/v1", kind, "", "registry"), json!({"spec": spec})))
    };
    create("ValidatingAdmissionPolicy", json!({"matchConstraints": constraints, "validations": [check]})).unwrap();
    create("ValidatingAdmissionPolicyBinding", json!({"policyName": "registry", "validationActions": ["Deny"]}))
        .unwrap();
    let evil = pod(namespace, "p", json!({"image": "evil"}));
    eventually(|| site.dry_run(&evil).err().unwrap_or_default().is("Invalid", "from elsewhere"));
}

fn dry_runs(site: &Install) -> f64 {
    site.metric("apiserver_request_total", &["resource=\"pods\"", "verb=\"POST\"", "dry_run=\"All\""])
}

/// The warnings of a create that must succeed.
#[track_caller]
fn warnings(site: &Install, subject: &Value) -> String {
    let reply = site.send("POST", &collection(subject), subject);
    assert_eq!(reply.code, 201, "{}", reply.body);
    reply.warnings.join("\n").replace("\\\"", "\"")
}

#[track_caller]
fn assert_no_pods(site: &Install) {
    assert_eq!(site.list(&object("v1", "Pod", "", "")), [] as [Value; 0]);
}

#[test]
fn a_refusal_has_the_clusters_words_and_the_users_paths() {
    let site = start(enforced());
    require_registry(&site, TEAM, json!({}));
    let refusal = |fields| site.create(&pool(TEAM, "agents", 1, fields)).unwrap_err();
    let security = r#"preflight: spec.template: violates PodSecurity "baseline:latest": privileged (container "main""#;
    refusal(privileged()).is(INVALID, security).unwrap();
    let policy = "ValidatingAdmissionPolicy 'registry' with binding 'registry' denied request: <pod> has an image from";
    refusal(json!({"image": "evil"})).is(INVALID, policy).unwrap();
    let mount = json!({"volumeMounts": [{"name": "absent", "mountPath": "/x"}]});
    refusal(mount)
        .is(INVALID, r#"spec.template.spec.containers[0].volumeMounts[0].name: Not found: "absent""#)
        .unwrap();

    let cap = "if pod.metadata.labels['agentbox.navix.sh/sandbox-pool'] == 'banned' then a.denied('not the pool banned') else a.allowed()";
    site.create(&pod_webhook("cap", false, cap)).unwrap();
    let banned = with(pod(TEAM, "p", json!({})), json!({"metadata": {"labels": {POOL_LABEL: "banned"}}}));
    eventually(|| site.dry_run(&banned).err().ok_or("not in force yet"));
    site.create(&pool(TEAM, "banned", 1, cpu("2"))).unwrap_err().is(INVALID, "not the pool banned").unwrap();
    site.create(&pool(TEAM, "welcome", 1, cpu("2"))).unwrap();

    site.create(&deployment(TEAM, "web", 1, json!({"image": "evil"}))).unwrap_err().is(INVALID, policy).unwrap();
    assert_no_pods(&site);
}

#[test]
fn what_is_misspelt_or_not_applied_yet_is_a_warning() {
    let site = start(enforced());
    site.kubectl(&format!("label namespace {TEAM} pod-security.kubernetes.io/warn=restricted")).ok();
    eventually(|| holds(site.warnings(&pod(TEAM, "p", json!({}))), "restricted:latest"));
    let of = |name, spec| warnings(&site, &with_spec(pool(TEAM, name, 1, json!({})), spec));
    let said = of("misspelt", json!({"nodeSelecter": {"a": "b"}}));
    holds(&said, "preflight: spec.template.spec.nodeSelecter: is no field of a pod").unwrap();
    holds(&said, r#"would violate PodSecurity "restricted:latest""#).unwrap();

    let said = of("early", json!({"serviceAccountName": "a", "priorityClassName": "b", "runtimeClassName": "c"}));
    for missing in
        [r#"serviceAccountName: the ServiceAccount "a""#, r#"the PriorityClass "b""#, r#"the RuntimeClass "c""#]
    {
        assert_eq!(said.matches(&format!("{missing} does not exist")).count(), 1, "{said}");
    }
    let said = of("hiding", json!({"serviceAccountName": "a", "hostPID": true}));
    holds(said, "without what does not exist yet, the pod is refused: violates PodSecurity").unwrap();

    site.create(&object("v1", "Namespace", "", "new")).unwrap();
    let before = dry_runs(&site);
    holds(warnings(&site, &pool("new", "p", 1, json!({}))), r#"no ServiceAccount "default" yet"#).unwrap();
    assert_eq!(dry_runs(&site), before);

    let quota = with(object("v1", "ResourceQuota", TEAM, "full"), json!({"spec": {"hard": {"pods": 0}}}));
    site.create(&quota).unwrap();
    site.patch(&quota, "/status", json!({"status": {"hard": {"pods": 0}, "used": {"pods": 0}}})).unwrap();
    eventually(|| site.dry_run(&pod(TEAM, "p", json!({}))).err().ok_or("not in force yet"));
    holds(warnings(&site, &pool(TEAM, "late", 1, cpu("3"))), "is not priced: exceeded quota: full").unwrap();
}

#[test]
fn an_old_fault_blocks_no_update_that_brings_none_and_a_routine_one_makes_no_call() {
    let site = start(enforced());
    site.namespace("lax", json!({}));
    let stored = site.create(&with_spec(pool("lax", "old", 2, privileged()), json!({"hostPID": true}))).unwrap();
    site.kubectl("label namespace lax pod-security.kubernetes.io/enforce=baseline").ok();
    let same = with_spec(pool("lax", "new", 1, privileged()), json!({"hostPID": true}));
    eventually(|| site.refusal(&same).is(INVALID, "hostPID"));

    let before = dry_runs(&site);
    site.patch(&stored, "", json!({"metadata": {"annotations": {"note": "x"}, "finalizers": ["a.example/b"]}}))
        .unwrap();
    site.scale(&stored, 1).unwrap();
    assert_eq!(dry_runs(&site), before);

    let edit = |spec| site.patch(&stored, "", json!({"spec": {"template": {"spec": spec}}}));
    edit(json!({"hostPID": null})).unwrap();
    let refusal = edit(json!({"volumes": [{"name": "v", "hostPath": {"path": "/"}}]})).unwrap_err();
    refusal.is(INVALID, "hostPath volumes").unwrap();
    assert!(!refusal.message.contains("privileged"), "{refusal:?}");
    site.scale(&stored, 2).unwrap_err().is(INVALID, "privileged").unwrap();
}

#[test]
fn equal_templates_share_one_dry_run() {
    let site = start(enforced());
    let before = dry_runs(&site);
    let subject =
        |index: usize| pool(TEAM, &format!("pool-{index}"), 1, if index < 20 { privileged() } else { cpu("1") });
    let results = in_parallel(40, 0..40, |index| site.create(&subject(index)));
    assert!(results[..20].iter().all(|result| result.as_ref().is_err_and(|refusal| refusal.reason == INVALID)));
    assert!(results[20..].iter().all(Result::is_ok), "{results:?}");
    assert_eq!(dry_runs(&site) - before, 2.0);
}

#[test]
fn a_costly_pool_does_not_wait_for_the_turn_that_it_holds() {
    let site = start(json!([{"name": "pod-security"}, {"name": "preflight"}]));
    let containers: Value = (0..120).map(|index| json!({"name": format!("c{index}"), "image": IMAGE})).collect();
    site.create(&with_spec(pool(TEAM, "wide", 1, json!({})), json!({"containers": containers}))).unwrap();
}

#[test]
fn our_own_webhook_judges_what_others_inject_and_gives_a_controller_the_benefit_of_its_exemptions() {
    let controller = "system:serviceaccount:kube-system:replicaset-controller";
    let exemption = json!({"checks": ["capabilities"], "users": [controller]});
    let site = start(json!([{"name": "pod-security", "exemptions": [exemption]}, {"name": "preflight"}]));
    let admin = json!({"securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}});
    site.namespace("lax", json!({"poolgate.dev/enforce": "true"}));
    let said = warnings(&site, &deployment("lax", "web", 1, admin));
    assert_eq!(said.matches("NET_ADMIN").count(), 1, "{said}");

    let body = "a.patched('', [a.jsonPatchOp('add', '/spec/hostPID', true)])";
    site.create(&pod_webhook("debugger", true, body)).unwrap();
    eventually(|| site.dry_run(&pod("default", "p", json!({}))).err().ok_or("not in force yet"));
    // Not the template of the install's canary, whose answer is still in the cache.
    site.create(&pool("default", "p", 1, cpu("1"))).unwrap_err().is(INVALID, "spec.hostPID").unwrap();
}

#[test]
fn a_failure_follows_the_failure_policy_and_in_mode_warn_never_denies() {
    let site = start(enforced());
    site.create(&pod_webhook("broken", false, "error 'broken'")).unwrap();
    eventually(|| site.dry_run(&pod(TEAM, "p", json!({}))).err().ok_or("not in force yet"));
    let said = "preflight: cannot dry-run the pod; try again: HTTP 500";
    site.create(&pool(TEAM, "p", 1, json!({}))).unwrap_err().is("InternalError", said).unwrap();

    site.reconfigure(json!([{"name": "preflight", "mode": "warn"}]));
    holds(warnings(&site, &pool(TEAM, "p", 1, json!({}))), said).unwrap();
    holds(warnings(&site, &pool(TEAM, "q", 1, privileged())), "violates PodSecurity").unwrap();

    std::fs::rename(site.file(json!({"failurePolicy": "Ignore", "plugins": enforced()})), site.path("config.yaml"))
        .unwrap();
    eventually(|| equal(site.replicas[0].metric("poolgate_config_reloads_total"), 2.0));
    holds(warnings(&site, &pool(TEAM, "r", 1, json!({}))), said).unwrap();
}

#[test]
fn the_charts_account_can_only_dry_run_a_pod_unless_it_is_a_pools() {
    let site = start(enforced());
    site.await_policies();
    let create = |pod: &Value, flags: &str| {
        site.kubectl(&format!("create -f {} --as system:serviceaccount:{HOME}:poolgate{flags}", site.file(pod)))
    };
    let plain = pod("kube-system", "p", json!({}));
    let _ = site.create(&object("v1", "ServiceAccount", "kube-system", "default"));
    let owner = json!({"apiVersion": "agents.navix.sh/v1alpha1", "kind": "SandboxPool", "name": "a", "uid": "u"});
    let owned = with(pod(TEAM, "p", json!({})), json!({"metadata": {"ownerReferences": [owner]}}));
    create(&plain, " --dry-run=server").ok();
    for pod in [&plain, &owned] {
        holds(create(pod, "").failed(1), "poolgate may create a pod only as a dry run").unwrap();
    }
    assert_no_pods(&site);
    let set = with(deployment(TEAM, "web", 1, json!({})), json!({"kind": "ReplicaSet"}));
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"selector": null, "replicas": null, "template": {"spec": {"restartPolicy": "Never"}}}});
    for workload in [with(set.clone(), job), set, pool(TEAM, "p", 1, json!({}))] {
        create(&workload, " --dry-run=server").ok();
        holds(create(&workload, "").failed(1), "only as a dry run").unwrap();
    }

    let pools = Install::start(json!({"controllers": {"pools": {"enabled": true}}}));
    pools.await_policies();
    let create =
        format!("create -f {} --as system:serviceaccount:{HOME}:poolgate", pools.file(pod("default", "p", json!({}))));
    holds(pools.kubectl(&create).failed(1), "only as a dry run, or for a SandboxPool").unwrap();
    let forged = with(
        pool("default", "p", 1, json!({})),
        json!({"metadata": {"ownerReferences": owned["metadata"]["ownerReferences"]}}),
    );
    let create = format!("create -f {} --as system:serviceaccount:{HOME}:poolgate", pools.file(forged));
    holds(pools.kubectl(&create).failed(1), "a workload only as a dry run").unwrap();
}

#[test]
fn without_the_right_it_says_so_once_and_steps_aside_unless_it_is_enforced() {
    let site = Install::start(
        json!({"preflight": {"enabled": false}, "config": {"plugins": [{"name": "preflight", "mode": "warn"}]}}),
    );
    for amount in ["1", "2", "3"] {
        assert_eq!(warnings(&site, &pool("default", &format!("p{amount}"), 1, cpu(amount))), "");
    }
    site.reconfigure(enforced());
    let refusal = site.create(&pool("default", "p", 1, json!({}))).unwrap_err();
    refusal.is("InternalError", r#"cannot create resource "pods""#).unwrap();
    eventually(|| equal(site.replicas[0].log().matches("preflight is skipped").count(), 1));
}

#[test]
fn probe_and_scan_ask_with_the_callers_rights() {
    let cluster = Cluster::reuse(&[]);
    cluster.namespace(TEAM, json!({"pod-security.kubernetes.io/enforce": "baseline"}));
    let subject = pool(TEAM, "agents", 1, privileged());
    cluster.create(&subject).unwrap();
    let config = cluster.file(json!({"plugins": enforced()}));
    let run = |command: &[&str], kubeconfig: &str| {
        let ran = poolgate(&[command, &["--config", &config, "--kubeconfig", kubeconfig]].concat());
        assert_ne!(ran.code, Some(0), "{ran:?}");
        ran.out + &ran.err
    };
    let file = cluster.file(with(subject, json!({"metadata": {"name": "new"}})));
    holds(run(&["probe", &file], &cluster.kubeconfig()), "violates PodSecurity").unwrap();
    holds(run(&["scan", "-n", TEAM], &cluster.kubeconfig()), "violates PodSecurity").unwrap();

    cluster
        .kubectl("create clusterrole reader --verb=get,list --resource=sandboxpools,limitranges,runtimeclasses")
        .ok();
    cluster
        .kubectl(&format!("create clusterrolebinding reader --clusterrole=reader --serviceaccount={TEAM}:default"))
        .ok();
    let reader = cluster.file(cluster.kubeconfig_of(TEAM, "default", &cluster.address));
    eventually(|| holds(run(&["probe", &file], &reader), r#"cannot create resource "pods""#));
}

#[test]
fn a_refusal_that_lasts_is_invalid_though_it_comes_as_a_server_error() {
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]});
    let api_version = "apiserver.config.k8s.io/v1";
    let limited = json!([{"resource": "pods", "matchScopes": [scope]}]);
    let quota = json!({"apiVersion": api_version, "kind": "ResourceQuotaConfiguration", "limitedResources": limited});
    let plugins = json!([{"name": "ResourceQuota", "configuration": quota}]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        json!({"apiVersion": api_version, "kind": "AdmissionConfiguration", "plugins": plugins}).to_string(),
    )
    .unwrap();
    let cluster = Cluster::start(&[&format!("--admission-control-config-file={}", file.path().display())]);
    cluster.namespace(TEAM, json!({}));

    let critical =
        with_spec(deployment(TEAM, "agent", 1, json!({})), json!({"priorityClassName": "system-node-critical"}));
    let [subject, config] = [critical, json!({"plugins": enforced()})].map(|own| cluster.file(own));
    let probe = || poolgate(&["probe", &subject, "--config", &config, "--kubeconfig", &cluster.kubeconfig()]).out;
    holds(eventually(|| Some(probe()).filter(|said| said.contains("insufficient quota")).ok_or_else(probe)), INVALID)
        .unwrap();
}
