//! What the planner needs to know of a pod, and the marks that the controller leaves on it.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::children::Child;
use crate::{
    json::{entries, items, text},
    objects::{Kind, PHASE_LABEL, image::Reference, selector::Labels},
    workloads::scitix::rollout::Hold,
};

pub(super) const REVISION_LABEL: &str = "controller-revision-hash";
/// Ties a pod to its claims. A pod that replaces another takes over its instance.
pub(super) const INSTANCE_LABEL: &str = "poolgate.dev/instance";
/// On a pod that is there only for the length of a rollout.
pub(super) const SURGE_LABEL: &str = "poolgate.dev/surge";
/// Tells whoever holds the pod by a lifecycle hook that the controller is waiting.
pub(super) const LIFECYCLE_LABEL: &str = "poolgate.dev/lifecycle";
/// While an in-place update runs: a JSON object of [`Swap`]s, by container.
pub(super) const UPDATING: &str = "poolgate.dev/in-place-update";
pub(super) const GATE: &str = "InPlaceUpdateReady";
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(super) enum Lifecycle {
    PreparingDelete,
    PreparingUpdate,
}

/// A container whose image has been changed, and the instance of it that ran before.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Swap {
    pub image: String,
    pub old_container_id: String,
}

#[derive(Clone, Debug, Default)]
pub(super) struct PodState {
    pub name: String,
    pub uid: String,
    pub version: String,
    /// Times are in seconds since the epoch.
    pub created: i64,
    pub labels: Labels,
    pub finalizers: Vec<String>,
    pub deletion_cost: i64,
    pub is_terminating: bool,
    pub is_scheduled: bool,
    pub is_pending: bool,
    pub has_finished: bool,
    pub ready_since: Option<i64>,
    pub has_gate: bool,
    pub gate_open_since: Option<i64>,
    /// While an in-place update runs: whether every container shows its new image.
    pub swapped: Option<bool>,
}

impl PodState {
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    /// In use by a tenant.
    pub fn is_claimed(&self) -> bool {
        matches!(self.label(PHASE_LABEL), "starting" | "running")
    }

    pub fn has_failed(&self) -> bool {
        self.has_finished || self.label(PHASE_LABEL) == "failed"
    }

    pub fn is_active(&self) -> bool {
        !self.is_terminating && !self.has_failed()
    }

    pub fn is_surge(&self) -> bool {
        self.labels.contains_key(SURGE_LABEL)
    }

    pub fn lifecycle(&self) -> Option<Lifecycle> {
        serde_json::from_value(self.labels.get(LIFECYCLE_LABEL)?.as_str().into()).ok()
    }

    pub fn is_held_by(&self, hold: &Hold) -> bool {
        hold.labels_handler.iter().any(|(key, value)| self.labels.get(key) == Some(value))
            || hold.finalizers_handler.iter().any(|name| self.finalizers.contains(name))
    }

    /// Since when it has been serving. The Ready condition lags our own marks, so they count too.
    pub fn serving_since(&self) -> Option<i64> {
        let gate = if self.has_gate { self.gate_open_since? } else { 0 };
        (self.is_active() && self.swapped.is_none() && self.lifecycle().is_none())
            .then_some(self.ready_since?.max(gate))
    }

    pub fn is_available(&self, min_ready: u32, now: i64) -> bool {
        self.serving_since().is_some_and(|since| min_ready == 0 || since + i64::from(min_ready) < now)
    }
}

impl Child for PodState {
    const KIND: Kind = Kind::POD;

    fn of(pod: &Value) -> Self {
        let metadata = &pod["metadata"];
        let status = &pod["status"];
        let created = seconds(&metadata["creationTimestamp"]).unwrap_or(0);
        let true_since = |kind: &str| {
            let condition = items(&status["conditions"])
                .iter()
                .find(|condition| condition["type"] == kind && condition["status"] == "True")?;
            Some(seconds(&condition["lastTransitionTime"]).unwrap_or(created))
        };
        Self {
            name: text(&metadata["name"]).into(),
            uid: text(&metadata["uid"]).into(),
            version: text(&metadata["resourceVersion"]).into(),
            created,
            labels: entries(&metadata["labels"]).map(|(key, value)| (key.clone(), text(value).into())).collect(),
            finalizers: items(&metadata["finalizers"]).iter().map(|name| text(name).into()).collect(),
            deletion_cost: text(&metadata["annotations"][DELETION_COST]).parse().unwrap_or(0),
            is_terminating: !metadata["deletionTimestamp"].is_null(),
            is_scheduled: !text(&pod["spec"]["nodeName"]).is_empty(),
            is_pending: matches!(text(&status["phase"]), "" | "Pending"),
            has_finished: matches!(text(&status["phase"]), "Failed" | "Succeeded"),
            ready_since: true_since("Ready"),
            has_gate: items(&pod["spec"]["readinessGates"]).iter().any(|gate| gate["conditionType"] == GATE),
            gate_open_since: true_since(GATE),
            swapped: swaps(pod)
                .map(|swaps| swaps.iter().all(|(name, swap)| swap.shows_in(container_status(pod, name)))),
        }
    }
}

impl Swap {
    /// Runtimes report a name in its full form, or another tag of the same image. In that case a new
    /// container is the only sign.
    fn shows_in(&self, status: &Value) -> bool {
        let image = text(&status["image"]);
        let id = text(&status["containerID"]);
        let normal = |image| {
            Reference::parse(image).ok().map(|image| (image.name, image.digest.or(image.tag).unwrap_or("latest")))
        };
        image == self.image
            || normal(image).is_some_and(|image| Some(image) == normal(&self.image))
            || (!id.is_empty() && !self.old_container_id.is_empty() && id != self.old_container_id)
    }
}

pub(super) fn swaps(pod: &Value) -> Option<BTreeMap<String, Swap>> {
    Some(serde_json::from_str(pod["metadata"]["annotations"][UPDATING].as_str()?).unwrap_or_default())
}

pub(super) fn container_status<'a>(pod: &'a Value, name: &str) -> &'a Value {
    let mut all =
        items(&pod["status"]["containerStatuses"]).iter().chain(items(&pod["status"]["initContainerStatuses"]));
    all.find(|status| status["name"] == name).unwrap_or(&Value::Null)
}

fn seconds(time: &Value) -> Option<i64> {
    text(time).parse::<Timestamp>().ok().map(Timestamp::as_second)
}
