//! The CloneSet of OpenKruise.

use super::{
    family::{Family, Scope},
    kind::WorkloadKind,
    kubernetes::{HASH, Templated},
    planned::PlannedPod,
    rollback::History,
};
use crate::objects::{Count, Kind, Layout, Pool};

const FAMILY: &str = "kruise";

pub(super) fn family() -> Family {
    let clone_set = |api_version| {
        let kind = Kind::new(api_version, "CloneSet", "clonesets");
        let controller = Templated { add: clone_set_pod, history: Some(History::REVISIONS) };
        WorkloadKind::new(Layout::new(FAMILY, kind, "spec.template", Count::at("spec.replicas")), controller)
    };
    let workloads = ["apps.kruise.io/v1beta1", "apps.kruise.io/v1alpha1"].map(clone_set).into();
    Family { name: FAMILY, scope: Scope::Enforced, pod_label: None, workloads }
}

fn clone_set_pod(planned: &mut PlannedPod, set: &Pool) {
    planned.label("controller-revision-hash", HASH);
    planned.label("pod-template-hash", HASH);
    planned.label("apps.kruise.io/cloneset-instance-id", HASH);
    planned.add_claim_volumes(set);
}
