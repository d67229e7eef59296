//! Tells a rollback from a new template.
//!
//! A rollback is how people get out of a bad rollout, and the pods that it returns to may still be running.

use std::collections::HashMap;

use super::reader::Reader;
use crate::{
    json::{Json, Path},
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
        let template = pool.template_view();
        if pool.replicas() > old.replicas() || template == old.template_view() {
            return None;
        }
        let labels = Selector::widest(pool.spec_view().get("selector")).query();
        let path = Path::from(self.template);
        let revisions = reader.list(self.kind, &labels).await.ok()?;
        let is_rollback = revisions.iter().filter_map(|revision| revision.object().ok()).any(|revision| {
            revision.controller().is_some_and(|owner| owner.get("uid") == old.meta("uid"))
                && returns_to(revision.at(&path), template, old.template_view())
        });
        is_rollback.then_some("it is a rollback")
    }
}

/// Each label and annotation may also stay as it is now. A revision has a hash label of its own, and a tool that
/// applies an old file leaves the annotation of a restart.
fn returns_to(earlier: Json<'_>, new: Json<'_>, current: Json<'_>) -> bool {
    let brings_nothing_new = |field| {
        let [earlier, new, current] = [earlier, new, current]
            .map(|template| template.get("metadata").get(field).entries().collect::<HashMap<_, _>>());
        let mut keys = new.keys().chain(current.keys());
        keys.all(|key| new.get(key) == earlier.get(key) || new.get(key) == current.get(key))
    };
    earlier.get("spec") == new.get("spec") && brings_nothing_new("labels") && brings_nothing_new("annotations")
}
