//! What tools read.

use super::*;

const FIELD: &str = "spec.template.spec.containers[0].securityContext.privileged";

#[test]
fn a_violation_has_its_plugin_its_check_and_the_line_of_its_field() {
    let output = poolgate(&["check", "-o", "json", "examples/pools/privileged.yaml"]).json();
    let expected = json!({
        "plugin": "pod-security",
        "check": "privileged",
        "path": FIELD,
        "message": "must not be true",
        "mode": "enforce",
        "line": 13,
    });
    assert_eq!(output["results"][0]["violations"], json!([expected]));

    let shortage = on_fixtures("check -o json three-pools.yaml").json()["results"][3]["violations"][0].take();
    assert_eq!([&shortage["plugin"], &shortage["path"]], ["quota", "spec.replicas"]);
    assert_eq!(shortage["line"], 39);
}

#[test]
fn an_item_of_a_long_list_has_its_own_line() {
    let keys: String = (0..20_000).map(|index| format!("      k{index}: ''\n")).collect();
    let large = format!("  - apiVersion: v1\n    kind: ConfigMap\n    data:\n{keys}");
    let list = format!("apiVersion: v1\nkind: List\nitems:\n{large}  - {}\n", pod("", "p", privileged()));
    let output = Folder::of(&[("list.yaml", &list)]).run("check -o json list.yaml").json();
    assert_eq!(output["results"][1]["violations"][0]["line"], list.lines().count());
}

#[test]
fn sarif_has_an_alert_for_each_denial_warning_and_unusable_document() {
    let config = "plugins: [{name: images, mode: warn, args: {allow: [registry.example/]}}, {name: pod-security}]";
    let folder = Folder::of(&[("config.yaml", config), ("files/broken.yaml", "kind: Pod\n spec: [")]);
    std::fs::copy(repo("examples/pools/privileged.yaml"), folder.path("files/a #1.yaml")).unwrap();
    let ran = folder.run("check -o sarif --config config.yaml files");
    let log = ran.json();
    assert_eq!((ran.code, text(&log["version"])), (Some(2), "2.1.0"));

    let outline = |alert: &Value| {
        let place = &alert["locations"][0]["physicalLocation"];
        json!([alert["ruleId"], alert["level"], place["artifactLocation"]["uri"], place["region"]["startLine"]])
    };
    let run = &log["runs"][0];
    let expected = json!([
        ["images/allow", "warning", "files/a%20%231.yaml", 12],
        ["pod-security/privileged", "error", "files/a%20%231.yaml", 13],
        ["poolgate/unusable", "error", "files/broken.yaml", 2],
    ]);
    assert_eq!(items(&run["results"]).iter().map(outline).collect::<Value>(), expected);
    assert_eq!(run["results"][1]["message"]["text"], format!("SandboxPool default/docker: {FIELD}: must not be true"));
    assert_eq!(items(&run["tool"]["driver"]["rules"]).len(), 3);
}

#[test]
fn a_warning_fails_the_check_only_on_request() {
    let line = ["check", "--objects", "examples/admissions", "examples/pools/agents.yaml", "--fail-on", "warning"];
    assert_eq!([4, 6].map(|words| poolgate(&line[..words]).code), [Some(0), Some(1)]);
    poolgate(&["check", "examples/pools/agents.yaml", "--fail-on", "warning"]).ok();
}
