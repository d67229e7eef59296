//! Judges a workload's pod again as the cluster would store it, since another webhook may mend what is wrong with it.
//!
//! Invariant: this only takes faults away. One that another webhook brings is found by the review of the dry run.

use tokio::time::Instant;

use super::{
    caller::Caller,
    entry::Entry,
    lookups,
    pass::{Pass, Subject},
};
use crate::{
    framework::{Call, Error, ErrorKind, Phase},
    json::{JsonBuf, Path},
    objects::limits,
};

/// `result` is that of `entry`, for a pod that a workload would make.
pub(crate) async fn drop_mended_faults<S: Subject>(
    caller: Caller<'_>,
    entry: &Entry,
    pass: &Pass<'_, S>,
    pod: &S,
    result: &mut Result<(), Error>,
) {
    let Err(error) = result else { return };
    if pass.phase != Phase::Validate || error.kind() != ErrorKind::InvalidSpec || entry.hooks.sets_price() {
        return;
    }
    let Some(mut stored) = stored_pod(caller, pass, pod).await else { return };
    let pass = Pass { call: &pass.call.again(), ..*pass };
    let again =
        if entry.applies(&pass, &stored) { caller.call_hook(entry, &pass, &mut stored).await.result } else { Ok(()) };
    let Err(left) = again else { return *result = Ok(()) };
    // By check alone, since a webhook may have moved or renamed what is at fault.
    if !left.violations.is_empty() && !error.violations.is_empty() {
        error.violations.retain(|fault| left.violations.iter().any(|own| own.check == fault.check));
        if error.violations.is_empty() {
            *result = Ok(());
        }
    }
}

/// `None` unless a dry run admits it.
async fn stored_pod<S: Subject>(caller: Caller<'_>, pass: &Pass<'_, S>, pod: &S) -> Option<S> {
    let dry_runs = caller.entries.iter().find(|entry| entry.hooks.sets_price() && entry.is_in_scope(pass, pod))?;
    lookups::read(caller, dry_runs, pass, pod).await.ok()?;
    if !dry_runs.applies(pass, pod) {
        return None;
    }
    // The refusal must still arrive in time.
    let now = Instant::now();
    let allowed = pass.call.unenforced_share.min(pass.call.deadline.saturating_duration_since(now)) / 2;
    let call = Call { deadline: now + allowed, ..pass.call.clone() };
    let asking = Pass { call: &call, is_at_fault: true, ..*pass };
    let returned = caller.call_hook(dry_runs, &asking, &mut pod.clone()).await.output.returned_pod?;
    limits::check(returned.view()).ok()?;

    // The dry run may have been that of another workload with the same template.
    let of_controller = &pass.planned?.origin.labels;
    let written = returned.metadata().get("labels").entries().filter(|(key, _)| !of_controller.contains(key));
    let added = pod.metadata().get("labels").entries().filter(|(key, _)| of_controller.contains(key));
    let mut stored = pod.clone();
    stored.set_json(
        "metadata.labels".into(),
        JsonBuf::object(written.chain(added).map(|(key, own)| (key, own.to_buf()))),
    );
    for path in ["metadata.annotations", "spec"].map(Path::from) {
        stored.set_json(path.clone(), returned.at(&path).to_buf());
    }
    stored.take_edits();
    Some(stored)
}
