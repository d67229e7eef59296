//! A stored SandboxQuota that cannot be read. It stops the workloads that it may select from growing.

use super::claim::Claim;
use crate::{
    json,
    objects::{SCITIX, Stored, selector::Selector},
};

#[derive(Debug, thiserror::Error)]
#[error("SandboxQuota {name} cannot be read, and must be fixed: {fault}")]
pub(crate) struct InvalidQuota {
    name: String,
    fault: String,
    namespaces: Selector,
    pools: Selector,
    families: Vec<String>,
}

impl InvalidQuota {
    pub fn new(stored: &Stored, fault: String) -> Self {
        let quota = json::parse_stored(stored.text()).unwrap_or_default();
        let selector = |field| Selector::widest(quota.view().get("spec").get(field));
        let families = quota.view().get("spec").get("workloads").items().map(|family| family.text().to_owned());
        let mut families: Vec<_> = families.collect();
        if families.is_empty() {
            families.push(SCITIX.into());
        }
        Self {
            families,
            name: stored.name().to_owned(),
            fault,
            namespaces: selector("namespaceSelector"),
            pools: selector("poolSelector"),
        }
    }

    pub fn blocks(&self, claim: &Claim) -> bool {
        let has_owner = claim.item.as_ref().is_some_and(|change| change.new.demand.owner.is_some());
        claim.may_cost()
            && self.families.iter().any(|family| family == claim.family)
            && self.namespaces.matches(&claim.namespace_labels)
            && (has_owner || self.pools.matches(&claim.new.labels))
    }
}
