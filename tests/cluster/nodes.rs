//! The node lifecycle controller, with a script for a cloud.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::support::*;

const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// The provider ID says what the cloud answers.
const CLOUD: &str = r#"#!/bin/sh
echo "$1" >>"$0.asked"
case ${2#test://} in
  hang) sleep 600 & echo $! >"$0.pid"; wait ;;
  fail) echo gone; exit 1 ;;
  *) printf '%s\n' "${2#test://}" ;;
esac
"#;

fn install(settings: Value, flags: &[&str]) -> Install {
    let cluster = Cluster::reuse(&[]);
    fs::write(cluster.path("cloud"), CLOUD).unwrap();
    fs::set_permissions(cluster.path("cloud"), fs::Permissions::from_mode(0o755)).unwrap();
    let nodes = with(json!({"enabled": true, "provider": cluster.path("cloud")}), settings);
    Install::helm(cluster, json!({"controllers": {"nodes": nodes}, "extraArgs": flags}))
}

fn add(site: &Cluster, name: &str, answer: &str, ready: &str) -> Value {
    let spec = json!({"providerID": (!answer.is_empty()).then(|| format!("test://{answer}")), "taints": [{"key": "mine", "effect": "NoSchedule"}]});
    site.create(&with(
        node(name, json!({})),
        json!({"spec": spec, "status": {"conditions": [{"type": "Ready", "status": ready}]}}),
    ))
    .unwrap()
}

fn asked(site: &Cluster, node: &str) -> usize {
    fs::read_to_string(site.path("cloud.asked")).unwrap_or_default().lines().filter(|line| *line == node).count()
}

#[test]
fn gone_shut_down_recovered_and_unknown_nodes_each_end_as_they_should() {
    let site = install(json!({"monitorPeriod": "300ms"}), &["--node-provider-timeout=2s"]);
    let spared =
        [("a-hung", "hang"), ("failing", "fail"), ("odd", "gone; true"), ("running", "running"), ("no-id", "")]
            .map(|(name, answer)| add(&site, name, answer, "Unknown"));
    let ready = add(&site, "ready", "gone", "True");
    let gone = add(&site, "gone", "gone", "False");
    let off = add(&site, "off", "shutdown", "Unknown");
    let attachments = ["gone", "gone-2"].map(|node| {
        let spec = json!({"attacher": "a", "nodeName": node, "source": {"persistentVolumeName": "v"}});
        site.create(&with(object("storage.k8s.io/v1", "VolumeAttachment", "", node), json!({"spec": spec}))).unwrap()
    });
    let site = site.with_replicas(1);

    eventually(|| site.is_gone(&gone));
    site.is_gone(&attachments[0]).and(holds(site.events("DeletingNode"), "Node gone")).unwrap();
    site.get(&attachments[1]).unwrap();
    eventually(|| holds(site.get(&off).unwrap()["spec"].to_string(), SHUTDOWN));
    site.patch(&off, "/status", json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})).unwrap();
    eventually(|| equal(&site.get(&off).unwrap()["spec"], &off["spec"]));

    let sleeper = eventually(|| fs::read_to_string(site.path("cloud.pid")).unwrap_or_default().trim().parse());
    eventually(|| equal(asked(&site, "a-hung") >= 2 && stat(sleeper).is_none_or(|fields| fields[0] == "Z"), true));
    assert!(asked(&site, "running") > asked(&site, "a-hung") && asked(&site, "ready") + asked(&site, "no-id") == 0);
    spared.iter().chain([&ready]).for_each(|node| assert_eq!(&site.get(node).unwrap(), node));
}

#[test]
fn a_cloud_that_calls_every_node_gone_does_bounded_harm_and_in_a_dry_run_none() {
    let mut site = install(json!({"monitorPeriod": "500ms", "maxDeletions": 2, "dryRun": true}), &[]);
    (0..8).for_each(|index| drop(add(&site, &format!("n{index}"), "gone", "Unknown")));
    let left = |site: &Install| site.list(&node("", json!({}))).len();
    site.add_replicas(1);
    eventually(|| equal(site.replicas[0].log().matches("dry run").count() >= 16, true));
    assert_eq!(left(&site), 8);

    site.stop(0);
    site.args.retain(|arg| arg != "--node-dry-run");
    site.set_flag("--node-monitor-period", "20s");
    site.add_replicas(1);
    eventually(|| equal(left(&site), 6));
    throughout(4, || equal(left(&site), 6));

    holds(
        poolgate(&["serve", "--controllers=nodes", "--kubeconfig", &site.kubeconfig()]).failed(2),
        "needs --node-provider",
    )
    .unwrap();
    holds(
        poolgate(&["serve", "--controllers=nodes", "--node-provider", &site.path("cloud")]).failed(2),
        "needs a cluster",
    )
    .unwrap();
}
