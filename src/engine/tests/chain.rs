use serde_json::json;

use super::*;
use crate::testing::{block_on, pod, pool, with};

#[test]
fn each_plugin_sees_the_edits_before_it_and_the_pods_pool() {
    let gate = puppets("Fail", &["annotate: a", "annotate: b"]);
    assert_eq!(gate.create(&pod(PLAIN)).admitted()["metadata"]["annotations"], json!({"a": "", "b": "a"}));
    let member = |pool| with(&pod(PLAIN), &format!("metadata: {{labels: {{agentbox.navix.sh/sandbox-pool: {pool}}}}}"));
    assert_eq!(gate.create(&member("pool")).admitted()["metadata"]["annotations"]["a"], "pool");
    assert_eq!(gate.create(&member("absent")).admitted()["metadata"]["annotations"]["a"], "");
}

#[test]
fn the_first_error_stops_the_chain_and_its_cause_stays_private() {
    for (code, reason) in [
        (400, "InvalidSpec"),
        (422, "InvalidSpec"),
        (429, "InsufficientResources"),
        (503, "InsufficientResources"),
        (409, "InternalError"),
    ] {
        let verdict = puppets("Fail", &[&format!("fail: '{code}'"), "fail: panic"]).create(&pod(PLAIN));
        assert_eq!(verdict.denial, Some(format!("{reason}: puppet: refused")));
    }
}

#[test]
fn the_kind_of_a_foreign_error_is_internal_whatever_its_code() {
    let client = kube::Error::Api(kube::core::Status::failure("slow down", "TooManyRequests").with_code(429).boxed());
    assert_eq!(ErrorKind::of(&client), ErrorKind::Internal);
    let wrapped = anyhow::Error::from(Error::invalid_spec("no").with_cause(client)).context("outer");
    assert_eq!(ErrorKind::of(wrapped.as_ref()), ErrorKind::InvalidSpec);
}

#[test]
fn a_panic_or_an_overrun_is_an_internal_error_that_ignore_turns_into_a_warning() {
    for (fault, said) in [("panic", "panicked"), ("hang", "did not answer")] {
        let args = [&format!("annotate: a, fail: {fault}"), "annotate: b"];
        puppets("Fail", &args).create(&pod(PLAIN)).denied("InternalError", said);
        let verdict = puppets("Ignore", &args).create(&pod(PLAIN));
        assert_eq!(verdict.admitted()["metadata"]["annotations"], json!({"b": ""}));
        assert!(verdict.warnings.contains(said));
    }
    puppets("Ignore", &["fail: '400'"]).create(&pod(PLAIN)).invalid("refused");
}

#[test]
fn a_plugin_that_replaces_its_object_admits_nothing_even_under_ignore() {
    puppets("Ignore", &["annotate: a", "fail: replace"])
        .create(&pod(PLAIN))
        .denied("InternalError", "replaced the object");
}

#[test]
fn a_plugin_that_is_not_enforced_denies_nothing_whatever_it_does() {
    for fault in ["panic", "hang", "replace"] {
        let plugins = format!("plugins: [{{name: puppet, mode: warn, args: {{fail: {fault}}}}}, {{name: isolation}}]");
        let verdict = Gate::build(&registry(), &plugins, []).create(&pod(PLAIN));
        assert_eq!(verdict.admitted()["spec"]["automountServiceAccountToken"], false);
        assert!(verdict.warnings.starts_with("puppet: the plugin"), "{}", verdict.warnings);
    }
}

#[test]
fn the_registry_refuses_empty_repeated_and_unknown_names() {
    let mut registry = registry();
    let mut register = |name| registry.register(name, |_, _| Ok(Puppet::default())).unwrap_err();
    assert!(matches!((register(""), register("puppet")), (RegistryError::EmptyName, RegistryError::Duplicate(_))));
    assert!(registry.get("nope").err().unwrap().to_string().starts_with("unknown plugin \"nope\""));
    registry.register("alias", |_, _| Ok(Puppet::default())).unwrap();
    let built = registry.build("alias", &Handle::default(), &json!({}).into());
    assert!(matches!(built, Err(RegistryError::Misnamed("puppet"))));
}

#[test]
fn a_failed_start_names_the_plugin() {
    let plugin = registry().build("puppet", &Handle::default(), &json!({"fail": "start"}).into()).unwrap();
    assert_eq!(
        block_on(Manager::new(Handle::default(), [plugin]).start()).unwrap_err().to_string(),
        "plugin puppet did not start"
    );
}

