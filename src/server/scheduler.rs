//! Runs the reviews that are not small, so that none of them holds up a review of another namespace.
//!
//! Invariant: a core is the only thing that namespaces queue for together, and a review has one only while it
//! computes. What it holds while it waits is its own namespace's.

use std::{future::poll_fn, pin::pin, task::Poll};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::budget::{Busy, Charge};
use crate::{
    engine::is_preflight,
    json::clip,
    review::Review,
    scheduling,
    scheduling::{CostFlag, NamespaceSemaphore},
};

/// How many costly reviews compute at once. Each can take tens of MiB while it does.
const CORES: u32 = 2;
/// How many reviews of one namespace read other objects at once. Each may get 1.5 MiB.
const READERS: usize = 32;

pub(super) struct Scheduler {
    cores: Semaphore,
    readers: NamespaceSemaphore,
    costly: NamespaceSemaphore,
    /// The review of a workload keeps its slot while it waits for that of its pod.
    costly_preflights: NamespaceSemaphore,
}

/// What the scheduler knows of a review.
pub(super) struct Job {
    namespace: String,
    is_preflight: bool,
    /// Then it computes alone.
    is_huge: bool,
}

/// A namespace's right to have a costly review under way.
pub(super) type Slot = OwnedSemaphorePermit;

impl Job {
    pub fn of<O>(review: &Review<'_, O>, is_huge: bool) -> Self {
        let is_preflight = review.request.as_ref().is_ok_and(is_preflight);
        Self { namespace: namespace_of(review).to_owned(), is_preflight, is_huge }
    }
}

pub(super) fn namespace_of<'a, O>(review: &'a Review<'_, O>) -> &'a str {
    review.request.as_ref().map_or("", |request| clip(&request.namespace, 63))
}

impl Default for Scheduler {
    fn default() -> Self {
        Self {
            cores: Semaphore::new(CORES as usize),
            readers: NamespaceSemaphore::new(READERS),
            costly: NamespaceSemaphore::new(1),
            costly_preflights: NamespaceSemaphore::new(1),
        }
    }
}

impl Scheduler {
    pub fn free_slot(&self, job: &Job) -> Option<Slot> {
        self.slots(job).try_acquire(&job.namespace)
    }

    pub async fn slot(&self, job: &Job, charge: &mut Charge<'_>) -> Result<Slot, Busy> {
        acquire(self.slots(job), job, charge).await
    }

    /// Polls `work` on a thread of its own, and only while it has a core.
    pub async fn run_costly<T>(
        &self,
        job: &Job,
        _slot: Slot,
        charge: &mut Charge<'_>,
        work: impl Future<Output = T>,
    ) -> Result<T, Busy> {
        let mut work = pin!(work);
        loop {
            let cores = self.cores.acquire_many(if job.is_huge { CORES } else { 1 }).await;
            if let Poll::Ready(result) = poll_once(&mut work).await {
                return Ok(result);
            }
            drop(cores);
            charge.begin_waiting(&job.namespace)?;
            futures::pending!();
        }
    }

    /// For a review that reads other objects. Those come in bursts and mostly wait for the API server, so one counts
    /// as costly only from the moment that it has read something large.
    pub async fn run_reader<T>(
        &self,
        job: &Job,
        charge: &mut Charge<'_>,
        work: impl Future<Output = T>,
    ) -> Result<T, Busy> {
        let _reader = acquire(&self.readers, job, charge).await?;
        let cost = CostFlag::default();
        let mut work = pin!(cost.watch(work));
        loop {
            if let Poll::Ready(result) = poll_once(&mut work).await {
                return Ok(result);
            }
            if cost.is_raised() {
                return self.run_costly(job, self.slot(job, charge).await?, charge, work).await;
            }
            charge.begin_waiting(&job.namespace)?;
            futures::pending!();
        }
    }

    fn slots(&self, job: &Job) -> &NamespaceSemaphore {
        if job.is_preflight { &self.costly_preflights } else { &self.costly }
    }
}

async fn acquire(semaphore: &NamespaceSemaphore, job: &Job, charge: &mut Charge<'_>) -> Result<Slot, Busy> {
    if let Some(permit) = semaphore.try_acquire(&job.namespace) {
        return Ok(permit);
    }
    charge.begin_waiting(&job.namespace)?;
    semaphore.acquire(&job.namespace).await.ok_or(Busy)
}

/// If `work` is pending, it wakes this task when it can go on.
async fn poll_once<T>(work: impl Future<Output = T>) -> Poll<T> {
    let mut work = pin!(work);
    poll_fn(|cx| Poll::Ready(scheduling::blocking(|| work.as_mut().poll(cx)))).await
}
