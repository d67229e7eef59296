//! A plugin with the settings of its config entry.

use super::{
    pass::{Pass, Subject},
    scope::{Exemption, Match},
};
use crate::{
    crds::policy::Mode,
    framework::{Call, Hooks, MISSING_EDIT, Phase, Plugin, Violation},
    json::Edit,
    objects::{Pod, Pool},
    workloads::Family,
};

pub(crate) struct Entry {
    pub name: &'static str,
    pub hooks: Hooks,
    pub injects: Vec<String>,
    pub plugin: Box<dyn Plugin>,
    pub mode: Mode,
    pub scope: Match,
    pub exemptions: Vec<Exemption>,
}

impl Entry {
    pub fn new(plugin: Box<dyn Plugin>) -> Self {
        Self {
            name: plugin.name(),
            hooks: plugin.hooks(),
            injects: plugin.injected_containers(),
            plugin,
            mode: Mode::Enforce,
            scope: Match::default(),
            exemptions: Vec::new(),
        }
    }

    /// The names that an exemption may use.
    pub fn checks(&self) -> Vec<&'static str> {
        [self.plugin.checks(), vec![MISSING_EDIT]].concat()
    }

    pub(super) fn applies<S: Subject>(&self, pass: &Pass<'_, S>, subject: &S) -> bool {
        let old = pass.change.old().map(|old| &**old);
        let takes_planned = pass.planned.is_some() && pass.phase == Phase::Validate && self.hooks.takes_planned_pods();
        (self.hooks.has(pass.phase, pass.hook()) || takes_planned)
            && (self.hooks.is_limit() || !pass.only_limits)
            && !pass.call.left_out.contains(&(self.name, pass.phase))
            && self.is_for(pass, subject)
            && self.scope.covers(&pass.call.namespace, subject, old)
            && !self.exemptions.iter().any(|exemption| exemption.skips(pass.call, pass.pod_of(subject)))
            && !(pass.is_controller_exempt && self.may_skip_edits(pass, subject))
    }

    /// Whether it edits objects, but perhaps not those that the controller sends.
    pub(super) fn may_skip_edits<S: Subject>(&self, pass: &Pass<'_, S>, subject: &S) -> bool {
        self.mode == Mode::Enforce && self.hooks.has(Phase::Mutate, pass.hook()) && self.may_be_skipped(pass, subject)
    }

    fn may_be_skipped<S: Subject>(&self, pass: &Pass<'_, S>, subject: &S) -> bool {
        pass.call.controller.is_some_and(|accounts| {
            self.exemptions.iter().any(|exemption| exemption.may_skip(accounts, pass.call, pass.pod_of(subject)))
        })
    }

    /// Whether the plugin can be given this pool.
    pub(super) fn takes(&self, pool: &Pool) -> bool {
        pool.is_native() || self.hooks.takes_any_workload()
    }

    /// Whether its pool hooks can refuse the kinds of `family` that are not the native one.
    pub fn enforces(&self, family: &Family) -> bool {
        self.mode == Mode::Enforce
            && self.hooks.takes_any_workload()
            && self.scope.has_family(|named| named.name == family.name)
            && !self.is_advice()
    }

    /// An enforced entry only warns where its verdict is an estimate, or may never be asked for.
    pub(super) fn mode_for<S: Subject>(&self, pass: &Pass<'_, S>, subject: &S) -> Mode {
        let is_advice = self.is_advice() && subject.pool().is_some_and(|pool| !pool.is_native());
        let is_in_doubt = pass.phase == Phase::Validate && self.may_be_skipped(pass, subject);
        if self.mode == Mode::Enforce && (is_advice || is_in_doubt) {
            return Mode::Warn;
        }
        self.mode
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
        self.scope.has_family(|family| versions.iter().flatten().any(|pod| family.has_pod(pod)))
    }

    /// Edits that were undone, as violations. One that was only held back is reported once: in the
    /// validating phase, if the plugin runs there.
    pub(super) fn missing_edits<S: Subject>(
        &self,
        undone: Vec<Edit>,
        pass: &Pass<'_, S>,
        subject: &S,
    ) -> Vec<Violation> {
        let is_reported = pass.phase == Phase::Validate
            || (self.mode != Mode::Enforce && !self.hooks.has(Phase::Validate, pass.hook()));
        if undone.is_empty() || !is_reported || pass.is_mirror {
            return Vec::new();
        }
        let mut missing = undone.into_iter().map(Violation::missing).collect();
        self.excuse(&mut missing, pass.call, pass.pod_of(subject));
        missing
    }

    /// Drops the violations that are exempt.
    pub(super) fn excuse(&self, violations: &mut Vec<Violation>, call: &Call, pod: Option<&Pod>) {
        for exemption in &self.exemptions {
            exemption.excuse(violations, call, pod);
        }
    }
}
