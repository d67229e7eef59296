//! This replica's reservation in one quota: an escrow for each budget that it has used lately, and one write for all.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tokio::time::Instant;

use super::{
    escrow::{Escrow, SPARE_LIFE},
    grants::{Attempt, Grants},
};
use crate::quota::resource::{Amounts, Budget, QuotaSnapshot, QuotaStatus, Reservation, Share, Subject};

/// A write that takes longer gives no spare room, since the leader's clock on it may have run for as long.
const LONGEST_WRITE: Duration = Duration::from_secs(6);
/// Between two writes that only give room back.
const RELEASE_PAUSE: Duration = Duration::from_millis(40);
/// Each new user needs a write, so a replica lets them gather, and leaves the other replicas a turn. The pause is this
/// many times as long as the last write took.
const GATHERING: u32 = 3;
const LONGEST_GATHERING: Duration = Duration::from_millis(150);
/// With grants for so many namespaces and users, the next one waits. This bounds the size of the status.
const MAX_SHARES: usize = 1500;

#[derive(Debug)]
pub(crate) struct Account {
    /// Of this replica.
    id: String,
    escrows: HashMap<Subject, Escrow>,
    write_began: Option<Instant>,
    last_write: Instant,
    /// How long that one took.
    write_time: Duration,
    /// The API server has said what the quota was at this time, or later.
    pub confirmed_at: Option<Instant>,
    pub wants_read: bool,
}

impl Account {
    pub fn new(id: &str, now: Instant) -> Self {
        let escrows = HashMap::new();
        Self {
            id: id.to_owned(),
            escrows,
            write_began: None,
            last_write: now,
            write_time: Duration::ZERO,
            confirmed_at: None,
            wants_read: false,
        }
    }

    /// Opens one if there is none.
    pub fn escrow(&mut self, subject: &Subject, now: Instant) -> &mut Escrow {
        self.escrows.entry(subject.clone()).or_insert_with(|| Escrow::new(now))
    }

    pub fn grants_of(&self, subject: &Subject) -> Option<&Grants> {
        self.escrows.get(subject).map(|escrow| &escrow.grants)
    }

    pub fn grants(&self) -> impl Iterator<Item = &Grants> {
        self.escrows.values().map(|escrow| &escrow.grants)
    }

    pub fn grants_mut(&mut self) -> impl Iterator<Item = &mut Grants> {
        self.escrows.values_mut().map(|escrow| &mut escrow.grants)
    }

    /// What is promised to other requests than this one and its earlier tries, here or on any other replica.
    pub fn reserved_beside(&self, quota: &QuotaSnapshot, subject: &Subject, attempt: &Attempt) -> Amounts {
        let elsewhere = quota.reserved_beside(&self.id, subject);
        let Some(grants) = self.grants_of(subject) else { return elsewhere };
        elsewhere.plus(grants.total()).minus(&grants.shared_with(attempt))
    }

    pub fn stop_waiting(&mut self, subject: &Subject, ticket: u64) {
        self.escrows.get_mut(subject).into_iter().for_each(|escrow| escrow.stop_waiting(ticket));
    }

    pub fn has_written_since(&self, time: Instant) -> bool {
        self.last_write >= time
    }

    /// For a quota whose limits may have changed.
    pub fn drop_spare(&mut self) {
        self.escrows.values_mut().for_each(Escrow::drop_spare);
    }

    /// Whether it holds nothing, and has nothing to do.
    pub fn is_idle(&self, quota: &QuotaSnapshot, now: Instant) -> bool {
        let is_recent = |time: Instant| now - time < 2 * SPARE_LIFE;
        let is_in_use = self.wants_read || self.confirmed_at.is_some_and(is_recent) || is_recent(self.last_write);
        !is_in_use
            && self.write_began.is_none()
            && self.is_settled(quota)
            && !self.escrows.values().any(Escrow::is_awaited)
    }

    pub fn is_settled(&self, quota: &QuotaSnapshot) -> bool {
        self.grants().all(Grants::is_empty) && self.stored(quota).is_none()
    }

