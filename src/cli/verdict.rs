//! The outcome of one request, as `check` and `scan` print it.

use serde_json::{Value, json};

use super::output::{Colour, paint, safe, warnings};
use crate::replay::{Finding, Outcome};

/// The verdict, and below it the reasons.
pub(super) fn text(outcome: &Outcome) -> String {
    let mut text = match &outcome.denial {
        Some(denial) => format!("{} ({})\n", paint(Colour::Red, "denied"), denial.reason.as_str()),
        None if !outcome.is_judged && outcome.is_excluded => "skipped: no webhook sees its namespace\n".to_owned(),
        None if !outcome.is_judged => "skipped: no plugin and no admission is for it\n".to_owned(),
        None if outcome.patch.is_empty() => format!("{}\n", paint(Colour::Green, "admitted")),
        None => format!("{}, with changes\n", paint(Colour::Green, "admitted")),
    };
    for denial in outcome.denials() {
        text += &format!("  {}\n", safe(&denial.message));
    }
    text + &warnings(&outcome.warnings)
}

/// `line` finds a violation in its file.
pub(super) fn json(outcome: &Outcome, object: &Value, line: impl Fn(&Finding) -> Option<usize>) -> Value {
    let violation = |finding: &Finding| {
        let Finding { plugin, check, path, message, mode } = finding;
        json!({
            "plugin": plugin,
            "check": check,
            "path": path.to_string(),
            "message": message,
            "mode": mode,
            "line": line(finding),
        })
    };
    let denial = outcome.denial.as_ref();
    let messages: Vec<_> = outcome.denials().map(|own| own.message.as_str()).collect();
    json!({
        "kind": object["kind"],
        "namespace": object["metadata"]["namespace"],
        "name": object["metadata"]["name"],
        "judged": outcome.is_judged,
        "allowed": denial.is_none(),
        "code": denial.map(|denial| denial.reason.code()),
        "reason": denial.map(|denial| denial.reason.as_str()),
        "message": denial.map(|_| messages.join(" | ")),
        "violations": outcome.findings.iter().map(violation).collect::<Vec<_>>(),
        "warnings": outcome.warnings,
        "patch": if denial.is_none() { outcome.patch.as_slice() } else { &[] },
    })
}
