//! One pass of one object through the chain.
//!
//! Invariant: a plugin's edits stay only if it is enforced, it succeeded, and this is the mutating
//! phase. In every other case they are undone before the next plugin runs.

use std::{ops::DerefMut, panic::AssertUnwindSafe};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, timeout_at};

use super::{
    context::{Call, Cap, Context, Output, Purpose},
    error::{Error, ErrorKind},
    manager::{Entry, Manager},
    plugin::{Hook, Phase, Plugin},
    replica::Sizing,
    verdict::{Refusal, Report},
    violation::{Inherited, Violation},
};
use crate::{
    crds::policy::{FailurePolicy, Mode},
    json::{Object, Path, Segment},
    objects::{ContainerKind, Pod, Pool},
};

/// A pod or a pool.
pub(super) trait Subject: Clone + DerefMut<Target = Object> + Send + Sync {
    fn pod(&self) -> Option<&Pod>;
    fn replicas(&self) -> Option<u32>;
    fn offer<'a>(
        &'a mut self,
        plugin: &'a dyn Plugin,
        cx: &'a mut Context<'_>,
        pass: &'a Pass<'_, Self>,
    ) -> BoxFuture<'a, Result<(), Error>>;
}

impl Subject for Pod {
    fn pod(&self) -> Option<&Pod> {
        Some(self)
    }

    fn replicas(&self) -> Option<u32> {
        None
    }

    fn offer<'a>(
        &'a mut self,
        plugin: &'a dyn Plugin,
        cx: &'a mut Context<'_>,
        pass: &'a Pass<'_, Self>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        match (pass.hook, pass.old) {
            (Hook::UpdatePod, Some(old)) => plugin.pre_update_pod(cx, self, old, pass.pool),
            _ => plugin.pre_create_pod(cx, self, pass.pool),
        }
    }
}

impl Subject for Pool {
    fn pod(&self) -> Option<&Pod> {
        None
    }

    fn replicas(&self) -> Option<u32> {
        Some(Pool::replicas(self))
    }

    fn offer<'a>(
        &'a mut self,
        plugin: &'a dyn Plugin,
        cx: &'a mut Context<'_>,
        pass: &'a Pass<'_, Self>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        match (pass.hook, pass.old) {
            (Hook::DeletePool, _) => plugin.pre_delete_pool(cx, self),
            (Hook::UpdatePool, Some(old)) => plugin.pre_update_pool(cx, self, old),
            _ => plugin.pre_create_pool(cx, self),
        }
    }
}

/// Moves violations from the pod that a pool would make to the pool's own fields.
pub(super) type Blame<'a> = &'a (dyn Fn(&mut [Violation], &Object) + Sync);

pub(super) struct Pass<'a, S> {
    pub call: &'a Call,
    pub phase: Phase,
    pub hook: Hook,
    pub old: Option<&'a S>,
    /// Whether the violations that `old` has too are excused.
    pub inherits: bool,
    /// Whether a lack of room is a reason to refuse.
    pub needs_room: bool,
    pub pool: Option<&'a Pool>,
    pub sizing: Option<&'a Sizing>,
    pub blame: Option<Blame<'a>>,
}

impl<'a, S> Pass<'a, S> {
    pub fn new(call: &'a Call, phase: Phase, hook: Hook, old: Option<&'a S>) -> Self {
        Self {
            call,
            phase,
            hook,
            old,
            inherits: true,
            needs_room: !call.existing,
            pool: None,
            sizing: None,
            blame: None,
        }
    }
}

impl Manager {
    /// Runs a pod through the chain, and once more if a container was added or replaced, so that
    /// the plugins earlier in the chain see it too.
    pub(super) async fn converge(
        &self,
        pass: &Pass<'_, Pod>,
        pod: &mut Pod,
        notes: &mut Report,
    ) -> Result<(), Refusal> {
        let (before, objections) = (pod.edits().len(), notes.objections.len());
        self.run(pass, pod, notes).await?;
        let is_container = |path: &Path| match path.0.as_slice() {
            [_, Segment::Key(list)] | [_, Segment::Key(list), _] => {
                ContainerKind::ALL.iter().any(|kind| kind.field() == list)
            }
            _ => false,
        };
        if pod.edits()[before..].iter().any(|edit| is_container(&edit.path)) {
            notes.objections.truncate(objections);
            self.run(pass, pod, notes).await?;
        }
        Ok(())
    }

