//! Runs a pass through the plugins in order, and applies each entry's `match`, exemptions and mode.
//!
//! Invariant: a plugin's edits stay only if it is enforced, it succeeded, and this is the mutating
//! phase. In every other case they are undone before the next plugin runs.

use tokio::time::Instant;

use super::{
    as_stored,
    caller::{Answer, Caller},
    doubt,
    entry::Entry,
    exemption::Exemption,
    inherited::Inherited,
    lookups,
    pass::{Change, Pass, Subject},
    trial,
};
use crate::{
    crds::policy::{FailurePolicy, Mode},
    engine::{refusal::Refusal, report::Report},
    framework::{
        Attempt, Call, Cap, Error, ErrorKind, Handle, Hook, Hooks, Output, Phase, Purpose, ReserveError, Sizing,
        Violation,
    },
    json::{Path, Segment},
    objects::{ContainerKind, Pod, Pool},
    workloads::Workloads,
};

/// What every stage of a review works with.
pub(crate) struct Chain {
    pub entries: Vec<Entry>,
    /// All that any plugin takes part in.
    pub hooks: Hooks,
    pub failure_policy: FailurePolicy,
    pub workloads: Workloads,
    pub handle: Handle,
}

impl Chain {
    pub fn new(handle: Handle, entries: Vec<Entry>, failure_policy: FailurePolicy, workloads: Workloads) -> Self {
        let hooks = entries.iter().fold(Hooks::default(), |all, entry| all | entry.hooks);
        Self { entries, hooks, failure_policy, workloads, handle }
    }

    /// In either phase.
    pub fn has_hook(&self, hook: Hook) -> bool {
        self.hooks.has(Phase::Mutate, hook) || self.hooks.has(Phase::Validate, hook)
    }

    /// Whether the plugin of this name is a hard limit.
    pub(crate) fn is_limit(&self, plugin: &str) -> bool {
        self.entries.iter().any(|entry| entry.name == plugin && entry.hooks.is_limit())
    }

    /// Each with the name of its plugin.
    pub fn exemptions(&self) -> impl Iterator<Item = (&'static str, &Exemption)> {
        self.entries.iter().flat_map(|entry| entry.exemptions.iter().map(|exemption| (entry.name, exemption)))
    }

    /// Whether a workload's price is that of its pod as the API server would store it.
    pub fn prices_by_dry_run(&self) -> bool {
        self.entries.iter().any(|entry| entry.hooks.sets_price() && entry.mode == Mode::Enforce)
    }

