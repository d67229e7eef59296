//! A plugin with the settings of its config entry.

use super::{
    pass::{Pass, Subject},
    scope::{Exemption, Match},
};
use crate::{
    crds::policy::Mode,
    framework::{Call, Hooks, MISSING_EDIT, Phase, Plugin, Violation},
    json::Edit,
    objects::Pod,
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
        self.hooks.has(pass.phase, pass.hook())
            && self.scope.covers(&pass.call.namespace, subject, old)
            && !self.exemptions.iter().any(|exemption| exemption.skips(pass.call, pass.pod_of(subject)))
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
        if undone.is_empty() || !is_reported {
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
