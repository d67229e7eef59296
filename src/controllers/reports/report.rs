//! An OpenReports Report of one workload. It has no timestamp, so the same findings give the same object.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    cluster::NAME,
    crds::policy::Mode,
    objects::{Key, Kind, Stored},
    replay::Finding,
    review::printable,
};

pub(super) const KIND: Kind = Kind::new("openreports.io/v1alpha1", "Report", "reports");
pub(super) const LABEL: &str = "app.kubernetes.io/managed-by";
/// Only etcd bounds a Report. Its summary counts the rest too.
const MAX_RESULTS: usize = 100;
const MAX_MESSAGE: usize = 1024;

/// What poolgate compares of a Report.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub(super) struct Contents {
    pub scope: Value,
    summary: Value,
    results: Value,
}

/// By the uid, since workloads of several kinds may have one name.
pub(super) fn key(workload: &Stored) -> Key {
    (workload.namespace().to_owned(), format!("{NAME}-{}", workload.uid()))
}

impl Contents {
    /// `None` with no findings.
    pub fn new(kind: Kind, workload: &Stored, findings: &[Finding]) -> Option<Self> {
        if findings.is_empty() {
            return None;
        }
        let failed = findings.iter().filter(|finding| finding.mode == Mode::Enforce).count();
        Some(Self {
            scope: json!({
                "apiVersion": kind.api_version,
                "kind": kind.name,
                "namespace": workload.namespace(),
                "name": workload.name(),
                "uid": workload.uid(),
            }),
            summary: json!({"pass": 0, "fail": failed, "warn": findings.len() - failed, "error": 0, "skip": 0}),
            results: findings.iter().take(MAX_RESULTS).map(result).collect(),
        })
    }

    pub fn to_report(&self, (namespace, name): &Key) -> Value {
        let Self { scope, summary, results } = self;
        let owner: Value =
            ["apiVersion", "kind", "name", "uid"].into_iter().map(|key| (key, scope[key].clone())).collect();
        json!({
            "apiVersion": KIND.api_version,
            "kind": KIND.name,
            "metadata": {"namespace": namespace, "name": name, "labels": {LABEL: NAME}, "ownerReferences": [owner]},
            "source": NAME,
            "scope": scope,
            "summary": summary,
            "results": results,
        })
    }
}

fn result(finding: &Finding) -> Value {
    let Finding { plugin, check, path, message, mode } = finding;
    let message = if path.is_root() { message.clone() } else { format!("{path}: {message}") };
    json!({
        "source": NAME,
        "policy": plugin,
        "rule": check,
        "result": if *mode == Mode::Enforce { "fail" } else { "warn" },
        "message": printable(&message, MAX_MESSAGE),
        "properties": {"mode": mode},
    })
}
