//! A Scale has no template and no labels, so it is judged as an update of its parent.

use std::sync::Arc;

use serde_json::json;

use super::{admission, phases};
use crate::{
    engine::{
        chain::Chain,
        refusal::Refusal,
        report::Report,
        request::{decode, decode::Objects, dispatch::Target},
    },
    framework::{Call, Error, Phase, Sizing},
    json,
    json::{Edit, Object},
    objects::{Pool, Stored, limits},
    scheduling,
    workloads::{Reader, WorkloadKind},
};

pub(crate) async fn admit(
    chain: &Chain,
    call: &Call,
    phase: Phase,
    workload: &WorkloadKind,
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
        Err(_) if asked <= had => return Ok(Vec::new()),
        // Its pods are still judged, and a right that we lack must not stop an autoscaler.
        Err(error) if error.kind().is_internal() && !workload.layout.is_for_every_plugin => {
            Reader::report(workload.kind(), &error);
            if phase == Phase::Validate {
                let unknown = workload.pool(stand_in(&call.namespace, name, &old_scale));
                let sizing = Sizing { is_unknown: true, ..Sizing::default() };
                let old = unknown.with_replicas(had);
                phases::enforce_hard_limits(
                    chain,
                    call,
                    &mut unknown.with_replicas(asked),
                    Some(&old),
                    &sizing,
                    report,
                )
                .await?;
            }
            report.warn(format!("the new pods are not judged until they are created: {error}"));
            return Ok(Vec::new());
        }
        Err(error) => return Err(Refusal::own(error)),
    };
    if asked > had {
        decode::check_stored(workload, &parent)?;
    }
    let old = parent.with_replicas(had);
    let edits = admission::admit(chain, call, phase, parent.with_replicas(asked), Some(&old), report).await?;
    let lowered = edits.into_iter().rfind(|edit| Some(&edit.path) == parent.replicas_path());
    if let Some(replicas) = lowered.and_then(|edit| edit.after) {
        scale.set("spec.replicas", replicas.view().as_count());
    }
    Ok(scale.take_edits())
}

fn replicas(scale: &Object) -> u32 {
    scale.view().get("spec").get("replicas").as_count()
}

/// The cached parent serves only if it is the very version being scaled.
fn cached_parent(
    chain: &Chain,
    workload: &WorkloadKind,
    namespace: &str,
    name: &str,
    version: &str,
) -> Option<Arc<Stored>> {
    let cached = chain.handle.cache().get(workload.kind(), namespace, name);
    cached.filter(|cached| cached.version().to_string() == version)
}

async fn parent(
    chain: &Chain,
    workload: &WorkloadKind,
    namespace: &str,
    name: &str,
    scale: &Object,
) -> Result<Pool, Error> {
    let version = scale.meta("resourceVersion");
    let stored = match cached_parent(chain, workload, namespace, name, version) {
        Some(cached) => Some(cached),
        None => chain.handle.fetch(workload.kind(), namespace, name).await?,
    };
    if stored.as_ref().is_some_and(|stored| stored.text().len() > Reader::SMALL) {
        scheduling::mark_costly().await;
    }
    let mut parent = match stored {
        Some(stored) => decode::within_limits(Target::Pool(workload), Some(&json::parse(stored.text())))?,
        None => stand_in(namespace, name, scale),
    };
    if limits::has_many_parts(parent.at(&workload.layout.template)) {
        scheduling::mark_costly().await;
    }
    parent.set("metadata.resourceVersion", version);
    Ok(workload.pool(parent))
}

/// All that a Scale says of its parent.
fn stand_in(namespace: &str, name: &str, scale: &Object) -> Object {
    Object::new(json!({"metadata": {"name": name, "namespace": namespace, "uid": scale.meta("uid")}}))
}
