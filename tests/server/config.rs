//! The forms in which a config is read and printed.

use serde_json::json;

use crate::support::*;

#[test]
fn a_config_may_come_in_the_charts_values_or_its_config_map() {
    let config = json!({"plugins": [{"name": "images", "args": {"forbidLatest": true}}]});
    let config_map =
        with(object("v1", "ConfigMap", "", "poolgate"), json!({"data": {"config.yaml": config.to_string()}}));
    let folder = Folder::of(&[
        ("config.yaml", &config.to_string()),
        ("values.yaml", &json!({"replicas": 3, "config": config}).to_string()),
        ("config-map.yaml", &config_map.to_string()),
        ("typo.yaml", "kind: ConfigMap\ndata:\n  config.yaml: |\n    plugins:\n      - name: imgaes\n"),
    ]);
    let print = |file: &str| folder.run(&format!("print config --config {file}"));
    let printed = print("config.yaml").ok();
    assert_eq!([print("values.yaml").ok(), print("config-map.yaml").ok()], [printed.as_str(); 2]);
    holds(print("typo.yaml").failed(2), "typo.yaml: line 5").unwrap();

    let built_in = poolgate(&["print", "config"]).ok();
    folder.write("values.yaml", "replicas: 3");
    assert_eq!(print("values.yaml").ok(), built_in);
    folder.write("values.yaml", "replicas: 3\nplugin: []");
    holds(print("values.yaml").failed(2), "unknown field").unwrap();
    assert_eq!(poolgate(&["print", "config", "--config", "manifests/chart/values.yaml"]).ok(), built_in);
}

#[test]
fn each_printed_plugin_opens_with_its_name() {
    let printed = poolgate(&["print", "config", "--config", "examples/config.yaml"]).ok();
    let (_, plugins) = printed.split_once("\nplugins:\n").unwrap();
    let dash = &plugins[..=plugins.find('-').unwrap()];
    let openings: Vec<_> = plugins.lines().filter_map(|line| line.strip_prefix(dash)).collect();
    assert!(openings.len() > 5 && openings.iter().all(|line| line.starts_with(" name: ")), "{printed}");
}
