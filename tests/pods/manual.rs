//! The manual's ways to install, run as written.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::{site::*, support::*};

/// A folder to run them in, since they write a file.
pub fn beside_the_manifests() -> Folder {
    let folder = Folder::of(&[]);
    symlink(repo("manifests"), folder.path("manifests")).unwrap();
    folder
}

#[test]
fn getting_started_leads_to_a_team_with_a_quota() {
    let site = Site::empty();
    site.kubectl("delete -f manifests/crds").ok();
    let [_build, install, add_a_team, as_the_team] =
        <[String; 4]>::try_from(commands("docs/getting-started.md", "# Getting started")).unwrap();
    let folder = beside_the_manifests();
    Ran::of(shell(&(install + &add_a_team)).current_dir(folder.path(""))).ok();

    // Each line's comment is a part of what it prints.
    let (function, lines) = as_the_team.split_once('\n').unwrap();
    for line in lines.lines() {
        let ran = Ran::of(&mut shell(&format!("{function}\n{line}")));
        holds(ran.out + &ran.err, line.split_once("# ").unwrap().1).unwrap();
    }
    site.kubectl("rollout status deployment/agents -n research --timeout=5m").ok();
}

#[test]
fn an_overlay_runs_in_its_own_namespace_and_takes_an_edit_of_its_config_map() {
    let site = Site::empty();
    site.kubectl("apply -k examples/kustomize").ok();
    let large = pool(TEAM, "p", 501, json!({}));
    within(SLOW, || site.refusal(&large).is("InvalidSpec", "must be at most 500"));
    site.get(&object("v1", "Secret", "admission", "poolgate-tls")).unwrap();

    let config = json!({"plugins": [{"name": "pool-spec", "args": {"maxReplicas": 5}}]}).to_string();
    site.patch(&object("v1", "ConfigMap", "admission", "poolgate"), "", json!({"data": {"config.yaml": config}}))
        .unwrap();
    within(SLOW, || site.refusal(&large).is("InvalidSpec", "must be at most 5,"));
    site.kubectl("delete -k examples/kustomize").ok();
    site.await_unregistered();
}