    fn caller(&self) -> Caller<'_> {
        Caller { entries: &self.entries, handle: &self.handle, workloads: &self.workloads }
    }

    /// Runs a pod through the chain, and once more if a container was added or replaced, so that
    /// the plugins earlier in the chain see it too.
    pub(crate) async fn converge(
        &self,
        pass: &Pass<'_, Pod>,
        pod: &mut Pod,
        report: &mut Report,
    ) -> Result<(), Refusal> {
        let edits = pod.edits().len();
        let objections = report.objections.len();
        self.run(pass, pod, report).await?;
        if pod.edits()[edits..].iter().any(|edit| is_container(&edit.path)) {
            report.objections.truncate(objections);
            self.run(pass, pod, report).await?;
        }
        Ok(())
    }

    /// In the validating phase, the violations of all plugins make one refusal. Any other error of an enforced plugin
    /// ends the pass.
    pub(crate) async fn run<S: Subject>(
        &self,
        pass: &Pass<'_, S>,
        subject: &mut S,
        report: &mut Report,
    ) -> Result<(), Refusal> {
        let mut faults = None;
        let last = self.run_entries(pass, subject, &mut faults, report).await.err();
        match (faults, last) {
            (None, last) => last.map_or(Ok(()), Err),
            (Some(faults), Some(last)) => Err(faults.with_later(last, subject.pool())),
            (Some(faults), None) => Err(faults),
        }
    }

    /// Gathers violations in `faults`. Caps are gathered too, and the smallest is the error.
    async fn run_entries<S: Subject>(
        &self,
        pass: &Pass<'_, S>,
        subject: &mut S,
        faults: &mut Option<Refusal>,
        report: &mut Report,
    ) -> Result<(), Refusal> {
        let pass = &Pass { is_trial: trial::is_trial(&self.handle, &self.workloads, pass, subject).await, ..*pass };
        let is_pricing = pass.call.purpose == Purpose::Price;
        let only_enforced = is_pricing || pass.call.attempt == Attempt::Again;
        let mut tightest: Option<(&'static str, Cap)> = None;
        for entry in &self.entries {
            // A dry run of a pod that is at fault would only bring our own refusal back.
            if !entry.is_in_scope(pass, subject) || (faults.is_some() && entry.hooks.sets_price()) {
                continue;
            }
            if lookups::are_due(&self.entries, entry, pass)
                && let Err(error) = Box::pin(lookups::read(self.caller(), entry, pass, subject)).await
            {
                let mode = if is_pricing { Mode::Audit } else { entry.mode_in(pass) };
                self.apply_mode(Refusal::by(entry.name, error), mode, report)?;
                continue;
            }
            if !entry.applies(pass, subject) {
                report_exemption(entry, pass, subject, report);
                continue;
            }
            let mode = entry.mode_for(pass, subject);
            let is_enforced = mode == Mode::Enforce;
            if only_enforced && !is_enforced {
                continue;
            }
            let started = Instant::now();
            let edits = subject.edits().len();
            let identity = subject.identity();
            let Answer { result, mut output } = if is_enforced {
                self.run_plugin(entry, pass, subject).await
            } else {
                Box::pin(self.run_unenforced_plugin(entry, pass, subject.clone(), report)).await
            };
            // What was sent is gone, so no failure policy can let the chain go on.
            if subject.identity() != identity {
                return Err(Refusal::by(entry.name, replaced()));
            }
            let cap = output.cap.take();
            report.add_output(entry.name, mode, output, started.elapsed());

            if let Err(error) = result {
                let mode = if is_pricing { Mode::Audit } else { mode };
                match self.apply_mode(Refusal::by(entry.name, error), mode, report) {
                    Err(refusal) if pass.phase == Phase::Validate && refusal.is_of_fields() => {
                        *faults = Some(refusal.after(faults.take()));
                    }
                    result => result?,
                }
            } else if let Some(cap) = cap
                && let Some(asked) = subject.pool().map(Pool::replicas)
                && cap.replicas < asked
                && pass.needs_room()
                && pass.hook() != Hook::DeletePool
            {
                if !is_enforced {
                    report.add_unenforced_cap(entry.name, mode, cap, asked);
                } else if tightest.as_ref().is_none_or(|(_, known)| cap.replicas < known.replicas) {
                    tightest = Some((entry.name, cap));
                }
            }
            if subject.edits().len() > edits && pass.planned.is_none() && !report.edited.contains(&entry.name) {
                report.edited.push(entry.name);
            }
        }
        match tightest {
            Some((plugin, cap)) => Err(Refusal::capped(plugin, cap)),
            None => Ok(()),
        }
    }

    /// The last stage for a single object, so that one which any plugin refuses holds no room.
    pub(crate) async fn reserve(&self, call: &Call, report: &mut Report) -> Result<(), Refusal> {
        let Some((plugin, reservation)) = report.reservation.take().filter(|_| !call.is_dry_run()) else {
            return Ok(());
        };
        match reservation.reserve(call.deadline).await {
            Ok(()) => Ok(()),
            Err(ReserveError::Full(cap)) => Err(Refusal::capped(plugin, cap)),
            Err(ReserveError::Unavailable(error)) => self.apply_mode(Refusal::by(plugin, error), Mode::Enforce, report),
        }
    }

    /// Passes a refusal on, unless the mode or the failure policy makes a note of it instead.
    pub(crate) fn apply_mode(&self, refusal: Refusal, mode: Mode, report: &mut Report) -> Result<(), Refusal> {
        refusal.log_cause();
        let is_ignored = refusal.error.kind().is_internal() && self.failure_policy == FailurePolicy::Ignore;
        match mode {
            Mode::Enforce if is_ignored => report.record(&refusal, Mode::Warn),
            Mode::Enforce => return Err(refusal),
            Mode::Warn | Mode::Audit => report.record(&refusal, mode),
        }
        Ok(())
    }

    /// A plugin that is not enforced must never cause a denial. So it gets a copy of the object, and at
    /// most half of what is left of its share of the time.
    async fn run_unenforced_plugin<S: Subject>(
        &self,
        entry: &Entry,
        pass: &Pass<'_, S>,
        mut copy: S,
        report: &mut Report,
    ) -> Answer {
        let started = Instant::now();
        let identity = copy.identity();
        let share = pass.call.unenforced_share.saturating_sub(report.unenforced_time);
        let allowed = share.min(pass.call.deadline.saturating_duration_since(started)) / 2;
        let call = Call { deadline: started + allowed, ..pass.call.clone() };
        let mut answer = self.run_plugin(entry, &Pass { call: &call, ..*pass }, &mut copy).await;
        report.unenforced_time += started.elapsed();
        if copy.identity() != identity {
            answer.result = Err(replaced());
        }
        answer
    }

    /// One plugin's answer, less the faults that the old object had, with paths as the user wrote them.
    async fn run_plugin<S: Subject>(&self, entry: &Entry, pass: &Pass<'_, S>, subject: &mut S) -> Answer {
        let mut answer = self.caller().call_hook(entry, pass, subject).await;
        if pass.planned.is_some() && answer.result.is_err() {
            Box::pin(as_stored::drop_mended_faults(self.caller(), entry, pass, subject, &mut answer.result)).await;
        }
        let Output { advice, warnings, .. } = &mut answer.output;
        pass.trace(advice, subject);
        warnings.extend(advice.drain(..).map(|advice| format!("{}: {}", advice.path, advice.message)));
        if let Some(cap) = &mut answer.output.cap
            && let Some(note) = entry.expiry_note(pass, subject)
        {
            cap.reason += &format!(", and {note}");
        }
        let Err(error) = &mut answer.result else { return answer };
        if error.violations.is_empty() {
            if error.kind() == ErrorKind::InsufficientResources && !pass.needs_room() {
                answer.result = Ok(());
            } else if let Some(note) = entry.expiry_note(pass, subject) {
                error.append(&format!(", and {note}"));
            }
            return answer;
        }
        if let Some(old) = pass.change.inherits_from() {
            let inherited = Box::pin(self.faults_of(old, entry, pass)).await;
            let kept = inherited.excuse(&mut error.violations, subject, subject.pod());
            answer.output.warnings.extend(warning_of_old_faults(kept, entry, pass, subject));
        }
        let mut doubtful = doubt::take(entry, pass, subject, &mut error.violations, &mut answer.output.warnings);
        pass.trace(&mut doubtful, subject);
        if let Err(doubt) = Error::violations(doubtful) {
            answer.output.warnings.push(doubt.about(doubt::CAVEAT).to_string());
        }
        entry.mention_expired(&mut error.violations, pass, subject);
        pass.trace(&mut error.violations, subject);
        if error.violations.is_empty() {
            answer.result = Ok(());
        }
        answer
    }

    /// What the plugin says of an update that leaves `old` as it is.
    async fn faults_of<S: Subject>(&self, old: &S, entry: &Entry, pass: &Pass<'_, S>) -> Inherited {
        let sizing = pass.sizing.map(Sizing::before);
        let pool = pass.old_pool.or(pass.pool);
        let pass = Pass { call: &pass.call.again(), sizing: sizing.as_ref(), pool, ..*pass };
        if !entry.applies(&pass, old) {
            return Inherited::default();
        }
        match self.caller().call_hook(entry, &pass, &mut old.clone()).await.result {
            Ok(()) => Inherited::default(),
            Err(error) => Inherited::new(&error.violations, old, old.pod()),
        }
    }
}

