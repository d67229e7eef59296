//! All that happened on the way to a verdict.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::refusal::Refusal;
use crate::{
    crds::policy::Mode,
    framework::{Cap, Headroom, Output, Reserve, Violation},
    objects::Pod,
    review::Reason,
};

#[derive(Debug, Default)]
pub(crate) struct Report {
    /// Whether the chain has a plugin for objects of this kind.
    pub is_judged: bool,
    /// The name of that kind.
    pub kind: &'static str,
    /// Whether something that an enforced limit or the price depends on may not be read. Then less may fit.
    pub is_upper_bound: bool,
    pub warnings: Vec<String>,
    pub edited: Vec<&'static str>,
    /// Why an autoscaler has got fewer replicas than it asked for. It reads no warnings.
    pub cut: Option<String>,
    pub objections: Vec<Objection>,
    pub timings: Vec<(&'static str, Duration)>,
    pub headroom: Vec<(&'static str, Mode, Headroom)>,
    pub(super) reservation: Option<(&'static str, Box<dyn Reserve>)>,
    /// From the last planned pod.
    pub(super) returned_pod: Option<Arc<Pod>>,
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
    pub violations: Vec<Violation>,
    /// For a shortage, how many replicas fit.
    pub fit: Option<u32>,
}

impl Objection {
    /// Each once. With no violations, its reason stands for one.
    pub fn checks(&self) -> BTreeSet<&'static str> {
        if self.violations.is_empty() {
            return [self.reason.as_str()].into();
        }
        self.violations.iter().map(|violation| violation.check).collect()
    }
}

impl Report {
    pub(super) fn warn(&mut self, warning: String) {
        if !self.warnings.iter().rev().take(64).any(|known| *known == warning) {
            self.warnings.push(warning);
        }
    }

    pub(super) fn add_output(&mut self, plugin: &'static str, mode: Mode, output: Output, time: Duration) {
        self.timings.push((plugin, time));
        if mode != Mode::Audit {
            for warning in output.warnings {
                self.warn(format!("{plugin}: {warning}"));
            }
        }
        self.headroom.extend(output.headroom.into_iter().map(|row| (plugin, mode, row)));
        if let Some(pod) = output.returned_pod {
            self.returned_pod = Some(pod);
        }
        if mode != Mode::Enforce {
            return;
        }
        self.is_upper_bound |= output.is_upper_bound;
        if let Some(reservation) = output.reservation {
            self.reservation = Some((plugin, reservation));
        }
    }

    pub(super) fn add_unenforced_cap(&mut self, plugin: &'static str, mode: Mode, cap: Cap, asked: u32) {
        let fit = cap.replicas;
        if mode == Mode::Warn {
            self.warned_cap = Some(self.warned_cap.map_or(fit, |known| known.min(fit)));
        }
        self.record(&Refusal::capped(plugin, cap).fitting(fit, asked), mode);
    }

    /// Takes in the report of a part of the object, which `title` names. It holds no reservation.
    pub(super) fn add_part(&mut self, part: Self, title: &str) {
        self.timings.extend(part.timings);
        for warning in part.warnings {
            self.warn(format!("{title}: {warning}"));
        }
        for objection in part.objections {
            self.objections.push(Objection { message: format!("{title}: {}", objection.message), ..objection });
        }
    }

    pub(super) fn record(&mut self, refusal: &Refusal, mode: Mode) {
        for part in refusal.parts() {
            self.objections.push(Objection {
                plugin: part.plugin,
                mode,
                reason: part.error.kind().reason(),
                message: part.own_message(),
                violations: part.error.violations.clone(),
                fit: part.fit,
            });
            if mode == Mode::Warn {
                self.warn(part.own_message());
                if part.is_shortage() {
                    self.shortage = self.warnings.len().checked_sub(1);
                }
            }
        }
    }
}
