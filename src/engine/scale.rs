//! A Scale has no template and no labels, so it is judged as an update of its parent.

use std::sync::Arc;

use serde_json::json;

use super::{chain::Chain, decode, decode::Objects, dispatch::Target, pool, refusal::Refusal, report::Report};
use crate::{
    framework::{Call, Error, Phase},
    json,
    json::{Edit, Object},
    objects::{Pool, Stored},
    review::{Parsed, Request},
    workloads::Workload,
};

pub(super) async fn admit(
    chain: &Chain,
    call: &Call,
    phase: Phase,
    workload: &Workload,
    name: &str,
    objects: Objects,
    report: &mut Report,
) -> Result<Vec<Edit>, Refusal> {
    let Objects { new: mut scale, old: Some(old_scale) } = objects else { return Ok(Vec::new()) };
    let asked = replicas(&scale);
    let had = replicas(&old_scale);
    let name = if name.is_empty() { scale.meta("name") } else { name };
    let parent = match parent(chain, workload, &call.namespace, name, &old_scale).await {
        Ok(parent) => parent,
        Err(error) if asked > had => return Err(Refusal::own(error)),
        Err(_) => return Ok(Vec::new()),
    };
    if asked > had {
        decode::check_stored(workload, &parent)?;
    }
    let mut pool = parent.with_replicas(asked);
    pool::admit(chain, call, phase, &mut pool, Some(&parent.with_replicas(had)), report).await?;
    if pool.replicas() != asked {
        scale.set("spec.replicas", pool.replicas());
    }
    Ok(scale.take_edits())
}

/// A Scale is small, so it is its parent that counts. One that is not cached may be of any size.
pub(super) fn is_costly(chain: &Chain, workload: &Workload, request: &Request<'_, Parsed>) -> bool {
    const WORTH_A_LOOK: usize = 64 << 10;
    let Some(Ok(old_scale)) = &request.old_object else { return false };
    let version = old_scale.view().get("metadata").get("resourceVersion").text();
    let Some(parent) = cached_parent(chain, workload, &request.namespace, &request.name, version) else { return true };
    parent.text().len() > WORTH_A_LOOK || json::parse(parent.text()).is_ok_and(|pool| workload.is_costly(&pool))
}

fn replicas(scale: &Object) -> u32 {
    scale.view().get("spec").get("replicas").as_count()
}

/// The cached parent serves only if it is the very version being scaled.
fn cached_parent(
    chain: &Chain,
    workload: &Workload,
    namespace: &str,
    name: &str,
    version: &str,
) -> Option<Arc<Stored>> {
    let cached = chain.handle.cache().get(workload.kind(), namespace, name);
    cached.filter(|cached| cached.version().to_string() == version)
}

async fn parent(
    chain: &Chain,
    workload: &Workload,
    namespace: &str,
    name: &str,
    scale: &Object,
) -> Result<Pool, Error> {
    let version = scale.meta("resourceVersion");
    let stored = match cached_parent(chain, workload, namespace, name, version) {
        Some(cached) => Some(cached),
        None => chain.handle.fetch(workload.kind(), namespace, name).await?,
    };
    let mut parent = match stored {
        Some(stored) => decode::within_limits(Target::Pool(workload), Some(&json::parse(stored.text())))?,
        None => Object::new(json!({"metadata": {"name": name, "namespace": namespace, "uid": scale.meta("uid")}})),
    };
    parent.set("metadata.resourceVersion", version);
    Ok(workload.pool(parent))
}
