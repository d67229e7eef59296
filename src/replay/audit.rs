//! What the chain would say of an object that is in the cluster, if it were being created.

use anyhow::Result;

use super::{
    admission::OfflineAdmission,
    outcome::{Finding, Outcome},
    request,
};
use crate::{
    crds::policy::Mode,
    engine::Manager,
    framework::{ENGINE, Error, Purpose},
    json::Path,
    objects::{Enforcement, Kind, Stored},
    review::{Reason, User},
    workloads::{Family, Scope, Workloads, lineage},
};

/// It asks for no room, and runs no Jsonnet admission.
pub(crate) async fn judge(manager: &Manager, kind: Kind, stored: &Stored, user: &User) -> Result<Outcome> {
    let mut object = match stored.object() {
        Ok(object) => object,
        Err(fault) => {
            return Ok(Outcome::refused(Finding {
                plugin: ENGINE.into(),
                check: Reason::InvalidSpec.as_str().into(),
                path: Path::default(),
                message: fault.to_string(),
                mode: Mode::Enforce,
            }));
        }
    };
    // The items of a list of pods do not say what they are.
    object.set("apiVersion", kind.api_version);
    object.set("kind", kind.name);
    let review = request::review(object.json().clone(), None, user, &manager.chain.workloads);
    OfflineAdmission { manager, admissions: None, purpose: Purpose::Audit }.run_past_denials(&review).await
}

/// Whether the API server sends us the family's objects from this namespace.
pub(crate) async fn is_in_scope(manager: &Manager, family: &Family, namespace: &str) -> Result<bool, Error> {
    if family.scope == Scope::All || namespace.is_empty() {
        return Ok(true);
    }
    is_enforced(manager, namespace).await
}

pub(crate) async fn is_enforced(manager: &Manager, namespace: &str) -> Result<bool, Error> {
    let labels = manager.handle().namespace_labels(namespace).await?;
    Ok(Enforcement::of(&labels).is_some())
}

/// A Deployment's ReplicaSets would only repeat what is said of it. A SandboxPool is judged whoever has written it.
pub(crate) fn repeats_owner(workloads: &Workloads, kind: Kind, stored: &Stored) -> bool {
    kind != Kind::POOL && lineage::is_made_by_workload(workloads, &stored.unparsed())
}
