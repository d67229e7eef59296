//! `check`, `probe`, `scan` and `print` on files, and what `serve` refuses to start with.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

/// Runs `poolgate` with `{}` standing for a file of this text.
pub fn on_file(contents: impl AsRef<[u8]>, line: &str) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), contents).unwrap();
    poolgate(&line.replace("{}", &file.path().to_string_lossy()).split(' ').collect::<Vec<_>>())
}

#[test]
fn check_names_file_and_document_and_exits_by_the_worst_verdict() {
    holds(
        poolgate(&["check", "examples/pools/agents.yaml"]).ok(),
        "agents.yaml, document 1: SandboxPool default/agents: admitted",
    )
    .unwrap();
    holds(poolgate(&["check", "examples/reviews/pod.json"]).ok(), "+  automountServiceAccountToken: false").unwrap();

    poolgate(&["check", "examples/cluster", "--objects", "examples/cluster"]).ok();
    let ran = poolgate(&["check", "examples/pools"]);
    holds(&ran.out, "privileged.yaml, document 1: SandboxPool default/docker: denied (InvalidSpec)").unwrap();
    assert_eq!(ran.code, Some(1));

    let ran = on_file("a: 1\n b: 2", "check {} examples/pools");
    holds(&ran.out, "1 admitted, 1 denied, 1 unusable").unwrap();
    holds(ran.failed(2), "line 2").unwrap();
    holds(on_file("# empty", "check {}").failed(2), "nothing to check").unwrap();
    holds(on_file("{request: [a]}", "check {}").failed(2), "request: must be an object").unwrap();
    holds(
        on_file("{apiVersion: poolgate.dev/v1alpha1, kind: SandboxPool}", "check {}").failed(2),
        "must be apiVersion agents.navix.sh",
    )
    .unwrap();
    let limit = own("SandboxQuota", "", "q", json!({"hard": {"replicas": 5}}));
    holds(on_file(limit.to_string(), "check {} examples/pools/agents.yaml").out, "5 of 50 replicas fit").unwrap();
    holds(on_file("spec: {}", "check {}").failed(2), "it has no apiVersion").unwrap();
}

#[test]
fn check_unpacks_lists_and_writes_json() {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [pod("a", "good", json!({})), pod("a", "bad", privileged())]});
    let output: Value = serde_json::from_str(&on_file(list.to_string(), "check -o json {}").out).unwrap();
    let [good, bad] = items(&output["results"]) else { panic!("{output}") };
    assert_eq!((&good["allowed"], items(&good["patch"]).len()), (&json!(true), 2));
    assert_eq!((&bad["name"], &bad["reason"], &bad["code"]), (&json!("bad"), &json!("InvalidSpec"), &json!(400)));
}

#[test]
fn probe_says_how_many_fit_and_which_limit_binds() {
    let probe = |more: &[&str]| poolgate(&[&["probe", "-n", "team-a", "--objects", "examples/cluster"], more].concat());
    let ran = probe(&["examples/pools/agents.yaml"]);
    holds(
        &ran.out,
        "12 of 50 replicas fit\n  quota: SandboxQuota team-a, requests.cpu: 85 of 100 used, each replica needs 1250m",
    )
    .unwrap();
    assert_eq!(ran.code, Some(1));
    holds(probe(&["examples/pools/agents.yaml", "--replicas=12"]).ok(), "12 of 12 replicas fit").unwrap();
    holds(probe(&["training", "--replicas=500"]).out, "100 of 500 replicas fit").unwrap();
    holds(probe(&["absent"]).failed(2), "neither a file nor a SandboxPool").unwrap();
}

#[test]
fn scan_asks_no_room_for_what_is_already_there() {
    holds(poolgate(&["scan", "--objects", "examples/cluster"]).ok(), "0 would be refused, of 1 pools").unwrap();
    holds(poolgate(&["scan", "--objects", "examples/deployment.yaml"]).out, " workloads and 0 pods").unwrap();
    holds(poolgate(&["scan", "--objects", "examples/pools"]).out, "SandboxPool default/docker: denied (InvalidSpec)")
        .unwrap();
}

#[test]
fn the_printed_config_reads_back_as_itself() {
    let printed = poolgate(&["print", "config", "--config", "examples/config.yaml"]).ok();
    assert_eq!(on_file(&printed, "print config --config {}").ok(), printed);
}

#[test]
fn webhook_rules_derive_from_the_hooks_in_use() {
    let rules = |plugins: &str| on_file(format!("plugins: [{plugins}]"), "print webhooks --config {}").ok();
    assert!(!rules("").contains("resources:"));
    let pools_only = rules("{name: pool-spec}");
    assert!(
        pools_only.contains("sandboxpools/scale")
            && !pools_only.contains("pods")
            && !pools_only.contains("NoneOnDryRun")
    );
    assert!(
        ["pods/resize", "pods/ephemeralcontainers", "pods/status"]
            .iter()
            .all(|rule| rules("{name: images}").contains(rule))
    );
    holds(rules("{name: quota}"), "NoneOnDryRun").unwrap();
}

