//! How a scan ends: who would break, and which exemptions could go.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    cli::{output, target::Target},
    replay::Outcome,
};

/// How many objects each check objects to, in each namespace.
#[derive(Default)]
pub(super) struct ByCheck(BTreeMap<Row, usize>);

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Row {
    namespace: String,
    plugin: String,
    check: String,
    mode: &'static str,
}

impl ByCheck {
    pub fn add(&mut self, namespace: &str, outcome: &Outcome) {
        let rows = outcome.findings.iter().map(|finding| Row {
            namespace: namespace.to_owned(),
            plugin: finding.plugin.clone(),
            check: finding.check.clone(),
            mode: finding.mode.as_str(),
        });
        for row in rows.collect::<BTreeSet<_>>() {
            *self.0.entry(row).or_default() += 1;
        }
    }

    pub fn text(&self) -> String {
        let mut rows = vec![["NAMESPACE", "PLUGIN", "CHECK", "MODE", "OBJECTS"].map(String::from).to_vec()];
        for (Row { namespace, plugin, check, mode }, objects) in &self.0 {
            rows.push(vec![namespace.clone(), plugin.clone(), check.clone(), (*mode).into(), objects.to_string()]);
        }
        section(&rows)
    }

    pub fn json(&self) -> Value {
        let row = |(row, objects): (&Row, &usize)| {
            let mut row = json!(row);
            row["objects"] = json!(objects);
            row
        };
        self.0.iter().map(row).collect()
    }
}

/// Those that have expired, and those that let nothing pass.
pub(super) struct IdleExemptions(Vec<Idle>);

#[derive(Serialize)]
struct Idle {
    exemption: String,
    plugin: &'static str,
    state: &'static str,
    reason: Option<String>,
}

impl IdleExemptions {
    /// Those of the first target, once all have been scanned, whole or in `namespace`. No object says who has sent it.
    pub fn of(targets: &[Target], namespace: Option<&str>, has_requester: bool) -> Self {
        let all = || targets.iter().flat_map(|target| target.manager.chain.exemptions());
        let used: BTreeSet<_> = all().filter(|(_, own)| own.is_used()).map(|(_, own)| &own.path).collect();
        let now = Timestamp::now();
        let mut idle = Vec::new();
        for (plugin, exemption) in targets.iter().take(1).flat_map(|target| target.manager.chain.exemptions()) {
            let state = if exemption.has_expired(now) {
                "expired"
            } else if used.contains(&exemption.path) || namespace.is_some_and(|own| !exemption.is_only_for(own)) {
                continue;
            } else if exemption.goes_by_requester() && !has_requester {
                "unknown without --as"
            } else {
                "unused"
            };
            idle.push(Idle { exemption: exemption.path.clone(), plugin, state, reason: exemption.reason.clone() });
        }
        Self(idle)
    }

    pub fn text(&self) -> String {
        let mut rows = vec![["EXEMPTION", "PLUGIN", "STATE", "REASON"].map(String::from).to_vec()];
        for Idle { exemption, plugin, state, reason } in &self.0 {
            rows.push(vec![exemption.clone(), (*plugin).into(), (*state).into(), reason.clone().unwrap_or_default()]);
        }
        section(&rows)
    }

    pub fn json(&self) -> Value {
        json!(self.0)
    }
}

/// Nothing, for a heading alone.
fn section(rows: &[Vec<String>]) -> String {
    if rows.len() > 1 { format!("\n{}", output::table(rows)) } else { String::new() }
}
