//! Which workloads an object stems from.
//!
//! A tenant can write any owner reference, but can give a workload any name too. So nothing here is verified.
//! A chain ends at an object that cannot be read in time.

use std::collections::VecDeque;

use tokio::time::{Instant, timeout_at};

use super::{kind::WorkloadKind, reader::Reader, rollback::REPLICA_SET, set::Workloads};
use crate::{
    json::{Json, Object},
    objects::{Pod, Pool},
};

/// A pod's Sandbox, its claim, that one's warm pool and its template are four. Owners may form a circle.
const MAX_RELATIVES: usize = 6;

/// Its own name, and those of its owners and of what it takes its template from.
pub(crate) async fn names_of_pool(
    workloads: &Workloads,
    reader: Reader<'_>,
    pool: &Pool,
    deadline: Instant,
) -> Vec<String> {
    let mut names = names_of(workloads, reader, relatives(workloads, pool), deadline).await;
    names.push(own_name(pool));
    names
}

/// A pod that no workload owns goes by its own name.
pub(crate) async fn names_of_pod(
    workloads: &Workloads,
    reader: Reader<'_>,
    pod: &Pod,
    deadline: Instant,
) -> Vec<String> {
    let owner = pod.controller().and_then(|owner| named_by(workloads, owner));
    // Deployments make most pods, and their ReplicaSets' names spare a read.
    if let Some((workload, set)) = owner
        && workload.kind() == REPLICA_SET
        && let Some(hash) = pod.label("pod-template-hash")
        && let Some(name) = set.strip_suffix(&format!("-{hash}"))
        && let Some(deployment) = workloads.by_type(REPLICA_SET.api_version, "Deployment")
    {
        let mut names = names_of(workloads, reader, vec![(deployment, name.to_owned())], deadline).await;
        names.push(set.to_owned());
        return names;
    }
    match owner.or_else(|| workloads.pool_of(pod)) {
        Some((workload, name)) => names_of(workloads, reader, vec![(workload, name.to_owned())], deadline).await,
        None => vec![own_name(pod)],
    }
}

/// The reference to the last of its owners, from that to the first.
pub(crate) async fn top_owner(workloads: &Workloads, reader: Reader<'_>, mut owner: Object) -> Object {
    for _ in 0..MAX_RELATIVES {
        let Some((workload, name)) = named_by(workloads, owner.view()) else { break };
        let Some(pool) = read(workloads, reader, workload, name).await else { break };
        let Some(next) = pool.controller() else { break };
        owner = Object::of(next.to_buf());
    }
    owner
}

/// Whether another workload makes it, and so answers for it.
pub(crate) fn is_made_by_workload(workloads: &Workloads, object: &Object) -> bool {
    object.controller().is_some_and(|owner| named_by(workloads, owner).is_some())
}

async fn names_of(
    workloads: &Workloads,
    reader: Reader<'_>,
    first: Vec<(&WorkloadKind, String)>,
    deadline: Instant,
) -> Vec<String> {
    let mut queue = VecDeque::from(first);
    let mut names = Vec::new();
    while names.len() < MAX_RELATIVES
        && let Some((workload, name)) = queue.pop_front()
    {
        if let Ok(Some(pool)) = timeout_at(deadline, read(workloads, reader, workload, &name)).await {
            queue.extend(relatives(workloads, &pool));
        }
        names.push(name);
    }
    names
}

/// Tries each version of its kind, since a cluster may serve either.
async fn read(workloads: &Workloads, reader: Reader<'_>, workload: &WorkloadKind, name: &str) -> Option<Pool> {
    let kind = workload.kind();
    let is_version = |other: &&WorkloadKind| other.kind().name == kind.name && other.kind().group() == kind.group();
    for version in workloads.iter().filter(is_version).collect::<Vec<_>>() {
        if let Some(stored) = reader.get(version.kind(), name).await.ok()? {
            return Some(version.pool(stored.unparsed()));
        }
    }
    None
}

fn relatives<'a>(workloads: &'a Workloads, pool: &Pool) -> Vec<(&'a WorkloadKind, String)> {
    let references = (pool.layout().references)(pool.view()).into_iter();
    let references =
        references.filter_map(|(kind, name)| Some((workloads.by_type(kind.api_version, kind.name)?, name)));
    let owner = pool.controller().and_then(|owner| named_by(workloads, owner));
    owner.into_iter().chain(references).map(|(workload, name)| (workload, name.to_owned())).collect()
}

fn named_by<'w, 'a>(workloads: &'w Workloads, owner: Json<'a>) -> Option<(&'w WorkloadKind, &'a str)> {
    let workload = workloads.by_type(owner.get("apiVersion").text(), owner.get("kind").text())?;
    Some((workload, owner.get("name").text()))
}

fn own_name(object: &Object) -> String {
    object.name().unwrap_or(object.meta("generateName")).to_owned()
}
