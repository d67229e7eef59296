//! What each check is given: the pod, and a list to add its violations to.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    framework::Violation,
    json::{Json, Path},
    objects::{Container, Pod},
};

#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    #[default]
    Baseline,
    Restricted,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
pub(super) enum Version {
    #[default]
    #[serde(rename = "v1.34")]
    V1_34,
    #[serde(rename = "v1.35")]
    V1_35,
    #[serde(rename = "v1.36")]
    V1_36,
    #[serde(rename = "v1.37")]
    V1_37,
    #[serde(rename = "latest")]
    Latest,
}

impl Version {
    pub fn minor(self) -> u32 {
        match self {
            Self::V1_34 => 34,
            Self::V1_35 => 35,
            Self::V1_36 => 36,
            Self::V1_37 | Self::Latest => 37,
        }
    }
}

/// A pod, walked once for all the checks.
pub(super) struct PodView<'a> {
    pub pod: &'a Pod,
    pub level: Level,
    /// Of the release of Kubernetes whose standards apply: 34 for 1.34.
    pub minor: u32,
    pub spec: Json<'a>,
    pub shared: Security<'a>,
    pub containers: Vec<(Container<'a>, Security<'a>)>,
}

/// The `securityContext` of the pod, or of one container.
#[derive(Clone, Copy)]
pub(super) struct Security<'a> {
    pub json: Json<'a>,
    pub owner: Option<Container<'a>>,
}

impl Security<'_> {
    pub fn path(&self, field: &'static str) -> Path {
        self.owner.map_or_else(|| "spec".into(), |container| container.path()).key("securityContext").join(field)
    }
}

impl<'a> PodView<'a> {
    pub fn of_containers(&self) -> impl Iterator<Item = Security<'a>> {
        self.containers.iter().map(|(_, security)| *security)
    }

    pub fn of_pod_and_containers(&self) -> impl Iterator<Item = Security<'a>> {
        std::iter::once(self.shared).chain(self.of_containers())
    }

    /// From 1.35, some checks are waived for such a pod, since its root is not the node's.
    pub fn has_user_namespace_waiver(&self) -> bool {
        self.minor >= 35 && self.spec.get("hostUsers") == false
    }

    /// Whether a restricted rule applies that came with the release `since`, and is for a field that only Linux has.
    pub fn is_restricted_linux(&self, since: u32) -> bool {
        let is_waived = self.minor >= 25 && self.spec.get("os").get("name") == "windows";
        self.level == Level::Restricted && self.minor >= since && !is_waived
    }
}

pub(super) struct Findings {
    pub check: &'static str,
    pub violations: Vec<Violation>,
}

impl Findings {
    pub fn add(&mut self, path: Path, message: impl Into<String>) {
        self.violations.push(Violation::new(self.check, path, message));
    }
}
