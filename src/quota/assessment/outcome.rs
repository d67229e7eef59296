//! What an assessment finds.

use crate::{
    framework::{Cap, Headroom},
    quota::pending::Proposal,
    resources::ResourceList,
};

#[derive(Debug, Default)]
pub(crate) struct Assessment {
    /// How much more the quota is charged.
    pub rise: ResourceList,
    /// To be recorded even with no rise, since it changes what later requests cost.
    pub proposal: Option<Proposal>,
    pub headroom: Vec<Headroom>,
    /// The tightest limit that the claim passes.
    pub shortage: Option<Cap>,
    /// Whether the quota answers for the resources of its pods. For a controller's copy, it has done so at the owner.
    pub judges_pods: bool,
    pub doubt: Option<Doubt>,
}

/// Why waiting may change the answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Doubt {
    /// The count has not been made, or has seen more than the inventory has.
    Behind,
    /// It is a child that the inventory finds no place for, but one may have come free a moment ago.
    MayBePaidFor,
}

impl Assessment {
    pub fn needs_reservation(&self) -> bool {
        self.proposal.is_some() || !self.rise.is_empty()
    }
}

pub(super) fn is_passed(row: &Headroom, rise: &ResourceList) -> bool {
    rise.amount(&row.resource) > row.hard - row.used
}

pub(super) fn cap(row: &Headroom) -> Cap {
    Cap { replicas: row.fit, reason: row.to_string() }
}
