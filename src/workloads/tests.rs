//! Each family, through the whole chain.

mod agent_sandbox;
mod catalogue;
mod kubernetes;
mod scitix;

use serde_json::{Value, json};

use crate::testing::yaml;

const BASELINE: &str = "[{name: pod-security}]";
const GOOD: &str = "{spec: {containers: [{name: a, image: 'a:1', resources: {requests: {cpu: 1}}}]}}";
const BAD: &str = "{spec: {containers: [{name: a, image: 'a:1', securityContext: {privileged: true}}]}}";
const FAULT: &str = "spec.containers[0].securityContext.privileged: must not be true";

/// In the namespace `ns`, with its name for a uid.
fn object(api_version: &str, kind: &str, name: &str, spec: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "ns", "uid": name});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": yaml(spec)})
}

#[track_caller]
fn warns(warnings: &str, part: &str) {
    assert!(warnings.contains(part), "no {part:?} in {warnings:?}");
}
