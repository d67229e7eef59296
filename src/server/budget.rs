//! Bounds the memory that the bodies of requests take.
//!
//! Invariant: a review that waits for the API server, a timer or a worker holds nothing that another namespace needs.
//! Its body moves from the budget for reading to the one for waiting, of which each namespace has a part of its own.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// This much of each body is outside the budgets, so that large ones cannot starve ordinary ones.
pub(super) const ALLOWANCE: usize = 64 << 10;
/// The API server sends more than this only by escaping. Parsing such a body can take as much again, twice over.
pub(super) const HUGE: usize = 8 << 20;
/// For the bodies that are being read or judged.
const READING: usize = 128 << 20;
/// The part of that which is kept for bodies of up to [`USUAL`].
const KEPT: usize = 32 << 20;
/// An object of the largest size that etcd stores, in both versions.
const USUAL: usize = 4 << 20;
/// For the bodies of reviews that wait. A namespace may have [`USUAL`] even when this is used up.
const WAITING: usize = 96 << 20;

#[derive(Debug, thiserror::Error)]
#[error("too many large reviews are under way; try again")]
pub(super) struct Busy;

pub(super) struct Budget {
    reading: Arc<Semaphore>,
    /// By namespace.
    waiting: Mutex<HashMap<String, usize>>,
}

/// What one body takes of the budget, until it is dropped.
pub(super) struct Charge<'a> {
    budget: &'a Budget,
    bytes: usize,
    reading: Option<OwnedSemaphorePermit>,
    waiting_in: Option<String>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { reading: Arc::new(Semaphore::new(READING)), waiting: Mutex::default() }
    }
}

impl Budget {
    pub fn empty_charge(&self) -> Charge<'_> {
        Charge { budget: self, bytes: 0, reading: None, waiting_in: None }
    }
}

impl Charge<'_> {
    /// For a body of which `size` bytes have arrived.
    pub fn grow_to(&mut self, size: usize) -> Result<(), Busy> {
        let bytes = size.saturating_sub(ALLOWANCE) + 2 * size.saturating_sub(HUGE);
        let more = bytes - self.bytes;
        let reading = &self.budget.reading;
        if size > USUAL && reading.available_permits() < KEPT + more {
            return Err(Busy);
        }
        let permit = reading.clone().try_acquire_many_owned(more as u32).map_err(|_| Busy)?;
        match &mut self.reading {
            Some(held) => held.merge(permit),
            None => self.reading = Some(permit),
        }
        self.bytes = bytes;
        Ok(())
    }

    /// Call this before the review waits for anything but a core. It does nothing the second time.
    pub fn begin_waiting(&mut self, namespace: &str) -> Result<(), Busy> {
        let Some(_reading) = self.reading.take() else { return Ok(()) };
        let mut waiting = self.budget.waiting.lock();
        let own = waiting.get(namespace).unwrap_or(&0) + self.bytes;
        if own > USUAL && waiting.values().sum::<usize>() + self.bytes > WAITING {
            return Err(Busy);
        }
        waiting.insert(namespace.to_owned(), own);
        self.waiting_in = Some(namespace.to_owned());
        Ok(())
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        let Some(namespace) = self.waiting_in.take() else { return };
        let mut waiting = self.budget.waiting.lock();
        if let Some(left @ 1..) = waiting.remove(&namespace).map(|own| own - self.bytes) {
            waiting.insert(namespace, left);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(budget: &Budget, size: usize) -> Result<Charge<'_>, Busy> {
        let mut charge = budget.empty_charge();
        charge.grow_to(size).map(|()| charge)
    }

    fn wait<'a>(budget: &'a Budget, namespace: &str, size: usize) -> Result<Charge<'a>, Busy> {
        let mut charge = read(budget, size)?;
        charge.begin_waiting(namespace).map(|()| charge)
    }

    #[test]
    fn reviews_that_wait_are_bounded_and_leave_room_for_other_namespaces() {
        let budget = Budget::default();
        let flood: Vec<_> = (0..1000).map_while(|_| wait(&budget, "flood", 3 << 20).ok()).collect();
        assert_eq!(flood.len(), 32);
        assert!(read(&budget, 32 << 20).is_ok() && wait(&budget, "calm", 3 << 20).is_ok());
        drop(flood);
        assert!(budget.waiting.lock().is_empty());
    }

    #[test]
    fn huge_bodies_leave_room_for_usual_ones() {
        let budget = Budget::default();
        let flood: Vec<_> = (0..1000).map_while(|_| read(&budget, 8 << 20).ok()).collect();
        assert_eq!(flood.len(), 12);
        assert!(read(&budget, 3 << 20).is_ok());
    }
}
