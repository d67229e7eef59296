//! One round's decisions: claims against the quotas as they were listed, with no I/O.

use std::collections::BTreeSet;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tokio::time::Instant;

use super::{
    assessment::{Doubt, assess},
    book::Book,
    claim::Claim,
    invalid::InvalidQuota,
    inventory::Items,
    resource::{Reservation, SandboxQuota},
};
use crate::{
    framework::{Error, ReserveError},
    objects::Stored,
    resources::ResourceList,
};

pub(super) struct Round {
    books: Vec<Book>,
    invalid: Vec<InvalidQuota>,
    /// The names of the quotas that need writing.
    changed: BTreeSet<String>,
    now: Timestamp,
}

#[derive(Debug)]
pub(super) enum Decision {
    /// It may be given once these quotas are written.
    Answer(Result<(), ReserveError>, BTreeSet<String>),
    /// The count of this quota, or our view of what it counts, is not current yet.
    Uncounted(String),
}

impl Round {
    pub fn new(listed: &[Stored], now: Timestamp) -> Self {
        let mut round = Self { books: Vec::new(), invalid: Vec::new(), changed: BTreeSet::new(), now };
        for stored in listed {
            match stored.parse() {
                Ok(book) => round.books.push(book),
                Err(fault) => round.invalid.push(InvalidQuota::new(stored, fault)),
            }
        }
        round
    }

    /// The names of the quotas that may select the claim.
    pub fn selecting(&self, claim: &Claim) -> impl Iterator<Item = &str> {
        self.books.iter().filter(|book| book.is_for(claim)).map(|book| book.quota().name())
    }

    /// Charges the claim to all of its quotas or to none.
    pub fn reserve(&mut self, id: &str, claim: &Claim, items: &Items) -> Decision {
        if let Some(invalid) = self.invalid.iter().find(|invalid| invalid.blocks(claim)) {
            return self.refuse(id, None, ReserveError::Unavailable(Error::internal(invalid.to_string())));
        }
        let is_patient = claim.item.as_ref().is_some_and(|change| Instant::now() < change.patience);
        let mut due = Vec::new();
        let mut shortages = Vec::new();
        for (index, book) in self.books.iter().enumerate().filter(|(_, book)| !book.holds(id)) {
            let assessment = assess(book, claim, items, &ResourceList::default(), self.now);
            let must_wait = match assessment.doubt {
                Some(Doubt::Behind) => true,
                Some(Doubt::MayBePaidFor) => is_patient,
                None => assessment.needs_reservation() && !book.quota().is_counted(),
            };
            if must_wait {
                return Decision::Uncounted(book.quota().name().to_owned());
            }
            if !assessment.needs_reservation() {
                continue;
            }
            shortages.extend(assessment.shortage.map(|cap| (index, cap)));
            let reservation = Reservation {
                id: id.to_owned(),
                namespace: claim.namespace.clone(),
                name: claim.name.clone(),
                uid: claim.uid.clone(),
                resource_version: claim.old_version.clone(),
                amount: assessment.rise,
                time: Time(self.now),
                workload: assessment.proposal,
            };
            due.push((index, reservation));
        }

        if let Some((index, cap)) = shortages.into_iter().min_by_key(|(_, cap)| cap.replicas) {
            return self.refuse(id, Some(index), ReserveError::Full(cap));
        }
        if let Some(&(index, _)) = due.iter().find(|(index, new)| !self.books[*index].has_room_for(new)) {
            let name = self.books[index].quota().name();
            let why =
                format!("the ledger of SandboxQuota {name} is full of requests that are not stored yet; try again");
            return self.refuse(id, Some(index), ReserveError::Unavailable(Error::internal(why)));
        }

        let mut charged = BTreeSet::new();
        for (index, reservation) in due {
            self.books[index].add(reservation, items);
            charged.insert(self.books[index].quota().name().to_owned());
        }
        self.changed.extend(charged.iter().cloned());
        Decision::Answer(Ok(()), charged)
    }

    /// Takes back what an earlier round reserved. Returns the quotas that this changes.
    pub fn withdraw(&mut self, id: &str) -> BTreeSet<String> {
        let mut released = BTreeSet::new();
        for book in self.books.iter_mut().filter(|book| book.holds(id)) {
            book.remove(id);
            released.insert(book.quota().name().to_owned());
        }
        self.changed.extend(released.iter().cloned());
        released
    }

