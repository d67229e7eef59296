//! The versions of workloads that have been admitted, and may yet be stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    item::{Demand, Id, Item},
    links::Links,
};
use crate::resources::ResourceList;

/// What a reservation says of a workload that is no SandboxPool.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Proposal {
    pub id: Id,
    #[serde(flatten)]
    pub demand: Demand,
    /// Whether the quota's `poolSelector` takes its labels.
    pub is_selected: bool,
    /// For an object that changes its owner, the part of each replica's price that leaves the old one with it.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub credit: ResourceList,
}

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub uid: String,
    /// The version that it changes. `None` while it is being judged, when no stored version can decide it.
    pub version: Option<u64>,
    pub proposal: Proposal,
}

impl Request {
    /// A later version is its result, or else shows that it has lost a race.
    pub fn is_decided_by(&self, stored: &Item) -> bool {
        *stored.uid == *self.uid && self.version.is_some_and(|version| stored.version > version) && stored.is_exact
    }

    /// The credit is a part of the version that it changes, so a view that lacks that version has none to give.
    pub fn credit_against(&self, stored: Option<&Item>) -> Option<&ResourceList> {
        let has_version = |version| stored.is_some_and(|stored| *stored.uid == *self.uid && stored.version == version);
        Some(&self.proposal.credit).filter(|credit| !credit.is_empty() && self.version.is_none_or(has_version))
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Pending {
    by_id: BTreeMap<Id, Vec<Request>>,
    pub links: Links,
}

impl Pending {
    pub fn add(&mut self, request: Request) {
        let id = request.proposal.id.clone();
        self.links.add(&id, &request.proposal.demand);
        self.by_id.entry(id).or_default().push(request);
    }

    pub fn get(&self, id: &Id) -> &[Request] {
        self.by_id.get(id).map_or(&[], Vec::as_slice)
    }

    pub fn ids(&self) -> impl Iterator<Item = &Id> {
        self.by_id.keys()
    }
}

impl FromIterator<Request> for Pending {
    fn from_iter<I: IntoIterator<Item = Request>>(requests: I) -> Self {
        let mut pending = Self::default();
        requests.into_iter().for_each(|request| pending.add(request));
        pending
    }
}
