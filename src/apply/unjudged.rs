//! What would make pods in a cluster, and cannot be played out over files.

use serde_json::Value;

use super::step::is;
use crate::{
    json::{clip, entries, items, text},
    objects::{API_VERSION, Kind, group_of},
    workloads::Workloads,
};

/// The kinds that install other manifests, each with its group and with what renders them.
const INSTALLERS: [(&str, &str, &str); 6] = [
    ("helm.toolkit.fluxcd.io", "HelmRelease", "`helm template`"),
    ("helm.cattle.io", "HelmChart", "`helm template`"),
    ("helm.crossplane.io", "Release", "`helm template`"),
    ("kustomize.toolkit.fluxcd.io", "Kustomization", "`kubectl kustomize`"),
    ("argoproj.io", "Application", "`argocd app manifests`"),
    ("argoproj.io", "ApplicationSet", "`argocd app manifests`"),
];

/// In these, what looks like a pod is a pattern or a patch.
const POLICY_GROUPS: [&str; 2] = ["kyverno.io", "gatekeeper.sh"];

pub(super) fn warning(object: &Value, workloads: &Workloads) -> Option<String> {
    let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
    let group = group_of(api_version);
    if let Some((.., renderer)) = INSTALLERS.iter().find(|known| (known.0, known.1) == (group, kind)) {
        return Some(format!("it may make pods that were not judged; check what {renderer} prints for it"));
    }
    let is_known =
        workloads.by_type(api_version, kind).is_some() || is(object, Kind::POD) || api_version == API_VERSION;
    let is_policy = POLICY_GROUPS.iter().any(|known| group.ends_with(known));
    (!is_known && !is_policy && has_containers(&object["spec"])).then(|| {
        let kind = clip(kind, 100);
        format!("it makes pods that were not judged; describe the kind {kind} under `workloads` in the config")
    })
}

fn has_containers(value: &Value) -> bool {
    items(&value["containers"]).iter().any(|container| container["image"].is_string())
        || items(value).iter().chain(entries(value).map(|(_, field)| field)).any(has_containers)
}
