//! Reads what an entry's settings go by and a request does not say, once for a review, and only if an entry needs it.

use tokio::time::{Instant, timeout_at};

use super::{
    caller::Caller,
    entry::Entry,
    pass::{Pass, Subject},
};
use crate::{
    framework::Error,
    workloads::{Reader, lineage},
};

pub(crate) fn are_due<S: Subject>(entries: &[Entry], entry: &Entry, pass: &Pass<'_, S>) -> bool {
    let known = &pass.call.lookups;
    (entry.scope.namespace_selector.is_some() && !known.namespace_labels.initialized())
        || (!known.workload_names.initialized() && needs_names(entries, entry, pass))
}

pub(crate) async fn read<S: Subject>(
    caller: Caller<'_>,
    entry: &Entry,
    pass: &Pass<'_, S>,
    subject: &S,
) -> Result<(), Error> {
    let Caller { entries, handle, workloads } = caller;
    let known = &pass.call.lookups;
    let namespace = &pass.call.namespace;
    // The entry may be one that is not enforced, and so must leave the others their time.
    let deadline = pass.call.deadline.min(Instant::now() + pass.call.unenforced_share / 2);
    if entry.scope.namespace_selector.is_some() {
        let read = known.namespace_labels.get_or_try_init(|| handle.namespace_labels(namespace));
        timeout_at(deadline, read)
            .await
            .map_err(|_| Error::internal("cannot read the namespace in time; try again"))??;
    }
    if needs_names(entries, entry, pass) {
        let reader = Reader { handle, namespace };
        let names = || async {
            match (subject.pool().or(pass.pool), subject.pod()) {
                (Some(pool), _) => lineage::names_of_pool(workloads, reader, pool, deadline).await,
                (None, Some(pod)) => lineage::names_of_pod(workloads, reader, pod, deadline).await,
                (None, None) => Vec::new(),
            }
        };
        known.workload_names.get_or_init(names).await;
    }
    Ok(())
}

/// A dry run comes back to every plugin of the chain, and has to bring the names along.
fn needs_names<S>(entries: &[Entry], entry: &Entry, pass: &Pass<'_, S>) -> bool {
    let entries = if entry.hooks.sets_price() { entries } else { std::slice::from_ref(entry) };
    entries.iter().flat_map(|own| &own.exemptions).any(|exemption| exemption.goes_by_name_in(&pass.call.namespace))
}
