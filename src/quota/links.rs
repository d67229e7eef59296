//! Who is owned by whom, and who refers to whom.

use std::collections::BTreeSet;

use super::item::{Demand, Id};

/// Each pair is an object that may not exist, and one that names it.
#[derive(Clone, Debug, Default)]
pub(super) struct Links {
    owners: BTreeSet<(Id, Id)>,
    references: BTreeSet<(Id, Id)>,
}

impl Links {
    pub fn add(&mut self, id: &Id, demand: &Demand) {
        self.owners.extend(demand.owner.iter().map(|owner| (owner.id.clone(), id.clone())));
        self.references.extend(demand.references.iter().map(|target| (target.clone(), id.clone())));
    }

    pub fn remove(&mut self, id: &Id, demand: &Demand) {
        if let Some(owner) = &demand.owner {
            self.owners.remove(&(owner.id.clone(), id.clone()));
        }
        for target in &demand.references {
            self.references.remove(&(target.clone(), id.clone()));
        }
    }

    pub fn children_of<'a>(&'a self, owner: &'a Id) -> impl Iterator<Item = &'a Id> {
        linked_to(&self.owners, owner)
    }

    pub fn referrers_of<'a>(&'a self, target: &'a Id) -> impl Iterator<Item = &'a Id> {
        linked_to(&self.references, target)
    }
}

fn linked_to<'a>(pairs: &'a BTreeSet<(Id, Id)>, target: &'a Id) -> impl Iterator<Item = &'a Id> {
    pairs.range((target.clone(), Id::default())..).take_while(move |(first, _)| first == target).map(|(_, id)| id)
}
