//! ValidatingAdmissionPolicies and Pod Security labels among the files. The cluster tests compare them with an API
//! server, so these are of what only `check` does.

use super::*;

const MAY_BREAK_GLASS: &str = "authorizer.group('example.com').resource('glass').check('break').allowed()";

fn namespace(labels: Value) -> Value {
    with(object("v1", "Namespace", "", "default"), json!({"metadata": {"labels": labels}}))
}

fn web() -> Value {
    deployment("default", "web", 1, cpu("1"))
}

fn with_spec([policy, binding]: [Value; 2], spec: Value) -> [Value; 2] {
    [with(policy, json!({"spec": spec})), binding]
}

#[test]
fn a_workload_whose_pods_the_cluster_would_refuse_is_denied_whatever_the_config() {
    let config = Folder::of(&[("empty.yaml", "plugins: []")]);
    for flags in [String::new(), format!(" --config {}", config.path("empty.yaml").display())] {
        let policy =
            "its Pod: ValidatingAdmissionPolicy 'require-cost-center' with binding 'require-cost-center' denied";
        assert_verdicts(&on_fixtures(&format!("check -o json cel-policy.yaml{flags}")), &[policy]);
        let ran = on_fixtures(&format!("check -o json pod-security-label.yaml{flags}"));
        assert_verdicts(
            &ran,
            &[r#"its Pod: violates PodSecurity "restricted:latest": spec.template.spec.containers[0]"#],
        );
        assert_eq!((ran.code, &ran.json()["results"][1]["violations"][0]["line"]), (Some(1), &json!(20)));
    }
}

#[test]
fn policies_see_what_each_controller_would_create_and_who_would_send_it() {
    let show = |resource| {
        let message = "request.userInfo.username + ' for ' + object.metadata.ownerReferences[0].kind";
        let validations = json!({"validations": [{"expression": "false", "messageExpression": message}]});
        with_spec(cel_policy("show", resource, "", ""), validations)
    };
    assert_verdicts(&check("", &show("pods"), &[web()]), &["kube-system:replicaset-controller for ReplicaSet"]);
    assert_verdicts(&check("", &show("replicasets.apps"), &[web()]), &["deployment-controller for Deployment"]);

    let claims = json!({"kind": "StatefulSet", "spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}});
    let by_name = cel_policy("names", "persistentvolumeclaims", "object.metadata.name != 'data-web-0'", "not this one");
    assert_verdicts(&check("", &by_name, &[with(web(), claims)]), &["its PersistentVolumeClaim: "]);
    let by_group = cel_policy("groups", "deployments.apps", "'system:authenticated' in request.userInfo.groups", "");
    assert_verdicts(&check("", &by_group, &[web()]), &[ADMITTED]);

    let by_account = cel_policy("accounts", "pods", "request.userInfo.username != ''", "");
    assert_verdicts(&check("", &by_account, &[pool("default", "p", 1, cpu("1"))]), &["account of the controller"]);
}

#[test]
fn policies_see_the_plugins_edits_only_where_the_webhook_would_be_called() {
    let policy = cel_policy("seccomp", "pods", "has(object.spec.securityContext.seccompProfile)", "no profile");
    for (label, expected) in [(json!("true"), ADMITTED), (json!("warn"), "no profile"), (Value::Null, "no profile")] {
        let cluster = [&policy[..], &[namespace(json!({"poolgate.dev/enforce": label}))]].concat();
        let bare = with(pod("default", "p", cpu("1")), json!({"metadata": {"labels": null}}));
        assert_verdicts(&check("", &cluster, &[web(), bare]), &[expected, expected]);
    }
    assert_verdicts(&check("", &policy, &[web()]), &["no profile"]);
}

#[test]
fn what_cannot_be_known_is_said_and_is_no_pass_unless_it_cannot_matter() {
    for failure_policy in ["Fail", "Ignore"] {
        let judge = |expression: &str, condition: &str| {
            let spec =
                json!({"failurePolicy": failure_policy, "matchConditions": [{"name": "c", "expression": condition}]});
            check("", &with_spec(cel_policy("p", "deployments.apps", expression, "no"), spec), &[web()])
        };
        let unknown =
            "cannot tell what ValidatingAdmissionPolicy 'p' with binding 'p' would say: it asks the authorizer";
        assert_verdicts(&judge(MAY_BREAK_GLASS, "true"), &[unknown]);
        assert_eq!(judge(MAY_BREAK_GLASS, "true").code, Some(1));
        assert_verdicts(&judge("false", &format!("!{MAY_BREAK_GLASS}")), &[unknown]);
        assert_verdicts(&judge("object.kind.newest()", "true"), &["it calls newest, which poolgate does not have"]);
        assert_verdicts(&judge("true", &format!("!{MAY_BREAK_GLASS}")), &[ADMITTED]);
        assert_verdicts(&judge(&format!("{MAY_BREAK_GLASS} || true"), "true"), &[ADMITTED]);
    }
}

#[test]
fn what_is_missing_from_the_files_or_not_applied_is_a_warning() {
    let [policy, binding] = cel_policy("p", "deployments.apps", "false", "no");
    let selector = json!({"namespaceSelector": {"matchLabels": {"tier": "prod"}}});
    let binding = with(binding, json!({"spec": {"matchResources": selector}}));
    let mutating = object("admissionregistration.k8s.io/v1beta1", "MutatingAdmissionPolicy", "", "m");
    let reference = json!({"paramRef": {"name": "absent", "parameterNotFoundAction": "Allow"}});
    let with_params = vec![
        with(policy.clone(), json!({"spec": {"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}}})),
        with(binding.clone(), json!({"spec": reference})),
        namespace(json!({"tier": "prod"})),
        object("v1", "ConfigMap", "default", "another"),
        web(),
    ];
    for (files, warning) in [
        (vec![policy, binding.clone(), web()], "the Namespace default is not among the files"),
        (vec![cel_policy("p", "pods", "false", "")[0].clone()], "no binding of it is among the files"),
        (with_params, "the binding 'p' finds no ConfigMap among the files"),
        (vec![binding], "its policy is not among the files"),
        (vec![mutating], "it was not applied"),
    ] {
        let stored: Vec<_> = files.iter().filter(|own| **own != web()).cloned().collect();
        for ran in [check("--fail-on warning", &[], &files), check("--fail-on warning", &stored, &[web()])] {
            holds(&ran.out, warning).and(equal(ran.code, Some(1))).unwrap();
        }
    }
}

#[test]
fn an_update_that_makes_no_pod_is_only_warned_of_its_next_one() {
    let cluster = [&cel_policy("p", "pods", "false", "no pods")[..], &[web()]].concat();
    let ran = check("", &cluster, &[web(), deployment("default", "web", 2, cpu("1"))]);
    assert_verdicts(&ran, &[ADMITTED, "no pods"]);
    holds(ran.json()["results"][0]["warnings"].to_string(), "its next one").unwrap();
}

#[test]
fn a_policy_or_a_label_that_a_cluster_would_refuse_is_refused_at_its_field() {
    let policy = |expression| cel_policy("p", "pods", expression, "")[0].clone();
    for (object, fault) in [
        (policy("object.a =="), "spec.validations[0].expression: is not CEL, at 1:12"),
        (policy("params.a == 1"), "has an undeclared reference to 'params.a'"),
        (with(policy("true"), json!({"spec": {"validation": [{}]}})), "unknown field `validation`"),
        (
            namespace(json!({"pod-security.kubernetes.io/enforce": "restrictd"})),
            "must be privileged, baseline or restricted",
        ),
    ] {
        assert_verdicts(&check("", &[], &[object]), &[fault]);
    }
    holds(check("", &[policy("object.a ==")], &[web()]).failed(2), "cluster.yaml").unwrap();
}

#[test]
fn a_crd_among_the_files_gives_its_plural_its_scope_and_its_defaults() {
    let spec = json!({"properties": {"spec": {"properties": {"most": {"default": 3}}}}});
    let definition = |kind, plural, scope| {
        let versions = json!([{"name": "v1", "schema": {"openAPIV3Schema": spec}}]);
        let spec = json!({"group": "example.com", "names": {"kind": kind, "plural": plural}, "scope": scope, "versions": versions});
        with(object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", plural), json!({"spec": spec}))
    };
    let instance = |kind, spec| with(object("example.com/v1", kind, "", "a"), json!({"spec": spec}));
    let [policy, binding] = cel_policy("p", "geese.example.com", "object.spec.most <= params.spec.most", "too many");
    let files = [
        instance("Goose", json!({})),
        instance("Goose", json!({"most": 4})),
        instance("Limit", json!({})),
        with(policy, json!({"spec": {"paramKind": {"apiVersion": "example.com/v1", "kind": "Limit"}}})),
        with(binding, json!({"spec": {"paramRef": {"name": "a", "parameterNotFoundAction": "Deny"}}})),
    ];
    let definitions = [definition("Goose", "geese", "Namespaced"), definition("Limit", "limits", "Cluster")];
    assert_verdicts(&check("--each", &definitions, &files), &[ADMITTED, "too many"]);
}

#[test]
fn a_test_file_runs_cel_policies_and_fails_where_one_crashes_or_is_unknown() {
    let run = |expression: &str, expect: Value| {
        let cases = json!([{"name": "c", "object": web(), "expect": expect}]);
        let test = json!({"kind": "Test", "objects": ["policy.yaml"], "cases": cases});
        let policy = stream(&cel_policy("p", "pods", expression, "no pods"));
        Folder::of(&[("test.yaml", &test.to_string()), ("policy.yaml", &policy)]).run("test test.yaml").code
    };
    let denied = json!({"verdict": "denied"});
    assert_eq!(run("false", json!({"verdict": "denied", "checks": ["p"], "message": "no pods"})), Some(0));
    assert_eq!(run("true", json!({"verdict": "admitted"})), Some(0));
    assert_eq!(
        [run("true", denied.clone()), run("object.absent", denied.clone()), run(MAY_BREAK_GLASS, denied)],
        [Some(1); 3]
    );
}
