//! What comes out of the chain: the refusal that stopped it, and notes on all that did not.

use std::{fmt, time::Duration};

use super::{
    context::Cap,
    error::{Error, ErrorKind},
};
use crate::{
    crds::policy::Mode,
    objects::quota::{Claim, Headroom},
    review::Reason,
};

/// In place of a plugin's name, on what the engine itself refuses.
pub(super) const ENGINE: &str = "poolgate";

/// The objection that stopped the chain.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub plugin: &'static str,
    pub error: Error,
    /// Set when the objection is a cap.
    pub cap: Option<u32>,
}

impl Refusal {
    /// One that comes from the engine, not from a plugin.
    pub fn own(error: Error) -> Self {
        Self { plugin: ENGINE, error, cap: None }
    }

    pub fn is_shortage(&self) -> bool {
        self.error.kind() == ErrorKind::InsufficientResources
    }

    /// The same refusal, worded as every shortage of a pool is.
    pub fn fitting(self, fit: u32, asked: u32) -> Self {
        Self { error: Error::insufficient_resources(format!("{fit} of {asked} replicas fit. {}", self.error)), ..self }
    }

    pub(super) fn capped(plugin: &'static str, cap: Cap) -> Self {
        Self { plugin, error: Error::insufficient_resources(cap.reason), cap: Some(cap.replicas) }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.plugin, self.error)
    }
}

/// All that happened on the way to a verdict.
#[derive(Debug, Default)]
pub(crate) struct Report {
    pub warnings: Vec<String>,
    pub edited: Vec<&'static str>,
    pub objections: Vec<Objection>,
    pub timings: Vec<(&'static str, Duration)>,
    pub headroom: Vec<(&'static str, Mode, Headroom)>,
    pub(super) claim: Option<(&'static str, Claim)>,
    /// How long the plugins that are not enforced have taken.
    pub(super) unenforced_time: Duration,
    /// Which warning tells of a lack of room.
    pub(super) shortage: Option<usize>,
    /// The smallest cap that only led to a warning.
    pub(super) warned_cap: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct Objection {
    pub plugin: &'static str,
    pub mode: Mode,
    pub reason: Reason,
    pub message: String,
}

impl Report {
    pub(super) fn warn(&mut self, warning: String) {
        if !self.warnings.iter().rev().take(64).any(|known| *known == warning) {
            self.warnings.push(warning);
        }
    }

    pub(super) fn record(&mut self, refusal: &Refusal, mode: Mode) {
        let (plugin, reason) = (refusal.plugin, refusal.error.kind().reason());
        self.objections.push(Objection { plugin, mode, reason, message: refusal.to_string() });
        if mode == Mode::Warn {
            self.warn(refusal.to_string());
            if refusal.is_shortage() {
                self.shortage = self.warnings.len().checked_sub(1);
            }
        }
    }
}
