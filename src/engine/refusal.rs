//! The objection that stops a review.

use std::fmt;

use crate::{
    framework::{Cap, ENGINE, Error, ErrorKind, Violation},
    objects::Pool,
};

#[derive(Debug)]
pub(crate) struct Refusal {
    pub plugin: &'static str,
    pub error: Error,
    /// Set when the objection is a cap.
    pub cap: Option<u32>,
    /// For a shortage, how many replicas were found to fit.
    pub fit: Option<u32>,
    /// What later plugins have found, after faults in fields. None of them has any of its own.
    others: Box<[Self]>,
}

impl Refusal {
    /// One that comes from the engine, not from a plugin.
    pub fn own(error: Error) -> Self {
        Self::by(ENGINE, error)
    }

    pub fn by(plugin: &'static str, error: Error) -> Self {
        Self { plugin, error, cap: None, fit: None, others: Box::default() }
    }

    /// `Ok` if the engine itself found no violations.
    pub fn unless_none(violations: impl IntoIterator<Item = Violation>) -> Result<(), Self> {
        Error::violations(violations).map_err(Self::own)
    }

    pub fn is_shortage(&self) -> bool {
        self.error.kind() == ErrorKind::InsufficientResources
    }

    /// Words a shortage as every shortage of a pool is worded. Any other refusal stays as it is.
    pub fn fitting(self, fit: u32, asked: u32) -> Self {
        if !self.is_shortage() {
            return self;
        }
        let error = Error::insufficient_resources(format!("{fit} of {asked} replicas fit. {}", self.error));
        Self { error, fit: Some(fit), ..self }
    }

    pub fn about(self, title: &str) -> Self {
        let others = self.others.into_iter().map(|other| other.about(title)).collect();
        Self { error: self.error.about(title), others, ..self }
    }

    /// Whether it is about fields alone, so that other plugins may still add what they find.
    pub fn is_of_fields(&self) -> bool {
        self.parts().all(|part| !part.error.violations.is_empty())
    }

    /// Both in one answer, with the reason of the earlier.
    pub fn after(mut self, earlier: Option<Self>) -> Self {
        let Some(mut earlier) = earlier else { return self };
        let others = std::mem::take(&mut self.others);
        earlier.others = earlier.others.into_iter().chain([self]).chain(others).collect();
        earlier
    }

    /// These faults in fields, and then what has ended the chain. For a pod, `pool` is `None`.
    pub fn with_later(self, later: Self, pool: Option<&Pool>) -> Self {
        match (pool, later.cap) {
            // Some controllers would wait for room, and try a pod again that can never be admitted.
            (None, _) if later.is_shortage() => self,
            (Some(pool), Some(cap)) if !pool.layout().role.limit_says_how_many_pods_fit() && pool.replicas() > 0 => {
                later.fitting(cap, pool.replicas()).after(Some(self))
            }
            _ => later.after(Some(self)),
        }
    }

    /// One for each plugin that objects.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.others)
    }

    pub fn violations(&self) -> Vec<Violation> {
        self.parts().flat_map(|part| &part.error.violations).cloned().collect()
    }

    /// With only the violations that are kept. `None` if there are none.
    pub fn retain(mut self, is_kept: impl Fn(&Violation) -> bool) -> Option<Self> {
        let others = std::mem::take(&mut self.others);
        let kept = std::iter::once(self).chain(others).filter_map(|mut part| {
            part.error.violations.retain(&is_kept);
            (!part.error.violations.is_empty()).then_some(part)
        });
        kept.reduce(|earlier, part| part.after(Some(earlier)))
    }

    /// Without what later plugins have found.
    pub fn own_message(&self) -> String {
        format!("{}: {}", self.plugin, self.error)
    }

    /// A cause is for the log alone.
    pub(super) fn log_cause(&self) {
        let Some(cause) = std::error::Error::source(&self.error) else { return };
        let causes = std::iter::successors(Some(cause), |cause| cause.source());
        let cause = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        tracing::warn!(plugin = self.plugin, reason = self.error.kind().reason().as_str(), cause, "a hook failed");
    }

    pub(super) fn capped(plugin: &'static str, cap: Cap) -> Self {
        Self { cap: Some(cap.replicas), ..Self::by(plugin, Error::insufficient_resources(cap.reason)) }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.parts().map(Self::own_message).collect::<Vec<_>>().join(" | "))
    }
}
