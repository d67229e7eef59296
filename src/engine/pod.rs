//! Judges a pod, or a change to one of its subresources.

use super::{
    chain::{
        Chain,
        pass::{Change, Pass},
    },
    refusal::Refusal,
    report::Report,
    request::decode::Objects,
};
use crate::{
    crds::policy::Mode,
    framework::{Call, DryRunFor, Error, Hook, Phase, Purpose, Violation},
    json::{Edit, Path},
    objects::{Pod, Pool, managed_fields},
    review::{Parsed, Request, Review},
};

pub(super) async fn admit(
    chain: &Chain,
    call: &Call,
    phase: Phase,
    objects: Objects,
    report: &mut Report,
) -> Result<Vec<Edit>, Refusal> {
    let mut pod = Pod::from(objects.new);
    if call.purpose == Purpose::Preflight {
        restore_owner(call, &mut pod);
    }
    let old = objects.old.map(Pod::from);
    let change = match &old {
        None => Change::Create,
        Some(old) => change_from(chain, phase, old, &pod)?,
    };
    if matches!(change, Change::Update(_)) && !chain.hooks.has(phase, Hook::UpdatePod) {
        return Ok(Vec::new());
    }
    let is_mirror = is_mirror(call, &pod);
    if is_mirror && phase == Phase::Mutate {
        return Ok(Vec::new());
    }
    let pool = match pool_of(chain, call, &pod).await {
        Ok(pool) => pool,
        Err(error) => {
            chain.apply_mode(Refusal::own(error), Mode::Enforce, report)?;
            None
        }
    };

    let pass = Pass { pool: pool.as_ref(), is_mirror, ..Pass::new(call, phase, change) };
    chain.converge(&pass, &mut pod, report).await?;
    if phase == Phase::Validate && matches!(change, Change::Growth(_)) {
        // It is stored, so a hard limit has judged it as the update that it is.
        let mut call = call.clone();
        call.left_out
            .extend(chain.entries.iter().filter(|entry| entry.hooks.is_limit()).map(|entry| (entry.name, phase)));
        chain.run(&Pass { call: &call, change: Change::Create, ..pass }, &mut pod, report).await?;
    }
    chain.reserve(call, report).await?;
    Ok(pod.take_edits())
}

/// Lets matches and exemptions find the workload whose pod is being dry-run. It is part of no patch.
fn restore_owner(call: &Call, pod: &mut Pod) {
    let Some(DryRunFor { owner, names }) = DryRunFor::of(pod) else { return };
    pod.set("metadata.ownerReferences", vec![owner]);
    pod.take_edits();
    if let Some(names) = names {
        drop(call.lookups.workload_names.set(names));
    }
}

/// The plugins' containers that the pod has, though its client did not send them.
pub(super) fn injected_earlier(chain: &Chain, review: &Review<'_, Parsed>) -> Vec<String> {
    let Ok(Request { object: Some(Ok(pod)), old_object: None, .. }) = &review.request else { return Vec::new() };
    let spec = pod.view().get("spec");
    let has = |name: &str| {
        ["initContainers", "containers"].iter().any(|list| spec.get(list).items().any(|own| own.get("name") == name))
    };
    let injected = chain.entries.iter().flat_map(|entry| &entry.injects);
    let present: Vec<_> = injected.filter(|name| has(name)).cloned().collect();
    if present.is_empty() {
        return present;
    }
    let [text, _] = review.object_texts();
    managed_fields::unsent(text.map_or("", |text| text.get()), present)
}

/// An edit would change nothing that runs, and could make the pod invalid. Anyone can write the annotation.
fn is_mirror(call: &Call, pod: &Pod) -> bool {
    call.user.username.starts_with("system:node:")
        && call.user.groups.iter().any(|group| group == "system:nodes")
        && pod.annotation("kubernetes.io/config.mirror").is_some()
}

/// A pod that joins a pool was out of scope until now, so its past excuses nothing. None may leave one.
fn change_from<'a>(chain: &Chain, phase: Phase, old: &'a Pod, pod: &Pod) -> Result<Change<'a, Pod>, Refusal> {
    let mut pool_labels = chain.workloads.iter().filter_map(|workload| workload.pool_label);
    let Some(key) = pool_labels.find(|key| pod.label(key) != old.label(key)) else { return Ok(Change::Update(old)) };
    if let Some(pool) = old.label(key)
        && phase == Phase::Validate
    {
        let message = format!("must stay {pool:?}: a pod cannot leave its pool; delete the pod instead");
        Refusal::unless_none([Violation::new("pool-label", Path::from("metadata.labels").key(key), message)])?;
    }
    Ok(Change::Growth(old))
}

async fn pool_of(chain: &Chain, call: &Call, pod: &Pod) -> Result<Option<Pool>, Error> {
    let Some((workload, name)) = chain.workloads.pool_of(pod) else { return Ok(None) };
    let stored = chain.handle.stored(workload.kind(), &call.namespace, name).await?;
    Ok(stored.map(|stored| workload.pool(stored.unparsed())))
}
