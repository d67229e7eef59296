//! What a case expects, and how that differs from what it got.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    apply::Applied,
    json::{Object, entries, items, not_null, text},
    replay,
    review::Reason,
    workloads::Workloads,
};

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Expect {
    verdict: Option<Verdict>,
    reason: Option<Reason>,
    /// A part of the denial's message.
    message: Option<String>,
    #[serde(deserialize_with = "not_null")]
    checks: Option<Vec<String>>,
    /// A part of each.
    #[serde(deserialize_with = "not_null")]
    warnings: Option<Vec<String>>,
    /// Fields as they would be stored, and as they were not sent.
    #[serde(deserialize_with = "not_null")]
    edits: Option<serde_json::Map<String, Value>>,
    fit: Option<u32>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Admitted,
    Denied,
}

pub(super) struct Mismatch {
    pub subject: String,
    pub field: &'static str,
    pub expected: String,
    pub got: String,
}

impl Expect {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn expects_failure(&self) -> bool {
        let failure = Reason::InternalError;
        self.reason == Some(failure) || self.checks.iter().flatten().any(|check| check == failure.as_str())
    }

    pub fn compare(&self, applied: &Applied, workloads: &Workloads) -> Vec<Mismatch> {
        let Applied { sent, outcome, .. } = applied;
        let denial = outcome.denial.as_ref();
        let reason = denial.map(|denial| denial.reason);
        let verdict = match denial {
            Some(denial) => format!("denied ({}): {}", denial.reason.as_str(), denial.message),
            None => outcome.verdict().to_owned(),
        };
        let mut mismatches = Vec::new();
        let mut differs = |field, expected: &dyn ToString, got: &dyn ToString| {
            let subject = replay::subject(sent);
            mismatches.push(Mismatch { subject, field, expected: expected.to_string(), got: got.to_string() });
        };

        match self.verdict {
            Some(Verdict::Admitted) if denial.is_some() => differs("verdict", &"admitted", &verdict),
            Some(Verdict::Denied) if denial.is_none() => differs("verdict", &"denied", &verdict),
            _ => {}
        }
        // A policy that crashes denies or warns too, and is seldom what a test is after.
        let failure = outcome.findings.iter().find(|finding| finding.check == Reason::InternalError.as_str());
        if let Some(failure) = failure.filter(|_| !self.expects_failure()) {
            differs("reason", &"no InternalError", &format!("{}: {}", failure.plugin, failure.message));
        }
        if let Some(expected) = self.reason.filter(|expected| reason != Some(*expected)) {
            differs("reason", &expected.as_str(), &verdict);
        }
        if let Some(part) = &self.message
            && !outcome.denials().any(|denial| denial.message.contains(part))
        {
            differs("message", &json!(part), &verdict);
        }
        let checks: Vec<_> = outcome.findings.iter().map(|finding| finding.check.clone()).collect();
        if let Some(expected) = self.checks.as_ref().filter(|expected| !has_all(&checks, expected, str::eq)) {
            differs("checks", &json!(expected), &json!(checks));
        }
        if let Some(expected) = &self.warnings
            && !has_all(&outcome.warnings, expected, |warning, part| warning.contains(part))
        {
            differs("warnings", &json!(expected), &json!(outcome.warnings));
        }
        if let Some(expected) = &self.edits {
            let expected = json!(expected);
            let is_edited = denial.is_none() && holds(&outcome.object, &expected) && lacks_all(sent, &expected);
            let is_met = if expected == json!({}) { outcome.patch.is_empty() } else { is_edited };
            if !is_met {
                let got = if denial.is_some() { verdict.clone() } else { json!(outcome.patch).to_string() };
                differs("edits", &expected, &got);
            }
        }
        let fit = fit(applied, workloads);
        if let Some(expected) = self.fit.filter(|expected| fit != Some(*expected)) {
            differs("fit", &expected, &fit.map_or(verdict, |fit| fit.to_string()));
        }
        mismatches
    }
}

/// An empty list expects that there are none.
fn has_all(got: &[String], expected: &[String], matches: impl Fn(&str, &str) -> bool) -> bool {
    if expected.is_empty() {
        return got.is_empty();
    }
    expected.iter().all(|expected| got.iter().any(|got| matches(got, expected)))
}

/// Null stands for a field that is absent, and an item of a list for one anywhere in it.
fn holds(value: &Value, part: &Value) -> bool {
    match part {
        Value::Object(_) => entries(part).all(|(key, part)| holds(&value[key], part)),
        Value::Array(parts) if parts.is_empty() => items(value).is_empty(),
        Value::Array(parts) => parts.iter().all(|part| items(value).iter().any(|item| holds(item, part))),
        _ => value == part,
    }
}

/// Whether each field and each item of a list in `part` would be a change.
fn lacks_all(value: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) if !fields.is_empty() => fields.iter().all(|(key, part)| lacks_all(&value[key], part)),
        Value::Array(parts) if !parts.is_empty() => {
            parts.iter().all(|part| !items(value).iter().any(|item| holds(item, part)))
        }
        _ => value != part && !(value.is_null() && part.is_array()),
    }
}

/// With no shortage, all that would be stored fit.
fn fit(applied: &Applied, workloads: &Workloads) -> Option<u32> {
    let outcome = &applied.outcome;
    if outcome.fit.is_some() || outcome.denial.is_some() {
        return outcome.fit;
    }
    let workload = workloads.by_type(text(&outcome.object["apiVersion"]), text(&outcome.object["kind"]))?;
    Some(workload.pool(Object::new(outcome.object.clone())).replicas())
}
