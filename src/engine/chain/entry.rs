//! A plugin with the settings of its config entry.

use super::{
    exemption::{Exemption, Offender},
    pass::{Pass, Subject},
    scope::Match,
};
use crate::{
    crds::policy::Mode,
    framework::{Accounts, Call, Hooks, MISSING_EDIT, Phase, Plugin, Purpose, Violation},
    json::Edit,
    objects::Pool,
    workloads::Family,
};

pub(crate) struct Entry {
    pub name: &'static str,
    pub hooks: Hooks,
    pub injects: Vec<String>,
    pub plugin: Box<dyn Plugin>,
    pub is_built_in: bool,
    pub mode: Mode,
    pub scope: Match,
    /// Those that last longest come first, so that one which has a successor brings no warning of its end.
    pub exemptions: Vec<Exemption>,
}

impl Entry {
    pub fn new(plugin: Box<dyn Plugin>) -> Self {
        Self {
            name: plugin.name(),
            hooks: plugin.hooks(),
            injects: plugin.injected_containers(),
            plugin,
            is_built_in: false,
            mode: Mode::Enforce,
            scope: Match::default(),
            exemptions: Vec::new(),
        }
    }

    /// The names that an exemption may use.
    pub fn checks(&self) -> Vec<&'static str> {
        [self.plugin.checks(), vec![MISSING_EDIT]].concat()
    }

    pub(crate) fn applies<S: Subject>(&self, pass: &Pass<'_, S>, subject: &S) -> bool {
        self.is_in_scope(pass, subject)
            && self.skipped_by(pass, subject).is_none()
            && !(pass.is_controller_exempt && self.may_skip_edits(pass, subject))
    }

    /// Whether it applies, but for its exemptions.
    pub(crate) fn is_in_scope<S: Subject>(&self, pass: &Pass<'_, S>, subject: &S) -> bool {
        let old = pass.change.old().map(|old| &**old);
        let takes_planned = pass.planned.is_some() && pass.phase == Phase::Validate && self.hooks.takes_planned_pods();
        (self.hooks.has(pass.phase, pass.hook()) || takes_planned)
            && if self.hooks.is_limit() { !is_sent_again(pass, subject) } else { !pass.only_limits }
            && !pass.call.left_out.contains(&(self.name, pass.phase))
            && self.is_for(pass, subject)
            && self.scope.covers(pass.call, subject, old)
    }

    /// The exemptions that have not expired.
    pub(crate) fn in_force(&self, call: &Call) -> impl Iterator<Item = &Exemption> {
        self.exemptions.iter().filter(|exemption| !exemption.has_expired(call.now))
    }

    /// The exemption by which the plugin is not to run at all.
    pub(crate) fn skipped_by<S: Subject>(&self, pass: &Pass<'_, S>, subject: &S) -> Option<&Exemption> {
        let mut whole = self.in_force(pass.call).filter(|exemption| exemption.is_of_whole_plugin());
        whole.find(|exemption| exemption.covers(pass.call, pass.pod_of(subject)))
    }

    /// Whether it edits objects, but perhaps not those that the controller sends.
    pub(crate) fn may_skip_edits<S: Subject>(&self, pass: &Pass<'_, S>, subject: &S) -> bool {
        self.mode_in(pass) == Mode::Enforce
            && self.hooks.has(Phase::Mutate, pass.hook())
            && self.may_be_skipped(pass, subject)
    }

    fn may_be_skipped<S: Subject>(&self, pass: &Pass<'_, S>, subject: &S) -> bool {
        pass.call.controller.is_some_and(|accounts| {
            let mut whole = self.in_force(pass.call).filter(|exemption| exemption.is_of_whole_plugin());
            whole.any(|exemption| exemption.may_cover(accounts, pass.call, pass.pod_of(subject)))
        })
    }

    /// Whether the plugin can be given this pool.
    pub(crate) fn takes(&self, pool: &Pool) -> bool {
        pool.layout().is_for_every_plugin || self.hooks.takes_any_workload()
    }

    /// Whether its pool hooks can refuse those kinds of `family` that are not for every plugin.
    pub fn enforces(&self, family: &Family) -> bool {
        self.mode == Mode::Enforce
            && self.hooks.takes_any_workload()
            && self.scope.has_family(|named| named.name == family.name)
            && !self.is_advice()
    }

    /// An enforced entry only warns where its verdict is an estimate, or may never be asked for.
    pub(crate) fn mode_for<S: Subject>(&self, pass: &Pass<'_, S>, subject: &S) -> Mode {
        let is_advice = self.is_advice() && subject.pool().is_some_and(|pool| !pool.layout().is_for_every_plugin);
        let is_in_doubt = pass.phase == Phase::Validate && self.may_be_skipped(pass, subject);
        match self.mode_in(pass) {
            Mode::Enforce if is_advice || is_in_doubt => Mode::Warn,
            mode => mode,
        }
    }

    /// Its mode in the namespace of this pass.
    pub(crate) fn mode_in<S>(&self, pass: &Pass<'_, S>) -> Mode {
        match self.mode {
            Mode::Enforce if pass.is_trial && !self.hooks.is_limit() => Mode::Warn,
            mode => mode,
        }
    }

    fn is_advice(&self) -> bool {
        self.hooks.is_estimate() && !self.scope.names_families()
    }

    /// Either version of a pod will do, so that the update that takes it out of its family is judged too.
    fn is_for<S: Subject>(&self, pass: &Pass<'_, S>, subject: &S) -> bool {
        if let Some(pool) = subject.pool() {
            return self.takes(pool) && self.scope.has_family_of(pool);
        }
        let versions = [subject.pod(), pass.change.old().and_then(S::pod)];
        subject.pod().is_none()
            || self.scope.has_family(|family| versions.iter().flatten().any(|pod| family.has_pod(pod)))
    }

    /// Edits that were undone, as violations. One that was only held back is reported once: in the
    /// validating phase, if the plugin runs there.
    pub(crate) fn missing_edits<S: Subject>(
        &self,
        undone: Vec<Edit>,
        pass: &Pass<'_, S>,
        subject: &S,
        warnings: &mut Vec<String>,
    ) -> Vec<Violation> {
        let is_reported = pass.phase == Phase::Validate
            || (self.mode_in(pass) != Mode::Enforce && !self.hooks.has(Phase::Validate, pass.hook()));
        if undone.is_empty() || !is_reported || pass.is_mirror {
            return Vec::new();
        }
        let mut missing = undone.into_iter().map(Violation::missing).collect();
        warnings.extend(self.excuse(&mut missing, pass, subject));
        missing
    }

    /// Drops the violations that are exempt. Returns warnings of the exemptions that are about to expire.
    pub(crate) fn excuse<S: Subject>(
        &self,
        violations: &mut Vec<Violation>,
        pass: &Pass<'_, S>,
        subject: &S,
    ) -> Vec<String> {
        let offender = Offender { object: subject, pod: pass.pod_of(subject), assumed: &[] };
        let mut warnings = Vec::new();
        for exemption in self.in_force(pass.call).filter(|exemption| exemption.covers(pass.call, offender.pod)) {
            let mut lists = exemption.lister(offender);
            if violations.extract_if(.., |violation| lists(violation)).count() > 0 {
                warnings.extend(exemption.record_use(pass.call.now));
            }
        }
        warnings
    }

    /// The exemptions that would have been for this request, or for the one that its controller will send.
    fn expired<S: Subject>(&self, pass: &Pass<'_, S>, subject: &S) -> Vec<&Exemption> {
        let call = pass.call;
        let accounts = call.controller.or(pass.planned.map(|_| &Accounts::ANY_SERVICE_ACCOUNT));
        let pod = pass.pod_of(subject);
        let expired = self.exemptions.iter().filter(|exemption| {
            exemption.has_expired(call.now)
                && (exemption.covers(call, pod) || accounts.is_some_and(|own| exemption.may_cover(own, call, pod)))
        });
        expired.collect()
    }

    /// Says in each violation which exemption would have excused it.
    pub(crate) fn mention_expired<S: Subject>(&self, violations: &mut [Violation], pass: &Pass<'_, S>, subject: &S) {
        let assumed = pass.planned.map_or(&[][..], |planned| planned.origin.assumed);
        let offender = Offender { object: subject, pod: pass.pod_of(subject), assumed };
        for exemption in self.expired(pass, subject) {
            let note = exemption.describe_expiry(pass.call.now).unwrap_or_default();
            let mut lists = exemption.lister(offender);
            for violation in violations.iter_mut().filter(|violation| lists(violation)) {
                violation.message += &format!(", and {note}");
            }
        }
    }

    /// What to add to an objection that has no violations.
    pub(crate) fn expiry_note<S: Subject>(&self, pass: &Pass<'_, S>, subject: &S) -> Option<String> {
        let exemption = self.expired(pass, subject).into_iter().find(|exemption| exemption.is_of_whole_plugin())?;
        exemption.describe_expiry(pass.call.now)
    }
}

/// The pods of a namespace on trial fail open, so they are sent once more for the hard limits, which reserve then.
fn is_sent_again<S: Subject>(pass: &Pass<'_, S>, subject: &S) -> bool {
    pass.is_trial && subject.pod().is_some() && pass.call.purpose == Purpose::Admit && !pass.only_limits
}