#[test]
fn a_delete_with_no_name_reaches_its_hook_with_the_old_object() {
    let request = json!({"operation": "DELETE", "namespace": "ns", "userInfo": {"username": "ann"}, "object": null, "oldObject": pool(1, PLAIN)});
    puppets("Fail", &[""]).request(&[Phase::Mutate, Phase::Validate], request).invalid("ann may not delete ns/pool");
}

#[test]
fn an_edit_that_is_missing_when_validating_is_a_denial() {
    let verdict = Gate::new("[{name: isolation}]")
        .request(&[Phase::Validate], json!({"operation": "CREATE", "object": pod(PLAIN)}));
    verdict.invalid("spec.automountServiceAccountToken: must be false; /mutate would have set it");
}

#[test]
fn under_warn_and_audit_nothing_is_denied_and_no_edit_lands() {
    for (mode, warnings) in [("warn", 2), ("audit", 0)] {
        let verdict = Gate::new(&format!("[{{name: isolation, mode: {mode}}}, {{name: pod-security, mode: {mode}}}]"))
            .create(&pod(PRIVILEGED));
        assert_eq!((verdict.admitted(), verdict.warnings.lines().count()), (&pod(PRIVILEGED), warnings));
    }
}

#[test]
fn an_entry_applies_only_where_it_matches_and_is_not_exempt() {
    let subject = with(&pod(PRIVILEGED), "{metadata: {labels: {x: '1'}}, spec: {runtimeClassName: kata}}");
    for (settings, is_admitted) in [
        ("match: {namespaces: [other]}", true),
        ("match: {namespaces: ['n*']}", false),
        ("match: {labels: {x: '2'}}", true),
        ("match: {labels: {x: '1'}}", false),
        ("match: {labelSelector: {matchExpressions: [{key: x, operator: DoesNotExist}]}}", true),
        ("exemptions: [{namespaces: [ns]}]", true),
        ("exemptions: [{namespaces: []}]", false),
        ("exemptions: [{users: [root]}]", false),
        ("exemptions: [{checks: [privileged], runtimeClasses: [kata]}]", true),
        ("exemptions: [{checks: [privileged], runtimeClasses: [gvisor]}]", false),
        ("exemptions: [{checks: [host-path], namespaces: [ns]}]", false),
        ("exemptions: [{checks: [privileged], images: [docker.io/library/a]}]", true),
        ("exemptions: [{images: [b]}]", false),
    ] {
        assert_eq!(
            Gate::new(&format!("[{{name: pod-security, {settings}}}]")).create(&subject).denial.is_none(),
            is_admitted,
            "{settings}"
        );
    }
    let mixed = pod("{hostPID: true, containers: [{name: a, image: a}, {name: b, image: b}]}");
    Gate::new("[{name: pod-security, exemptions: [{images: [a]}]}]").create(&mixed).invalid("spec.hostPID");
}

#[test]
fn a_mistyped_field_is_refused_with_its_path_even_under_ignore() {
    let gate = puppets("Ignore", &[""]);
    gate.create(&pod("containers: [{name: a, securityContext: {privileged: 'true'}}]"))
        .invalid("spec.containers[0].securityContext.privileged: must be true or false");
    let limits: Vec<_> = (0..65).map(|index| format!("a/{index}: 1")).collect();
    gate.create(&pool(1, &format!("resources: {{limits: {{{}}}}}", limits.join(", "))))
        .invalid("more than 64 different resources");
    gate.create(&pool(1, "containers: nope")).invalid("spec.template.spec.containers: must be a list, not a string");
    gate.create(&with(&pool(1, PLAIN), "spec: {replicas: two}")).invalid("spec.replicas: must be a whole number");
    gate.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "spec": {"containers": 1}})).admitted();
}

#[test]
fn a_pool_answers_for_its_pods_by_the_templates_own_indices() {
    let gate = Gate::new(
        "[{name: sidecar, args: {initContainers: [{name: s, image: ok/s}]}}, {name: images, args: {allow: [ok/]}}]",
    );
    let template = |init| {
        pool(1, &format!("{{initContainers: [{{name: i, image: {init}}}], containers: [{{name: a, image: ok/a}}]}}"))
    };
    assert_eq!(gate.create(&template("ok/i")).admitted(), &template("ok/i"));
    gate.create(&template("bad")).invalid("images: spec.template.spec.initContainers[0].image: \"bad\"");
    gate.create(&with(&template("ok/i"), "spec: {idleImage: bad}")).invalid("images: spec.idleImage: \"bad\"");
}
