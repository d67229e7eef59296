//! One set of limits, with what is counted against them: those of a whole quota, of one namespace, or of one user.

use std::sync::Arc;

use super::amounts::Amounts;
use crate::{
    objects::name_hash,
    resources::{Quantity, ResourceList},
};

/// Whom a budget is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Quota,
    Namespace(Arc<str>),
    User(Arc<str>),
}

/// The sums are those of a quota's status.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    pub hard: ResourceList,
    pub used: ResourceList,
    pub excess: ResourceList,
    pub running: ResourceList,
    pub terminating: ResourceList,
    pub grandfathered: ResourceList,
    pub ceiling: ResourceList,
}

impl Subject {
    /// What stands for it in a status, however long its name. Two that share one only wait for each other.
    pub fn digest(&self) -> String {
        match self {
            Self::Quota => String::new(),
            Self::Namespace(name) => name_hash(&format!("namespace/{name}")),
            Self::User(name) => name_hash(&format!("user/{name}")),
        }
    }
}

impl Budget {
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.hard.iter().map(|(key, _)| key)
    }

    /// What the count leaves free. Bookings may reach the limit, or with `to_grandfathered` what an admin left over it.
    pub fn room(&self, to_grandfathered: bool) -> Amounts {
        let Self { used, excess, running, grandfathered, .. } = self;
        let mut room = Amounts::default();
        for (key, hard) in self.hard.iter() {
            let limit = if to_grandfathered { hard.max(grandfathered.amount(key)) } else { hard };
            let ceiling = self.ceiling(key);
            room.booked.set(key, limit - used.amount(key));
            room.committed.set(key, ceiling - (used.amount(key) + excess.amount(key)));
            room.running.set(key, ceiling - running.amount(key));
        }
        room
    }

    /// Unlimited for a key that has none.
    pub fn ceiling(&self, key: &str) -> Quantity {
        self.ceiling.get(key).unwrap_or(Quantity::UNLIMITED)
    }
}