/// For an entry that does not run.
fn report_exemption<S: Subject>(entry: &Entry, pass: &Pass<'_, S>, subject: &S, report: &mut Report) {
    if entry.is_in_scope(pass, subject)
        && let Some(exemption) = entry.skipped_by(pass, subject)
        && let Some(warning) = exemption.record_use(pass.call.now)
        && entry.mode != Mode::Audit
    {
        report.warn(format!("{}: {warning}", entry.name));
    }
}

/// A new template may keep the faults of the old one, but the pods that it makes are new, and may not.
fn warning_of_old_faults<S: Subject>(
    mut faults: Vec<Violation>,
    entry: &Entry,
    pass: &Pass<'_, S>,
    subject: &S,
) -> Option<String> {
    if !matches!(pass.change, Change::Replace(_)) || entry.mode_for(pass, subject) != Mode::Enforce {
        return None;
    }
    doubt::take(entry, pass, subject, &mut faults, &mut Vec::new());
    entry.mention_expired(&mut faults, pass, subject);
    pass.trace(&mut faults, subject);
    let error = Error::violations(faults).err()?;
    Some(error.about("admitted as the fault is an old one, but new pods would be refused").to_string())
}

/// Whether `path` is a whole container, or a whole list of them.
fn is_container(path: &Path) -> bool {
    match path.0.as_slice() {
        [_, Segment::Key(list)] | [_, Segment::Key(list), _] => {
            ContainerKind::ALL.iter().any(|kind| kind.field() == list)
        }
        _ => false,
    }
}

fn replaced() -> Error {
    Error::internal("the plugin replaced the object; it must edit the one that it is given")
}
