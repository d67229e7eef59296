//! One dry run for many equal pods, a few at a time.
//!
//! Invariant: a dry run that has begun outlives the review that began it, since others may be waiting for it. One
//! that has not begun holds nothing once its reviews have given up.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

use super::{
    dry_run,
    dry_run::{Outcome, Verdict},
    request::{Key, Request},
};
use crate::{framework::Handle, scheduling::NamespaceSemaphore};

/// How long a policy that was changed may go unnoticed.
const TTL: Duration = Duration::from_secs(10);
const MAX_ENTRIES: usize = 512;
/// A larger outcome goes to those that wait for it, and is not kept.
const MAX_BYTES: usize = 32 << 10;
/// For each namespace. A limit for all would let a few whose dry runs are slow hold up the rest.
const IN_FLIGHT: usize = 8;

type Flight = Shared<BoxFuture<'static, Arc<Outcome>>>;
type Entries = Mutex<HashMap<Key, Arc<Entry>>>;

/// Empty until it has begun.
type Entry = OnceCell<(Instant, Flight)>;

pub(super) struct DryRuns {
    entries: Arc<Entries>,
    in_flight: NamespaceSemaphore,
}

impl Default for DryRuns {
    fn default() -> Self {
        Self { entries: Arc::default(), in_flight: NamespaceSemaphore::new(IN_FLIGHT) }
    }
}

impl DryRuns {
    /// Words that quote the name of one workload are not given to another.
    pub async fn get(&self, handle: &Handle, request: &Request<'_>) -> Arc<Outcome> {
        let shared = self.by_key(request.key(handle, None), handle, request).await;
        let asker = shared.asker.as_str();
        if asker == request.workload_name() || !shared.messages().any(|message| quotes(message, asker)) {
            return shared;
        }
        self.by_key(request.key(handle, Some(request.workload_name())), handle, request).await
    }

    async fn by_key(&self, key: Key, handle: &Handle, request: &Request<'_>) -> Arc<Outcome> {
        let entry = self.entry(key);
        let (_, flight) = entry.get_or_init(|| self.begin(key, handle, request)).await;
        flight.clone().await
    }

    fn entry(&self, key: Key) -> Arc<Entry> {
        let mut entries = self.entries.lock();
        let is_fresh = |entry: &Entry| entry.get().is_some_and(|(begun, _)| begun.elapsed() < TTL);
        let is_queued = |entry: &Arc<Entry>| entry.get().is_none() && Arc::strong_count(entry) > 1;
        entries.retain(|_, entry| is_fresh(entry) || is_queued(entry));
        if entries.len() >= MAX_ENTRIES && !entries.contains_key(&key) {
            let begun = entries.iter().filter_map(|(key, entry)| Some((entry.get()?.0, *key)));
            let Some((_, oldest)) = begun.min() else { return Arc::default() };
            entries.remove(&oldest);
        }
        entries.entry(key).or_default().clone()
    }

    async fn begin(&self, key: Key, handle: &Handle, request: &Request<'_>) -> (Instant, Flight) {
        let permit = self.in_flight.acquire(request.namespace).await;
        let dry_run = dry_run::run(handle.clone(), request.plan());
        let entries = self.entries.clone();
        let task = tokio::spawn(async move {
            let outcome = dry_run.await;
            drop(permit);
            if !is_worth_keeping(&outcome) {
                entries.lock().remove(&key);
            }
            outcome
        });
        (Instant::now(), task.map(|ended| Arc::new(ended.unwrap_or_else(Outcome::failed))).boxed().shared())
    }
}

/// A failure may be over, and a namespace ready, in a moment.
fn is_worth_keeping(outcome: &Outcome) -> bool {
    let pod = match &outcome.verdict {
        Verdict::Failed(_) | Verdict::Unjudged => return false,
        Verdict::Admitted { pod, .. } => serde_json::to_string(&pod.view()).unwrap_or_default(),
        _ => String::new(),
    };
    pod.len() + outcome.messages().map(str::len).sum::<usize>() <= MAX_BYTES
}

/// Whether `message` has the name, or a name that is made from it.
fn quotes(message: &str, name: &str) -> bool {
    let mut words = message.split(|letter: char| !letter.is_ascii_alphanumeric() && !matches!(letter, '-' | '.'));
    words.any(|word| word.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '.'])))
}
