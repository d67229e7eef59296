//! Where a config entry applies. The chain goes by this, so no plugin has to.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::glob::{Glob, allows};
use crate::{
    framework::Call,
    json::{Object, Path, not_null},
    objects::{
        Pool,
        selector::{Labels, Selector},
    },
    workloads::{Family, Workloads},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Match {
    /// The names of namespaces. A `*` at the end stands for any text.
    #[serde(deserialize_with = "not_null")]
    #[schemars(required)]
    namespaces: Option<Vec<Glob>>,
    /// Selects namespaces by their labels.
    #[serde(deserialize_with = "not_null")]
    #[schemars(required)]
    pub namespace_selector: Option<Selector>,
    /// Labels that the object must have.
    labels: Labels,
    /// Selects objects by their labels.
    label_selector: Selector,
    /// The families of workloads, such as kubernetes or agent-sandbox.
    #[serde(deserialize_with = "not_null")]
    #[schemars(required)]
    workloads: Option<Vec<String>>,
    /// Those that `workloads` names.
    #[serde(skip)]
    families: Option<Vec<Arc<Family>>>,
}

impl Match {
    /// Looks up the names in `workloads`. An error has its path in the `match`.
    pub fn resolve(mut self, workloads: &Workloads) -> Result<Self, (Path, String)> {
        if let Some(names) = &self.workloads {
            let find = |(index, name): (_, &String)| {
                workloads.named(name).map_err(|fault| (Path::from("workloads").index(index), fault))
            };
            self.families = Some(names.iter().enumerate().map(find).collect::<Result<_, _>>()?);
        }
        Ok(self)
    }

    pub(crate) fn names_families(&self) -> bool {
        self.families.is_some()
    }

    pub(crate) fn has_family(&self, is_it: impl Fn(&Family) -> bool) -> bool {
        self.families.as_ref().is_none_or(|families| families.iter().any(|family| is_it(family)))
    }

    pub(crate) fn has_family_of(&self, pool: &Pool) -> bool {
        self.has_family(|family| family.has_kind(pool.kind().group(), pool.kind().name))
    }

    /// Either version of the object will do, so that the update that removes a label is judged too.
    pub(crate) fn covers(&self, call: &Call, object: &Object, old: Option<&Object>) -> bool {
        let is_labelled = |object: &Object| {
            self.labels.iter().all(|(key, value)| object.label(key) == Some(value))
                && self.label_selector.matches_by(|key| object.label(key))
        };
        self.covers_namespace(call) && (is_labelled(object) || old.is_some_and(is_labelled))
    }

    /// Until the namespace's labels have been read, it may be selected.
    fn covers_namespace(&self, call: &Call) -> bool {
        let selector = self.namespace_selector.as_ref().zip(call.lookups.namespace_labels.get());
        allows(self.namespaces.as_ref(), &call.namespace) && selector.is_none_or(|(own, labels)| own.matches(labels))
    }
}
