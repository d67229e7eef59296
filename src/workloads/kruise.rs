//! The CloneSet and the Advanced StatefulSet of OpenKruise. The catalogue adds its sandboxes to this family.

use super::{
    family::Family,
    kind::WorkloadKind,
    kubernetes::{HASH, Templated, stateful_set_pod},
    planned::PlannedPod,
    rollback::History,
};
use crate::objects::{Count, Kind, Layout, Pool};

const FAMILY: &str = "kruise";

pub(super) fn family() -> Family {
    let versions = |name, plural, add| {
        ["apps.kruise.io/v1beta1", "apps.kruise.io/v1alpha1"].map(|api_version| {
            let layout =
                Layout::new(FAMILY, Kind::new(api_version, name, plural), "spec.template", Count::at("spec.replicas"));
            let layout = Layout { counts_as_kubernetes: name == "StatefulSet", ..layout };
            WorkloadKind::new(layout, Templated { add, history: Some(History::REVISIONS) })
        })
    };
    let kinds =
        [versions("CloneSet", "clonesets", clone_set_pod), versions("StatefulSet", "statefulsets", stateful_set_pod)];
    Family::new(FAMILY, kinds.into_iter().flatten().collect())
}

fn clone_set_pod(planned: &mut PlannedPod, set: &Pool) {
    planned.label("controller-revision-hash", HASH);
    planned.label("pod-template-hash", HASH);
    planned.label("apps.kruise.io/cloneset-instance-id", HASH);
    planned.add_claim_volumes(set);
}
