//! `preflight`: has the API server dry-run a workload's pod, so that every pod policy of the cluster answers at once.
//!
//! Invariant: it is called only for the pod that a workload would make. A dry run brings the review of a real pod, or
//! of an object that we let pass, so one never leads to another.

mod answer;
mod cache;
mod carry;
mod dry_run;
mod owners;
mod request;
mod words;

use std::{
    collections::BTreeSet,
    sync::{Arc, Once},
};

use async_trait::async_trait;

use self::{cache::DryRuns, dry_run::Verdict, request::Request, words::CHECK};
use crate::{
    framework::{Context, Error, Hooks, Planned, Plugin},
    objects::{Pod, Pool, Role},
    resources::{PodResources, ResourceList},
};

pub(crate) struct Preflight {
    dry_runs: DryRuns,
    has_said_why_not: Once,
}

impl Default for Preflight {
    fn default() -> Self {
        Self { dry_runs: DryRuns::default(), has_said_why_not: Once::new() }
    }
}

impl Preflight {
    /// An entry that is not enforced steps aside.
    fn cannot_ask(&self, cx: &Context<'_>, why: &str) -> Result<(), Error> {
        if cx.is_enforced {
            return Err(Error::internal(format!("cannot dry-run the pod: {why}")));
        }
        self.has_said_why_not.call_once(|| tracing::warn!(why, "preflight is skipped"));
        Ok(())
    }
}

#[async_trait]
impl Plugin for Preflight {
    fn name(&self) -> &'static str {
        "preflight"
    }

    fn hooks(&self) -> Hooks {
        Hooks::planned_pods().pricing()
    }

    fn checks(&self) -> Vec<&'static str> {
        vec![CHECK]
    }

    async fn pre_create_pod(&self, cx: &mut Context<'_>, pod: &mut Pod, _: Option<&Pool>) -> Result<(), Error> {
        let Some(planned) = cx.planned.filter(|planned| is_worth_a_call(cx, planned)) else { return Ok(()) };
        let handle = cx.handle();
        if handle.dry_runner().is_none() {
            return if planned.is_at_fault { Ok(()) } else { self.cannot_ask(cx, "there is no cluster") };
        }
        let request = Request::new(cx, pod, planned);
        let outcome = if handle.backend().is_some() {
            self.dry_runs.get(handle, &request).await
        } else {
            // Nothing is cached over files, where the next document may change a policy.
            Arc::new(dry_run::run(handle.clone(), request.plan()).await)
        };
        if planned.is_at_fault {
            if let Verdict::Admitted { pod, is_whole: true } = &outcome.verdict {
                cx.set_returned_pod(pod.clone());
            }
            return Ok(());
        }
        cx.advise(outcome.warnings.clone());
        match &outcome.verdict {
            Verdict::Admitted { pod: returned, .. } => {
                if !cx.is_enforced {
                    warn_of_price(cx, pod, returned);
                }
                cx.set_returned_pod(returned.clone());
            }
            Verdict::Refused(violations) => return Error::violations(violations.clone()),
            Verdict::Unpriced(why) if cx.is_enforced => {
                cx.warn(format!("what other webhooks add to the pods is not priced: {why}"));
            }
            Verdict::Unpriced(_) | Verdict::Unjudged => {}
            Verdict::NotAllowed(why) => return self.cannot_ask(cx, why),
            Verdict::Failed(why) => return Err(Error::internal(format!("cannot dry-run the pod; try again: {why}"))),
        }
        Ok(())
    }
}

fn is_worth_a_call(cx: &Context<'_>, planned: &Planned<'_>) -> bool {
    // A cluster-scoped template has no namespace to try its pod in.
    if cx.namespace().is_empty() || cx.is_routine() {
        return false;
    }
    match planned.pool.layout().role {
        _ if planned.is_at_fault => true,
        _ if planned.is_tried => false,
        // They come in bursts, from programs that read no warnings.
        Role::Claim { .. } => cx.is_enforced,
        Role::Child if planned.pool.has_controller() => cx.is_enforced,
        _ => true,
    }
}

fn warn_of_price(cx: &mut Context<'_>, pod: &Pod, returned: &Pod) {
    let [ours, real] = [pod, returned].map(|pod| PodResources::of(pod.spec_view()).cost());
    let mut differences = differences("requests", &ours.requests, &real.requests);
    differences.extend(self::differences("limits", &ours.limits, &real.limits));
    if !differences.is_empty() {
        let differences = differences.join("; ");
        cx.warn(format!("the cluster would store each pod with {differences}. Quotas count the former"));
    }
}

fn differences(list: &str, ours: &ResourceList, real: &ResourceList) -> Vec<String> {
    let names: BTreeSet<_> = ours.iter().chain(real.iter()).map(|(name, _)| name).collect();
    let changed = names.into_iter().filter(|name| ours.amount(name) != real.amount(name));
    changed.map(|name| format!("{list}.{name} {}, not {}", real.amount(name), ours.amount(name))).collect()
}
