//! The requests that have been admitted under one quota, until the count has them or they come to nothing.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::{
    quota::{
        inventory::Id,
        resource::{Amounts, QuotaSnapshot},
    },
    resources::PodCost,
};

/// By now the API server has nearly always answered a request that lost a race, or whose name was taken.
const ANSWER_TIME: Duration = Duration::from_secs(1);

/// A grant that no count has reached by now waits for a version of something that has been deleted since.
const STUCK: Duration = Duration::from_secs(600);

/// The replicas and the price that an update starts from. `None` for a creation.
type Baseline = Option<(u32, PodCost)>;

/// One admitted request.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Attempt {
    pub id: Id,
    pub uid: Box<str>,
    /// The resourceVersion that it changes, or 0 for a creation.
    pub old_version: u64,
    pub baseline: Baseline,
    /// For a new pod, what it has in common with the retries of it.
    pub siblings: Option<Box<str>>,
    /// Whether a tenant's Admission could keep it waiting until its name is free.
    pub may_be_held: bool,
    pub admitted_at: Instant,
}

/// A version of an object that is, or was, stored.
pub(crate) struct Sighting<'a> {
    pub uid: &'a str,
    pub version: u64,
    /// For the kind of the object and of each of its owners, the resourceVersion that a count must have reached.
    pub versions: &'a [(String, u64)],
}

/// The requests that take one object from one baseline. At most one of their results exists at a time, so they share
/// their room, and no retry is refused by its first try.
#[derive(Debug)]
struct Grant {
    baseline: Baseline,
    amount: Amounts,
    unseen: Vec<Attempt>,
    awaited: Vec<(String, u64)>,
    admitted_at: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct Grants {
    by_id: HashMap<Id, Vec<Grant>>,
    total: Amounts,
}

impl Attempt {
    /// A later version is its result, or else shows that it has lost a race.
    pub fn is_decided_by(&self, sighting: &Sighting<'_>) -> bool {
        *self.uid == *sighting.uid && sighting.version > self.old_version
    }
}

impl Grants {
    pub fn total(&self) -> &Amounts {
        &self.total
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn has(&self, id: &Id) -> bool {
        self.by_id.contains_key(id)
    }

    /// What earlier tries of this request hold.
    pub fn shared_with(&self, attempt: &Attempt) -> Amounts {
        let mut grants = self.by_id.get(&attempt.id).into_iter().flatten();
        grants.find(|grant| grant.baseline == attempt.baseline).map(|grant| grant.amount.clone()).unwrap_or_default()
    }

    /// `more` is what it needs beyond that.
    pub(super) fn add(&mut self, attempt: Attempt, more: &Amounts) {
        self.total = std::mem::take(&mut self.total).plus(more);
        let grants = self.by_id.entry(attempt.id.clone()).or_default();
        match grants.iter_mut().find(|grant| grant.baseline == attempt.baseline) {
            Some(grant) => {
                grant.amount = more.clone().plus(&grant.amount);
                grant.admitted_at = attempt.admitted_at;
                grant.unseen.push(attempt);
            }
            None => grants.push(Grant {
                baseline: attempt.baseline.clone(),
                amount: more.clone(),
                admitted_at: attempt.admitted_at,
                unseen: vec![attempt],
                awaited: Vec::new(),
            }),
        }
    }

    pub fn saw(&mut self, id: &Id, sighting: &Sighting<'_>) {
        for grant in self.by_id.get_mut(id).into_iter().flatten() {
            if grant.unseen.extract_if(.., |attempt| attempt.is_decided_by(sighting)).count() > 0 {
                grant.awaited.extend_from_slice(sighting.versions);
            }
        }
    }

    /// For a request that will never be stored.
    pub fn abandon(&mut self, attempt: &Attempt) {
        self.by_id
            .get_mut(&attempt.id)
            .into_iter()
            .flatten()
            .for_each(|grant| grant.unseen.retain(|own| own != attempt));
    }

    /// Drops the grants that this count has.
    pub fn retire(&mut self, quota: &QuotaSnapshot) {
        let is_counted = |(kind, version): &(String, u64)| {
            quota.is_counted() && quota.counted_version(kind).is_none_or(|counted| counted >= *version)
        };
        self.drop_if(|grant| grant.awaited.iter().all(is_counted));
    }

    /// For a reservation that the leader has dropped.
    pub fn drop_stuck(&mut self, now: Instant) {
        self.drop_if(|grant| now - grant.admitted_at > STUCK);
    }

    fn drop_if(&mut self, is_done: impl Fn(&Grant) -> bool) {
        self.by_id.retain(|_, grants| {
            for grant in grants.extract_if(.., |grant| grant.unseen.is_empty() && is_done(grant)) {
                self.total = std::mem::take(&mut self.total).minus(&grant.amount);
            }
            !grants.is_empty()
        });
    }

    /// The requests that should have been seen by now.
    pub fn overdue(&self, now: Instant) -> impl Iterator<Item = &Attempt> {
        let unseen = self.by_id.values().flatten().flat_map(|grant| &grant.unseen);
        unseen.filter(move |attempt| now - attempt.admitted_at > ANSWER_TIME)
    }

    /// What the other pods of a pod's workload hold without having been seen stored, and since when.
    pub fn unseen_siblings(&self, pod: &Attempt) -> Option<(Amounts, Instant)> {
        let others = self.by_id.iter().filter(|(id, _)| pod.siblings.is_some() && **id != pod.id);
        let unseen = others.flat_map(|(_, grants)| grants).filter_map(|grant| {
            let first = grant.unseen.first().filter(|first| first.siblings == pod.siblings)?;
            Some((grant.amount.clone(), first.admitted_at))
        });
        unseen.reduce(|(sum, since), (amount, time)| (sum.plus(&amount), since.min(time)))
    }
}
