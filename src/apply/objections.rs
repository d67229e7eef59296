//! Adds what the API server's own rules say to what the webhooks have said.

use std::collections::HashSet;

use super::pod_security::Standard;
use crate::{
    crds::policy::Mode,
    engine::Made,
    framework::{Error, Violation},
    json::Path,
    objects::{Kind, Pod},
    policies::{Cause, Judgement, POLICY},
    replay::{Finding, Outcome},
    review::{Denial, Reason},
};

const POD_SECURITY: &str = "PodSecurity";
const VALIDATION: &str = "Validation";

#[derive(Clone, Copy)]
pub(super) enum Subject {
    Itself,
    /// What a workload's controller would create. A routine update of the workload creates nothing yet.
    Made {
        kind: Kind,
        is_routine: bool,
    },
}

pub(super) struct Objections<'a> {
    outcome: &'a mut Outcome,
    /// The bindings that have objected to the workload, and would only repeat that of its pods.
    heard: HashSet<String>,
    /// How many denials go before those of the webhooks, which the API server calls later.
    ahead: usize,
}

impl<'a> Objections<'a> {
    pub fn new(outcome: &'a mut Outcome) -> Self {
        Self { outcome, heard: HashSet::new(), ahead: 0 }
    }

    pub fn add(&mut self, subject: Subject, Judgement { is_judged, mut decisions, warnings }: Judgement) {
        self.outcome.is_judged |= is_judged;
        self.outcome.add_warnings(warnings);
        decisions.retain(|decision| !self.heard.contains(&decision.binding));
        for decision in decisions {
            let (reason, check) = match decision.cause {
                Cause::Invalid => (Reason::InvalidSpec, decision.policy.as_str()),
                Cause::Forbidden => (Reason::Forbidden, decision.policy.as_str()),
                Cause::Error | Cause::Unknown => (Reason::InternalError, Reason::InternalError.as_str()),
            };
            let (mode, title) = subject.frame(decision.mode);
            let finding = Finding {
                plugin: format!("{POLICY} {}", decision.policy),
                check: check.to_owned(),
                path: Path::default(),
                message: format!("{title}{}", decision.text()),
                mode,
            };
            self.record(subject, mode, reason, finding.message.clone());
            self.outcome.add_findings(vec![finding]);
            self.heard.insert(decision.binding);
        }
    }

    /// Of the standards that a pod violates, only the one with the strongest mode is told.
    pub fn add_standards(&mut self, subject: Subject, standards: &[Standard], pod: &Pod, made: Option<&Made>) {
        self.outcome.is_judged |= !standards.is_empty();
        let mut results = standards.iter().map(|standard| (standard, standard.violations(pod)));
        let Some((standard, mut violations)) = results.find(|(_, violations)| !violations.is_empty()) else { return };
        let is_assumed = |violation: &mut Violation| made.is_some_and(|made| made.is_assumed(violation));
        let assumed = violations.extract_if(.., is_assumed).collect();
        let weaker = if standard.mode == Mode::Enforce { Mode::Warn } else { standard.mode };
        for (mode, verb, mut violations) in [(standard.mode, "violates", violations), (weaker, "may violate", assumed)]
        {
            made.inspect(|made| made.trace(&mut violations));
            let Err(error) = Error::violations(violations) else { continue };
            let (mode, title) = subject.frame(mode);
            let message = format!("{title}{verb} {POD_SECURITY} {:?}: {error}", standard.name);
            self.record(subject, mode, Reason::Forbidden, message);
            self.add_violations(POD_SECURITY, mode, error.violations);
        }
    }

    /// What the API server's validation would refuse, unless a plugin has objected to the same field.
    pub fn add_invalid(&mut self, subject: Subject, mut violations: Vec<Violation>) {
        let known: HashSet<_> = self.outcome.findings.iter().map(|finding| &finding.path).collect();
        violations.retain(|violation| !known.contains(&violation.path));
        let Err(error) = Error::violations(violations) else { return };
        let (mode, title) = subject.frame(Mode::Enforce);
        self.outcome.is_judged = true;
        let message = format!("{title}the API server would find it invalid: {error}");
        self.record(subject, mode, Reason::InvalidSpec, message);
        self.add_violations(VALIDATION, mode, error.violations);
    }

    fn add_violations(&mut self, plugin: &str, mode: Mode, violations: Vec<Violation>) {
        let finding = |Violation { check, path, message, .. }| Finding {
            plugin: plugin.into(),
            check: check.into(),
            path,
            message,
            mode,
        };
        self.outcome.add_findings(violations.into_iter().map(finding).collect());
    }

    fn record(&mut self, subject: Subject, mode: Mode, reason: Reason, message: String) {
        match (mode, subject) {
            (Mode::Enforce, Subject::Itself) if reason != Reason::InternalError => {
                self.outcome.insert_denial(self.ahead, Denial { reason, message });
                self.ahead += 1;
            }
            (Mode::Enforce, _) => self.outcome.insert_denial(usize::MAX, Denial { reason, message }),
            (Mode::Warn, _) => self.outcome.add_warnings(vec![message]),
            (Mode::Audit, _) => self.outcome.add_warnings(vec![format!("(audit) {message}")]),
        }
    }
}

impl Subject {
    /// The mode that an objection has here, and what goes before it.
    fn frame(self, mode: Mode) -> (Mode, String) {
        match self {
            Self::Itself => (mode, String::new()),
            Self::Made { kind, is_routine: true } if mode == Mode::Enforce => {
                (Mode::Warn, format!("admitted as it makes no new {kind} now, but its next one: "))
            }
            Self::Made { kind, .. } => (mode, format!("its {kind}: ")),
        }
    }
}
