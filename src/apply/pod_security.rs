//! The labels by which a namespace has the API server hold its pods to a Pod Security Standard.

use serde_json::Value;

use crate::{
    crds::policy::Mode,
    framework::Violation,
    json::{Path, entries, text},
    objects::Pod,
    plugins::{pod_security, pod_security::Level},
};

const PREFIX: &str = "pod-security.kubernetes.io/";
const MODES: [(&str, Mode); 3] = [("enforce", Mode::Enforce), ("warn", Mode::Warn), ("audit", Mode::Audit)];
/// What `latest` is taken for. Each later release that we know only allows more.
const LATEST: u32 = 34;

pub(super) struct Standard {
    pub mode: Mode,
    /// Such as `restricted:v1.30`.
    pub name: String,
    level: Level,
    minor: u32,
}

impl Standard {
    /// From the strongest mode to the weakest. As in a cluster, a label that means nothing means the strictest.
    pub fn all_of(namespace: &Value) -> Vec<Self> {
        let label = |key: &str| namespace["metadata"]["labels"][format!("{PREFIX}{key}")].as_str();
        let of_mode = |(key, mode): (&str, Mode)| {
            let (name, level) = match label(key)? {
                "privileged" => return None,
                "baseline" => ("baseline", Level::Baseline),
                _ => ("restricted", Level::Restricted),
            };
            let version = label(&format!("{key}-version")).filter(|version| minor_of(version).is_some());
            let name = format!("{name}:{}", version.unwrap_or("latest"));
            Some(Self { mode, name, level, minor: version.and_then(minor_of).unwrap_or(LATEST) })
        };
        MODES.into_iter().filter_map(of_mode).collect()
    }

    pub fn violations(&self, pod: &Pod) -> Vec<Violation> {
        pod_security::violations(pod, self.level, self.minor)
    }
}

/// What the API server would refuse a Namespace for.
pub(super) fn label_fault(namespace: &Value) -> Option<(Path, String)> {
    entries(&namespace["metadata"]["labels"]).find_map(|(key, value)| {
        let own = key.strip_prefix(PREFIX)?;
        let fault = match (own.strip_suffix("-version"), text(value)) {
            (mode, _) if MODES.iter().all(|(known, _)| *known != mode.unwrap_or(own)) => "is no label of Pod Security",
            (None, "privileged" | "baseline" | "restricted") => return None,
            (None, _) => "must be privileged, baseline or restricted",
            (Some(_), version) if minor_of(version).is_some() => return None,
            (Some(_), _) => "must be latest, or a version such as v1.30",
        };
        Some((Path::from("metadata.labels").key(key.clone()), fault.to_owned()))
    })
}

fn minor_of(version: &str) -> Option<u32> {
    if version == "latest" {
        return Some(LATEST);
    }
    version.strip_prefix("v1.")?.parse().ok().filter(|minor| version == format!("v1.{minor}"))
}
