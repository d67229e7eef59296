//! The objection that stops a review.

use std::fmt;

use crate::framework::{Cap, ENGINE, Error, ErrorKind, Violation};

#[derive(Debug)]
pub(crate) struct Refusal {
    pub plugin: &'static str,
    pub error: Error,
    /// Set when the objection is a cap.
    pub cap: Option<u32>,
    /// For a shortage, how many replicas were found to fit.
    pub fit: Option<u32>,
}

impl Refusal {
    /// One that comes from the engine, not from a plugin.
    pub fn own(error: Error) -> Self {
        Self::by(ENGINE, error)
    }

    pub fn by(plugin: &'static str, error: Error) -> Self {
        Self { plugin, error, cap: None, fit: None }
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
        Self { error: self.error.about(title), ..self }
    }

    /// A cause is for the log alone.
    pub(super) fn log_cause(&self) {
        let Some(cause) = std::error::Error::source(&self.error) else { return };
        let causes = std::iter::successors(Some(cause), |cause| cause.source());
        let cause = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        tracing::warn!(plugin = self.plugin, reason = self.error.kind().reason().as_str(), cause, "a hook failed");
    }

    pub(super) fn capped(plugin: &'static str, cap: Cap) -> Self {
        Self { plugin, error: Error::insufficient_resources(cap.reason), cap: Some(cap.replicas), fit: None }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.plugin, self.error)
    }
}
