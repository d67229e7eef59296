//! Tells a rollback from a new template.
//!
//! A rollback is how people get out of a bad rollout, and the pods that it returns to may still be running.

use super::reader::Reader;
use crate::{
    json::Path,
    objects::{Kind, Pool, selector::Selector},
};

/// Where a kind's earlier templates are kept.
#[derive(Clone, Copy)]
pub(super) struct History {
    kind: Kind,
    template: &'static str,
}

pub(super) const REPLICA_SET: Kind = Kind::new("apps/v1", "ReplicaSet", "replicasets");

impl History {
    pub const REPLICA_SETS: Self = Self { kind: REPLICA_SET, template: "spec.template" };
    pub const REVISIONS: Self = Self {
        kind: Kind::new("apps/v1", "ControllerRevision", "controllerrevisions"),
        template: "data.spec.template",
    };

    pub async fn excuse(self, reader: Reader<'_>, pool: &Pool, old: Option<&Pool>) -> Option<&'static str> {
        let old = old?;
        let spec = pool.template_view().get("spec");
        if pool.replicas() > old.replicas() || spec == old.template_view().get("spec") {
            return None;
        }
        let labels = Selector::widest(pool.spec_view().get("selector")).query();
        let template = Path::from(self.template);
        let revisions = reader.list(self.kind, &labels).await.ok()?;
        let is_rollback = revisions.iter().filter_map(|revision| revision.object().ok()).any(|revision| {
            revision.controller().is_some_and(|owner| owner.get("uid") == old.meta("uid"))
                && revision.at(&template).get("spec") == spec
        });
        is_rollback.then_some("it is a rollback")
    }
}
