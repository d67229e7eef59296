//! Calls one hook of one plugin.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::time::timeout_at;

use super::{
    entry::Entry,
    pass::{Pass, Subject},
};
use crate::{
    crds::policy::Mode,
    framework::{Context, Error, Handle, Output, Phase, Planned},
    workloads::Workloads,
};

/// As much of the chain as a hook's context is made from.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub entries: &'a [Entry],
    pub handle: &'a Handle,
    pub workloads: &'a Workloads,
}

/// One plugin's answer.
pub(crate) struct Answer {
    pub result: Result<(), Error>,
    pub output: Output,
}

impl<'a> Caller<'a> {
    /// Calls one hook within the deadline, drops what is exempt, and undoes the edits that may not stay.
    pub async fn call_hook<S: Subject>(self, entry: &Entry, pass: &Pass<'_, S>, subject: &mut S) -> Answer {
        let edits = subject.edits().len();
        let injected = self.injected(pass, subject);
        let mut cx = Context {
            call: pass.call,
            handle: self.handle,
            phase: pass.phase,
            sizing: pass.sizing,
            planned: pass.planned.zip(pass.pool).map(|(planned, pool)| Planned {
                pool,
                controller_labels: &planned.origin.labels,
                intermediate: planned.origin.intermediate,
                is_tried: planned.origin.is_tried,
                is_at_fault: pass.is_at_fault,
            }),
            is_enforced: entry.mode_for(pass, subject) == Mode::Enforce,
            injected: &injected,
            output: Output::default(),
        };
        let pass = &Pass { pool: pass.pool.filter(|pool| entry.takes(pool)), ..*pass };
        let hook = AssertUnwindSafe(subject.call_hook(entry.plugin.as_ref(), &mut cx, pass)).catch_unwind();
        let mut result = match timeout_at(pass.call.deadline, hook).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(Error::internal("the plugin panicked; see poolgate's log")),
            Err(_) => Err(Error::internal("the plugin did not answer within the request's timeout; try again")),
        };

        // Exemptions come first, so that a fault which they excuse does not cost the plugin its edits.
        if let Err(error) = &mut result
            && !error.violations.is_empty()
            && !entry.exemptions.is_empty()
        {
            // Paths are into the object as the hook was given it.
            let mut given = subject.clone();
            given.undo(edits);
            cx.output.warnings.extend(entry.excuse(&mut error.violations, pass, &given));
            if error.violations.is_empty() {
                result = Ok(());
            }
        }
        if result.is_err() || pass.phase == Phase::Validate || entry.mode_in(pass) != Mode::Enforce {
            let undone = subject.undo(edits);
            let missing = entry.missing_edits(undone, pass, subject, &mut cx.output.warnings);
            match &mut result {
                Ok(()) => result = Error::violations(missing),
                Err(error) if !error.violations.is_empty() => error.violations.extend(missing),
                Err(_) => {}
            }
        }
        Answer { result, output: cx.output }
    }

    /// The containers that plugins add to this pod, or did add in the mutating phase.
    fn injected<S: Subject>(self, pass: &Pass<'_, S>, subject: &S) -> Vec<&'a str> {
        let has_run = |entry: &Entry| {
            let operator = pass.planned.map(|_| pass.call.as_operator());
            let mutation = Pass { call: operator.as_ref().unwrap_or(pass.call), phase: Phase::Mutate, ..*pass };
            entry.applies(pass, subject) || entry.applies(&mutation, subject)
        };
        let injectors =
            self.entries.iter().filter(|entry| !entry.injects.is_empty() && entry.mode_in(pass) == Mode::Enforce);
        injectors.filter(|entry| has_run(entry)).flat_map(|entry| &entry.injects).map(String::as_str).collect()
    }
}