    /// The quotas to write.
    pub fn into_changed(self) -> Vec<SandboxQuota> {
        let changed = self.books.into_iter().filter(|book| self.changed.contains(book.quota().name()));
        changed.map(Book::into_quota).collect()
    }

    /// A refusal by a quota rests on what this round has granted in it so far.
    fn refuse(&mut self, id: &str, by: Option<usize>, error: ReserveError) -> Decision {
        let mut rests_on = self.withdraw(id);
        rests_on.extend(by.and_then(|index| self.changed.get(self.books[index].quota().name())).cloned());
        Decision::Answer(Err(error), rests_on)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{objects::SCITIX, quota::claim::Charge, testing::with};

    fn quota(name: &str, used: u32) -> Value {
        let status = json!({"used": {"replicas": used}, "observedGeneration": 1});
        json!({"metadata": {"name": name, "generation": 1}, "spec": {"hard": {"replicas": 10}}, "status": status})
    }

    fn round(quotas: &[Value]) -> Round {
        let listed: Vec<_> = quotas.iter().map(|quota| Stored::from_value(quota).unwrap()).collect();
        Round::new(&listed, Timestamp::UNIX_EPOCH)
    }

    fn claim(uid: &str, replicas: u32) -> Claim {
        Claim { family: SCITIX, uid: uid.into(), new: Charge { replicas, ..Charge::default() }, ..Claim::default() }
    }

    /// The answer, and the quotas that it rests on.
    fn said(decision: Decision) -> String {
        match decision {
            Decision::Answer(Ok(()), rests_on) => format!("granted {rests_on:?}"),
            Decision::Answer(Err(ReserveError::Full(cap)), rests_on) => format!("{} fit {rests_on:?}", cap.replicas),
            Decision::Answer(Err(ReserveError::Unavailable(error)), _) => error.to_string(),
            Decision::Uncounted(quota) => format!("{quota} is uncounted"),
        }
    }

    #[test]
    fn retries_of_one_change_are_charged_once_at_the_larger() {
        let mut round = round(&[quota("q", 0)]);
        for (id, replicas) in [("1", 6), ("2", 8), ("3", 1)] {
            assert_eq!(said(round.reserve(id, &claim("a", replicas), &Items::default())), r#"granted {"q"}"#);
        }
        assert_eq!(said(round.reserve("4", &claim("b", 3), &Items::default())), r#"2 fit {"q"}"#);
        assert_eq!(json!(round.into_changed())[0]["status"]["summary"], "replicas: 0/10 (+8 reserved)");
    }

    #[test]
    fn a_refusal_by_one_quota_takes_back_what_another_was_charged() {
        let mut first = round(&[quota("roomy", 0)]);
        first.reserve("1", &claim("a", 5), &Items::default());
        let mut second = round(&[json!(first.into_changed()[0]), quota("full", 9)]);
        assert_eq!(said(second.reserve("1", &claim("a", 5), &Items::default())), r#"1 fit {"roomy"}"#);
        assert_eq!(second.into_changed()[0].reservations(), []);
    }

    #[test]
    fn a_quota_that_is_not_counted_grants_nothing() {
        let edited = with(&quota("q", 0), "metadata: {generation: 2}");
        assert_eq!(said(round(&[edited]).reserve("1", &claim("a", 1), &Items::default())), "q is uncounted");
    }

    #[test]
    fn one_namespace_fills_half_of_a_ledger_and_all_together_stay_far_below_etcds_limit() {
        let mut round = round(&[with(&quota("q", 0), "spec: {hard: {replicas: 1M}}")]);
        let mut fill = |namespace: &str| {
            let is_granted = |index: &usize| {
                let id = format!("{namespace}{index:015}");
                let claim = Claim { namespace: namespace.into(), name: "n".repeat(253), ..claim(&id, 1) };
                let answer = said(round.reserve(&id, &claim, &Items::default()));
                assert!(answer.starts_with("granted") || answer.starts_with("the ledger of SandboxQuota q is full"));
                answer.starts_with("granted")
            };
            (0..10_000).take_while(is_granted).count()
        };
        let [first, second, third] = ["a", "b", "c"].map(&mut fill);
        assert!(first > 500 && second == first && third <= 1, "{first} {second} {third}");
        assert!(json!(round.into_changed()).to_string().len() < 700 << 10);
    }
}
