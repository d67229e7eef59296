//! A stored SandboxQuota that cannot be read. It stops the pools that it may select from growing.

use super::claim::Claim;
use crate::{
    json,
    objects::{Stored, selector::Selector},
};

#[derive(Debug, thiserror::Error)]
#[error("SandboxQuota {name} cannot be read, and must be fixed: {fault}")]
pub(crate) struct InvalidQuota {
    name: String,
    fault: String,
    namespaces: Selector,
    pools: Selector,
}

impl InvalidQuota {
    pub fn new(stored: &Stored, fault: String) -> Self {
        let quota = json::parse_stored(stored.text()).unwrap_or_default();
        let selector = |field| Selector::widest(quota.view().get("spec").get(field));
        Self {
            name: stored.name().to_owned(),
            fault,
            namespaces: selector("namespaceSelector"),
            pools: selector("poolSelector"),
        }
    }

    pub fn blocks(&self, claim: &Claim) -> bool {
        claim.may_cost() && self.namespaces.matches(&claim.namespace_labels) && self.pools.matches(&claim.new.labels)
    }
}
