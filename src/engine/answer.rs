//! Answers one review: it finds what the request is about, hands it to `pod`, `workload` or `object`, and responds.

use tokio::time::Instant;

use super::{
    chain::{Chain, trial},
    object, pod,
    refusal::Refusal,
    report::Report,
    request::{
        call::call_of,
        decode::decode,
        dispatch::{Target, dispatch, is_preflight},
    },
    respond::respond,
    workload::{admission, phases, scale},
};
use crate::{
    crds::policy::Mode,
    framework::{Accounts, Call, DryRunFor, ENGINE, Error, Hook, Phase, Purpose},
    json::{Edit, Object},
    objects::Kind,
    review::{Operation, Parsed, Request, Response, Review},
};

/// Which hooks run.
#[derive(Clone, Copy)]
pub(super) enum Selection<'a> {
    All,
    Limits,
    /// Those for any object, even if it is a pod or a workload.
    Object,
    Without(&'a [(&'static str, Phase)]),
}

pub(super) async fn answer(
    chain: &Chain,
    purpose: Purpose,
    phase: Phase,
    review: &Review<'_, Parsed>,
    deadline: Instant,
    selection: Selection<'_>,
) -> (Response, Report) {
    let mut report = Report::default();
    let request = match &review.request {
        Ok(request) => request,
        Err(problem) => return (respond(Err(Refusal::own(Error::invalid_spec(problem))), &mut report), report),
    };
    let mut call = call_of(request, purpose, deadline);
    match selection {
        Selection::Object if is_preflight(request) => return (respond(Ok(Vec::new()), &mut report), report),
        Selection::All | Selection::Object => {}
        Selection::Limits => call.only_limits = true,
        Selection::Without(left_out) => call.left_out.extend(left_out),
    }
    let target = dispatch(&chain.workloads, review, request).filter(|_| !matches!(selection, Selection::Object));
    let Some(target) = target else {
        report.warnings.extend(trial::label_warning(request));
        let verdict = Box::pin(object::admit(chain, &call, phase, request, &mut report)).await;
        return (respond(verdict, &mut report), report);
    };
    report.is_judged = match target {
        Target::Pod => chain.has_hook(Hook::CreatePod) || chain.has_hook(Hook::UpdatePod),
        Target::Pool(_) | Target::Scale(_) => !chain.entries.is_empty(),
    };
    report.kind = match target {
        Target::Pod => Kind::POD.name,
        Target::Pool(workload) | Target::Scale(workload) => workload.kind().name,
    };
    if is_preflight(request) && !matches!(target, Target::Pod) {
        // It stands for a part of the workload that is being judged, and must not be judged and charged again.
        if request.object.iter().flatten().any(|object| DryRunFor::of(&Object::of(object.clone())).is_some()) {
            return (respond(Ok(Vec::new()), &mut report), report);
        }
    } else if is_preflight(request) {
        call = Call { purpose: Purpose::Preflight, ..call.by_controller(&Accounts::ANY_SERVICE_ACCOUNT) };
    }
    if matches!(target, Target::Pod) && phase == Phase::Mutate {
        call.injected_earlier = pod::injected_earlier(chain, review);
    }
    let mut mode = Mode::Enforce;
    // A cluster-scoped kind gets only warnings, since no namespace's policy applies to it.
    if matches!(target, Target::Pool(workload) if !workload.is_namespaced) {
        call.namespace.clear();
        mode = Mode::Warn;
    }
    let verdict = match route(chain, &call, phase, target, review, request, &mut report).await {
        Err(refusal) if refusal.plugin == ENGINE || mode == Mode::Warn => {
            chain.apply_mode(refusal, mode, &mut report).map(|()| Vec::new())
        }
        verdict => verdict,
    };
    let mut response = respond(verdict, &mut report);
    // This is our own dry run of a workload's pod. The workload's review gives the same warnings, with its own paths.
    if call.purpose == Purpose::Preflight {
        response.warnings.clear();
    }
    (response, report)
}

/// The futures for pools are boxed, so that the far more common reviews of pods do not carry them.
async fn route(
    chain: &Chain,
    call: &Call,
    phase: Phase,
    target: Target<'_>,
    review: &Review<'_, Parsed>,
    request: &Request<'_, Parsed>,
    report: &mut Report,
) -> Result<Vec<Edit>, Refusal> {
    match (target, request.operation) {
        (Target::Pod, Operation::Create) if !chain.hooks.has(phase, Hook::CreatePod) => return Ok(Vec::new()),
        (Target::Pod, Operation::Delete) => return Ok(Vec::new()),
        (Target::Pool(workload), Operation::Delete) => {
            if let Some(Ok(deleted)) = request.old_object.as_ref().or(request.object.as_ref()) {
                let pool = workload.pool(Object::of(deleted.clone()));
                Box::pin(phases::delete(chain, call, phase, pool, report)).await?;
            }
            return Ok(Vec::new());
        }
        _ => {}
    }
    let Some(objects) = decode(&chain.workloads, target, review, request)? else { return Ok(Vec::new()) };
    match target {
        Target::Pod => pod::admit(chain, call, phase, objects, report).await,
        Target::Pool(workload) => {
            let pool = workload.pool(objects.new);
            let old = objects.old.map(|old| workload.pool(old));
            Box::pin(admission::admit(chain, call, phase, pool, old.as_ref(), report)).await
        }
        Target::Scale(workload) => {
            Box::pin(scale::admit(chain, call, phase, workload, &request.name, objects, report)).await
        }
    }
}