    /// The status to write, if any. [`Self::end_write`] must follow. A subject with no `budget` gets no more room.
    pub fn begin_write(
        &mut self,
        quota: &QuotaSnapshot,
        now: Instant,
        budget: impl Fn(&Subject) -> Option<Budget>,
    ) -> Option<QuotaStatus> {
        let is_gathering = now - self.last_write < (self.write_time * GATHERING).min(LONGEST_GATHERING);
        if self.write_began.is_some() || (is_gathering && quota.has_shares()) {
            return None;
        }
        let stored = self.stored(quota);
        for grants in self.grants_mut() {
            grants.retire(quota);
            if stored.is_none() {
                grants.drop_stuck(now);
            }
        }
        self.escrows.retain(|subject, escrow| *subject == Subject::Quota || !escrow.is_empty());
        let is_full = self.grants().filter(|grants| !grants.is_empty()).count() > MAX_SHARES;
        let mut wishes = Vec::new();
        for (subject, escrow) in &mut self.escrows {
            let may_grow = quota.is_counted() && !(is_full && escrow.grants.is_empty() && *subject != Subject::Quota);
            let wish = escrow.wish(now, || {
                let budget = budget(subject).filter(|_| may_grow).unwrap_or_default();
                let elsewhere = quota.reserved_beside(&self.id, subject);
                [false, true].map(|to_grandfathered| budget.room(to_grandfathered).minus(&elsewhere))
            });
            wishes.push((subject, escrow, wish));
        }

        let is_urgent = wishes.iter().any(|(.., wish)| wish.is_urgent);
        if !is_urgent && now - self.last_write < RELEASE_PAUSE {
            return None;
        }
        let held =
            wishes.iter().map(|(subject, escrow, wish)| (*subject, wish.spare.clone().plus(escrow.grants.total())));
        let reservation = reservation(&self.id, held);
        // In a burst, room is given back with the next write that takes more.
        let is_calm =
            |is_whole| !wishes.iter().any(|(own, _, wish)| wish.is_in_burst && (**own == Subject::Quota) == is_whole);
        let gives_back = (is_calm(true)
            && stored.map(Amounts::from).unwrap_or_default() != Amounts::from(&reservation))
            || (is_calm(false) && stored.map_or(&[][..], |own| &own.shares) != reservation.shares);
        if !is_urgent && !gives_back {
            return None;
        }

        wishes.into_iter().for_each(|(_, escrow, wish)| escrow.begin_write(wish.spare));
        self.write_began = Some(now);
        let mut status = quota.status.clone();
        status.reservations.retain(|held| held.id != self.id);
        if !reservation.shares.is_empty() || !Amounts::from(&reservation).is_zero() {
            status.reservations.push(reservation);
        }
        Some(status)
    }

    pub fn end_write(&mut self, has_landed: bool, now: Instant) {
        let landed = self.write_began.take().filter(|_| has_landed);
        let good_until = landed.map(|began| (now + SPARE_LIFE).min(began + LONGEST_WRITE));
        self.escrows.values_mut().for_each(|escrow| escrow.end_write(good_until));
        if let Some(began) = landed {
            (self.last_write, self.write_time) = (now, now - began);
        }
    }

    fn stored<'q>(&self, quota: &'q QuotaSnapshot) -> Option<&'q Reservation> {
        quota.status.reservations.iter().find(|held| held.id == self.id)
    }
}

/// Most subjects hold the same as many others, so each of those takes nine bytes.
fn reservation<'a>(id: &str, held: impl Iterator<Item = (&'a Subject, Amounts)>) -> Reservation {
    let mut whole = Amounts::default();
    let mut digests = HashMap::<_, Vec<_>>::new();
    for (subject, amounts) in held.filter(|(_, amounts)| !amounts.is_zero()) {
        match subject {
            Subject::Quota => whole = amounts,
            _ => digests.entry(amounts).or_default().push(subject.digest()),
        }
    }
    let share = |(Amounts { booked: amount, committed, running }, mut digests): (_, Vec<String>)| {
        digests.sort_unstable();
        Share { of: digests.join(" "), amount, committed, running }
    };
    let mut shares: Vec<_> = digests.into_iter().map(share).collect();
    shares.sort_by(|a, b| a.of.cmp(&b.of));
    let Amounts { booked: amount, committed, running } = whole;
    let time = Some(Time(Timestamp::now()));
    Reservation { id: id.to_owned(), amount, committed, running, shares, time, ..Reservation::default() }
}