    pub(super) async fn run<S: Subject>(
        &self,
        pass: &Pass<'_, S>,
        subject: &mut S,
        notes: &mut Report,
    ) -> Result<(), Refusal> {
        let mut tightest: Option<(&'static str, Cap)> = None;
        for entry in &self.entries {
            let is_enforced = entry.mode == Mode::Enforce;
            if !(is_enforced || pass.call.purpose == Purpose::Judge) || !self.applies(entry, pass, subject) {
                continue;
            }
            let (started, edits, origin) = (Instant::now(), subject.edits().len(), subject.origin());
            let (result, output) = if is_enforced {
                self.consult(entry, pass, subject).await
            } else {
                Box::pin(self.consult_unenforced(entry, pass, subject.clone(), notes)).await
            };
            // What was sent is gone, so no failure policy can let the chain go on.
            if subject.origin() != origin {
                return Err(Refusal { plugin: entry.name, error: replaced(), cap: None });
            }
            notes.timings.push((entry.name, started.elapsed()));
            if entry.mode != Mode::Audit {
                output.warnings.into_iter().for_each(|warning| notes.warn(format!("{}: {warning}", entry.name)));
            }
            notes.headroom.extend(output.headroom.into_iter().map(|row| (entry.name, entry.mode, row)));

            let asked = subject.replicas().filter(|_| pass.needs_room && pass.hook != Hook::DeletePool);
            match (result, output.cap.zip(asked).filter(|(cap, asked)| cap.replicas < *asked)) {
                (Err(error), _) => {
                    let mode = if pass.call.purpose == Purpose::Price { Mode::Audit } else { entry.mode };
                    self.settle(Refusal { plugin: entry.name, error, cap: None }, mode, notes)?;
                }
                (Ok(()), Some((cap, asked))) if entry.mode != Mode::Enforce => {
                    let fit = cap.replicas;
                    if entry.mode == Mode::Warn {
                        notes.warned_cap = Some(notes.warned_cap.map_or(fit, |known| known.min(fit)));
                    }
                    notes.record(&Refusal::capped(entry.name, cap).fitting(fit, asked), entry.mode);
                }
                (Ok(()), Some((cap, _)))
                    if tightest.as_ref().is_none_or(|(_, known)| cap.replicas < known.replicas) =>
                {
                    tightest = Some((entry.name, cap));
                }
                (Ok(()), _) => {}
            }
            if let Some(claim) = output.claim.filter(|_| entry.mode == Mode::Enforce) {
                notes.claim = Some((entry.name, claim));
            }
            if subject.edits().len() > edits && pass.blame.is_none() && !notes.edited.contains(&entry.name) {
                notes.edited.push(entry.name);
            }
        }
        tightest.map_or(Ok(()), |(plugin, cap)| Err(Refusal::capped(plugin, cap)))
    }

    /// Backoff a refusal on, unless the mode or the failure policy makes a note of it instead.
    pub(super) fn settle(&self, refusal: Refusal, mode: Mode, notes: &mut Report) -> Result<(), Refusal> {
        let is_internal = refusal.error.kind().is_internal();
        if let Some(cause) = std::error::Error::source(&refusal.error) {
            let causes = std::iter::successors(Some(cause), |cause| cause.source());
            let cause = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
            tracing::warn!(
                plugin = refusal.plugin,
                reason = refusal.error.kind().reason().as_str(),
                cause,
                "a hook failed"
            );
        }
        match mode {
            Mode::Enforce if is_internal && self.failure_policy == FailurePolicy::Ignore => {
                notes.record(&refusal, Mode::Warn)
            }
            Mode::Enforce => return Err(refusal),
            Mode::Warn | Mode::Audit => notes.record(&refusal, mode),
        }
        Ok(())
    }

    fn applies<S: Subject>(&self, entry: &Entry, pass: &Pass<'_, S>, subject: &S) -> bool {
        let old = pass.old.filter(|_| pass.blame.is_none()).map(|old| &**old);
        entry.hooks.has(pass.phase, pass.hook)
            && entry.scope.covers(&pass.call.namespace, subject, old)
            && !entry.exemptions.iter().any(|exemption| exemption.skips(pass.call, pod_of(subject, pass)))
    }

    /// The containers that plugins add to this pod, or did add in the mutating phase.
    fn injected<S: Subject>(&self, pass: &Pass<'_, S>, subject: &S) -> Vec<&str> {
        let has_run = |entry: &Entry| {
            let maker = pass.blame.map(|_| pass.call.as_operator());
            let mutation = Pass { call: maker.as_ref().unwrap_or(pass.call), phase: Phase::Mutate, ..*pass };
            self.applies(entry, pass, subject) || self.applies(entry, &mutation, subject)
        };
        let injectors = self.entries.iter().filter(|entry| !entry.injects.is_empty() && entry.mode == Mode::Enforce);
        injectors.filter(|entry| has_run(entry)).flat_map(|entry| &entry.injects).map(String::as_str).collect()
    }

    /// A plugin that is not enforced must never cause a denial. So it gets a copy of the object, and at
    /// most half of what is left of its share of the time.
    async fn consult_unenforced<S: Subject>(
        &self,
        entry: &Entry,
        pass: &Pass<'_, S>,
        mut copy: S,
        notes: &mut Report,
    ) -> (Result<(), Error>, Output) {
        let (started, origin) = (Instant::now(), copy.origin());
        let share = pass.call.unenforced_share.saturating_sub(notes.unenforced_time);
        let allowed = share.min(pass.call.deadline.saturating_duration_since(started)) / 2;
        let call = Call { deadline: started + allowed, ..pass.call.clone() };
        let (result, output) = self.consult(entry, &Pass { call: &call, ..*pass }, &mut copy).await;
        notes.unenforced_time += started.elapsed();
        (if copy.origin() == origin { result } else { Err(replaced()) }, output)
    }

    /// One plugin's result, less what is exempt or inherited.
    async fn consult<S: Subject>(
        &self,
        entry: &Entry,
        pass: &Pass<'_, S>,
        subject: &mut S,
    ) -> (Result<(), Error>, Output) {
        let (result, output) = self.invoke(entry, pass, subject).await;
        let mut error = match result {
            Err(error) if !error.violations.is_empty() => error,
            Err(error) if error.kind() == ErrorKind::InsufficientResources && !pass.needs_room => {
                return (Ok(()), output);
            }
            result => return (result, output),
        };
        if let Some(old) = pass.old.filter(|_| pass.inherits) {
            let (mut copy, sizing) = (old.clone(), pass.sizing.map(Sizing::before));
            let call = Call { dry_run: true, ..pass.call.clone() };
            let before = Pass { call: &call, sizing: sizing.as_ref(), ..*pass };
            if self.applies(entry, &before, &copy)
                && let (Err(had), _) = self.invoke(entry, &before, &mut copy).await
            {
                Inherited::new(&had.violations, old, old.pod()).excuse(&mut error.violations, subject, subject.pod());
            }
        }
        if let Some(blame) = pass.blame {
            blame(&mut error.violations, subject);
        }
        (if error.violations.is_empty() { Ok(()) } else { Err(error) }, output)
    }

    /// Calls one hook within the deadline, and undoes the edits that may not stay.
    async fn invoke<S: Subject>(
        &self,
        entry: &Entry,
        pass: &Pass<'_, S>,
        subject: &mut S,
    ) -> (Result<(), Error>, Output) {
        let edits = subject.edits().len();
        let injected = self.injected(pass, subject);
        let mut cx = Context {
            call: pass.call,
            handle: &self.handle,
            phase: pass.phase,
            sizing: pass.sizing,
            injected: &injected,
            output: Output::default(),
        };
        let hook = AssertUnwindSafe(subject.offer(entry.plugin.as_ref(), &mut cx, pass)).catch_unwind();
        let mut result = match timeout_at(pass.call.deadline, hook).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(Error::internal("the plugin panicked; see poolgate's log")),
            Err(_) => Err(Error::internal("the plugin did not answer within the request's timeout; try again")),
        };
        let Context { output, .. } = cx;

        // Exemptions come first, so that a fault which they excuse does not cost the plugin its edits.
        if let Err(error) = &mut result
            && !(error.violations.is_empty() || entry.exemptions.is_empty())
        {
            // Paths are into the object as the hook was given it.
            let mut given = subject.clone();
            given.undo(edits);
            entry.excuse(&mut error.violations, pass.call, pod_of(&given, pass));
            if error.violations.is_empty() {
                result = Ok(());
            }
        }
        if result.is_err() || pass.phase == Phase::Validate || entry.mode != Mode::Enforce {
            let undone = subject.undo(edits);
            // An edit that was only held back is reported once: in the validating phase, if it runs there.
            let is_reported = pass.phase == Phase::Validate
                || (entry.mode != Mode::Enforce && !entry.hooks.has(Phase::Validate, pass.hook));
            let mut missing = undone.into_iter().filter(|_| is_reported).map(Violation::missing).collect();
            entry.excuse(&mut missing, pass.call, pod_of(subject, pass));
            match &mut result {
                Ok(()) => result = Error::violations(missing),
                Err(error) if !error.violations.is_empty() => error.violations.extend(missing),
                Err(_) => {}
            }
        }
        (result, output)
    }
}

fn replaced() -> Error {
    Error::internal("the plugin replaced the object; it must edit the one that it is given")
}

/// The pod that exemptions look at: the subject, or the one that it would make.
fn pod_of<'a, S: Subject>(subject: &'a S, pass: &Pass<'a, S>) -> Option<&'a Pod> {
    subject.pod().or_else(|| Some(&pass.sizing?.new.as_ref()?.pod))
}