#[test]
fn serve_names_what_keeps_it_from_starting() {
    holds(
        on_file("plugins:\n- name: images\n  args: {alow: []}", "serve --config {}").failed(2),
        "line 3: plugins[0].args.alow",
    )
    .unwrap();
    holds(poolgate(&["serve", "--webhook-url", "https://localhost"]).failed(2), "needs a cluster").unwrap();
    holds(poolgate(&["serve", "--webhook-url", "http://localhost"]).failed(2), "must be https://").unwrap();
    let running = Server::start(&[]);
    holds(poolgate(&["serve", "--listen", running.address()]).failed(2), "(--listen)").unwrap();
}

#[test]
fn a_flag_that_would_be_ignored_is_refused() {
    for (line, expected) in [
        ("serve --webhook-owner poolgate", "need --webhook-url or --webhook-service"),
        ("scan --objects examples/cluster --context a", "--objects stands in for a cluster"),
        ("scan --objects examples/cluster --all-clusters", "--all-clusters needs a cluster"),
        ("render examples/managed/network-policy.yaml --input a --context a", "--input stands in for a cluster"),
    ] {
        holds(poolgate(&line.split(' ').collect::<Vec<_>>()).failed(2), expected).unwrap();
    }
}

#[test]
fn render_prints_one_document_for_each_trigger_of_an_input_file() {
    let template = "local l = import 'espejote.libsonnet'; \
        {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: 'c'}, data: {seen: std.toString([l.triggerName(), l.triggerData(), std.length(l.context().a), import 'lib/x/k'])}}";
    let resource = with(
        own("ManagedResource", "team", "r", json!({"template": template})),
        json!({"apiVersion": "espejote.io/v1alpha1"}),
    );
    let watched = object("v1", "Secret", "team", "s");
    let input = json!({"triggers": [{}, {"name": "t", "watchResource": watched}], "context": [{"name": "a", "resources": [watched]}], "libraries": {"lib/x/k": "7"}});
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), input.to_string()).unwrap();
    let out = on_file(resource.to_string(), &format!("render {{}} --input {}", file.path().display())).ok();
    let [_, full, triggered] = out.split("---\n").collect::<Vec<_>>()[..] else { panic!("{out}") };
    holds(full, "[null, null, 1, 7]")
        .and(holds(full, "namespace: team"))
        .and(holds(triggered, "# trigger t, Secret s"))
        .and(holds(triggered, "resourceEvent"))
        .unwrap();

    let from_files =
        poolgate(&["render", "examples/managed/network-policy.yaml", "--objects", "examples/cluster"]).ok();
    holds(from_files, "name: isolate-training").unwrap();
}

fn render(template: &str) -> Ran {
    let resource = own(
        "ManagedResource",
        "team",
        "r",
        json!({"template": format!("local lib = import 'espejote.libsonnet';\n{template}")}),
    );
    let input = tempfile::NamedTempFile::new().unwrap();
    on_file(resource.to_string(), &format!("render {{}} --input {}", input.path().display()))
}

const CONFIG_MAP: &str = "local map(data) = {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: 'c'}, data: data};";

#[test]
fn markers_survive_std_prune_and_a_null_error_policy_inherits() {
    let marked = "[lib.markForDelete(map({})), null, lib.applyGroup([null], 'Abort'), lib.applyOptions(map({k: 'v'}))]";
    let pruned = render(&format!("{CONFIG_MAP} std.prune(lib.applyGroup({marked}, errorPolicy=null))")).ok();
    assert_eq!((pruned.matches("__poolgate_delete: {}").count(), pruned.matches("kind: ConfigMap").count()), (1, 2));
}

#[test]
fn parse_yaml_reads_as_go_jsonnet_does() {
    for (yaml, expected) in [
        (
            r"mode: 0644\nbase: &b {a: 1}\nmerged:\n  <<: *b\n  c: yes",
            "{mode: 420, base: {a: 1}, merged: {a: 1, c: true}}",
        ),
        (r"a: 1\n---\nb: 2", "[{a: 1}, {b: 2}]"),
        (r"---\na: 1", "[{a: 1}]"),
    ] {
        render(&format!("assert std.assertEqual(std.id(std.parseYaml('{yaml}')), {expected}); null")).ok();
    }
    holds(render(r"std.parseYaml('a: 1\na: 2')").failed(1), "line 2, column 1: std.parseYaml: line 2: the key")
        .unwrap();
}

#[test]
fn an_output_of_many_values_is_rendered() {
    let maps =
        format!("{CONFIG_MAP} local numbers = std.range(1, 100); [map({{n: numbers}}) for _ in std.range(1, 2100)]");
    assert_eq!(render(&maps).ok().matches("kind: ConfigMap").count(), 2100);
}

#[test]
fn a_fold_that_runs_out_of_memory_is_told_the_idiom_that_works() {
    let names = format!("{CONFIG_MAP} local names = ['ns-%d' % i for i in std.range(1, 3000)];");
    let folded = render(&format!("{names} map(std.foldl(function(all, name) all + {{[name]: 'x'}}, names, {{}}))"));
    holds(folded.failed(1), "write a comprehension instead").unwrap();
    holds(render(&format!("{names} map({{[name]: 'x' for name in names}})")).ok(), "ns-3000: x").unwrap();
}
