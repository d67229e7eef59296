//! What all the webhooks together make of one request.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::Value;

use crate::{
    crds::policy::Mode,
    engine::Objection,
    json::{Path, apply_patch, text},
    review::{Denial, Reason, Response},
};

#[derive(Default)]
pub(crate) struct Outcome {
    /// If not, no plugin and no admission is for such an object.
    pub is_judged: bool,
    /// Whether its namespace is one that no webhook of ours sees.
    pub is_excluded: bool,
    pub is_update: bool,
    pub denial: Option<Denial>,
    /// What others would say if the first did not object.
    pub more_denials: Vec<Denial>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
    pub patch: Vec<Value>,
    /// The fewest replicas that any plugin has found room for.
    pub fit: Option<u32>,
    /// What `std.trace` has said.
    pub traces: Vec<String>,
    /// With the patch applied.
    pub object: Value,
}

/// One thing that a plugin or an admission objects to.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Finding {
    /// Or the title of an admission.
    pub plugin: String,
    /// For an admission its name, and for a failure or an objection that names no check, its reason.
    pub check: String,
    pub path: Path,
    pub message: String,
    pub mode: Mode,
}

impl Outcome {
    /// A refusal of poolgate's own.
    pub fn refused(finding: Finding) -> Self {
        let Finding { path, message, .. } = &finding;
        let message = if path.is_root() { message.clone() } else { format!("{path}: {message}") };
        let denial = Some(Denial { reason: Reason::InvalidSpec, message });
        Self { is_judged: true, denial, findings: vec![finding], ..Self::default() }
    }

    pub fn verdict(&self) -> &'static str {
        match (&self.denial, self.is_judged) {
            (Some(_), _) => "denied",
            (None, true) => "admitted",
            (None, false) => "skipped",
        }
    }

    pub fn denials(&self) -> impl Iterator<Item = &Denial> {
        self.denial.iter().chain(&self.more_denials)
    }

    /// A position past the last is the end.
    pub fn insert_denial(&mut self, position: usize, denial: Denial) {
        let all = &mut self.more_denials;
        all.splice(..0, self.denial.take());
        all.insert(position.min(all.len()), denial);
        self.denial = Some(all.remove(0));
    }

    pub fn add_warnings(&mut self, warnings: Vec<String>) {
        for warning in warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    /// Applies the response's patch to the object in `review`.
    pub(super) fn add_response(&mut self, response: Response, review: &mut Value) -> Result<()> {
        self.add_warnings(response.warnings);
        self.denial = response.denial;
        if let Some(patch) = response.patch {
            apply_patch(&mut review["request"]["object"], &patch)?;
            self.patch.extend(serde_json::from_str::<Vec<Value>>(&patch)?);
        }
        Ok(())
    }

    /// `replicas` is where the object gives its count, if it does.
    pub(super) fn add_objection(&mut self, objection: Objection, replicas: Option<&Path>) {
        let Objection { plugin, mode, reason, message, violations, fit } = objection;
        self.fit = self.fit.into_iter().chain(fit).min();
        let mut findings = Vec::new();
        if violations.is_empty() {
            let path = replicas.filter(|_| reason == Reason::InsufficientResources).cloned().unwrap_or_default();
            let message = message.strip_prefix(&format!("{plugin}: ")).unwrap_or(&message).to_owned();
            findings.push(Finding { plugin: plugin.into(), check: reason.as_str().into(), path, message, mode });
        }
        findings.extend(violations.into_iter().map(|violation| Finding {
            plugin: plugin.into(),
            check: violation.check.into(),
            path: violation.path,
            message: violation.message,
            mode,
        }));
        self.add_findings(findings);
    }

    /// A hook that is called again says the same again.
    pub fn add_findings(&mut self, mut findings: Vec<Finding>) {
        let known: HashSet<_> = self.findings.iter().collect();
        findings.retain(|finding| !known.contains(finding));
        self.findings.extend(findings);
    }
}

/// Such as `SandboxPool team-a/agents`.
pub(crate) fn subject(object: &Value) -> String {
    let metadata = &object["metadata"];
    let name = Some(text(&metadata["name"])).filter(|name| !name.is_empty()).unwrap_or(text(&metadata["generateName"]));
    let slash = if text(&metadata["namespace"]).is_empty() { "" } else { "/" };
    format!("{} {}{slash}{name}", text(&object["kind"]), text(&metadata["namespace"])).trim().to_owned()
}
