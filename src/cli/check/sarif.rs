//! The results of `check` as SARIF 2.1.0, for code scanning.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_sarif::sarif::{
    ArtifactLocation, Location, MultiformatMessageString, PhysicalLocation, Region, ReportingDescriptor,
    Result as Alert, ResultLevel, Run, Sarif, Tool, ToolComponent,
};

use crate::{
    apply::{Applied, Item},
    crds::policy::Mode,
    framework::ENGINE,
    json::Path,
    replay,
    replay::Finding,
};

const SCHEMA_URL: &str = "https://json.schemastore.org/sarif-2.1.0.json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub(super) fn log(items: &[Item]) -> Sarif {
    let mut alerts = Vec::new();
    for item in items {
        match item {
            Item::Applied(applied) => alerts.extend(alerts_of(applied)),
            Item::Unusable(error) => {
                let rule = format!("{ENGINE}/unusable");
                alerts.push(alert(rule, ResultLevel::Error, &error.message, &error.file, error.line));
            }
            Item::Warning(about) => {
                alerts.push(alert(
                    format!("{ENGINE}/warning"),
                    ResultLevel::Warning,
                    &about.message,
                    &about.file,
                    about.line,
                ));
            }
            Item::Skipped(_) => {}
        }
    }
    let rules: BTreeSet<_> = alerts.iter().filter_map(|alert| alert.rule_id.clone()).collect();
    let rules: Vec<_> = rules.into_iter().map(rule).collect();
    let driver = ToolComponent::builder().name(ENGINE).version(env!("CARGO_PKG_VERSION")).rules(rules).build();
    let run = Run::builder().tool(Tool::builder().driver(driver).build()).results(alerts).build();
    Sarif::builder().schema(SCHEMA_URL).version("2.1.0").runs(vec![run]).build()
}

/// GitHub asks for all three texts.
fn rule(id: String) -> ReportingDescriptor {
    let (source, check) = id.split_once('/').unwrap_or_default();
    let (short, help) = match (source, check) {
        (ENGINE, "unusable") => {
            ("A file cannot be read".into(), "Nothing in it was judged. Mend it as the message says.")
        }
        (ENGINE, "warning") => {
            ("A warning about an object".into(), "It is not refused, but may not work or was not judged whole.")
        }
        (_, "InternalError") => (format!("{source} could not decide"), "Mend the policy, or give it what it needs."),
        (_, "InsufficientResources") => {
            (format!("Too little room under {source}"), "Ask for fewer or smaller replicas, or have the limit raised.")
        }
        _ => {
            (format!("{source} objects: {check}"), "Change the field that the message names, or ask for an exemption.")
        }
    };
    let text = |text: &str| MultiformatMessageString::builder().text(text).build();
    let full = format!("{short}. `poolgate check` judges manifests as the cluster would when they are applied.");
    ReportingDescriptor::builder()
        .id(id)
        .short_description(text(&short))
        .full_description(text(&full))
        .help(text(help))
        .build()
}

fn alerts_of(applied: &Applied) -> Vec<Alert> {
    let Applied { document, sent, outcome, .. } = applied;
    let subject = replay::subject(sent);
    let at = |path: &Path, rule, level, message: &str| {
        let field = if path.is_root() { String::new() } else { format!("{path}: ") };
        alert(rule, level, &format!("{subject}: {field}{message}"), &document.file, applied.line(path))
    };
    let mut alerts = Vec::new();
    for Finding { plugin, check, path, message, mode } in &outcome.findings {
        let level = match mode {
            Mode::Enforce => ResultLevel::Error,
            Mode::Warn => ResultLevel::Warning,
            Mode::Audit => ResultLevel::Note,
        };
        // An admission's title has its name, which is its check too.
        let source = plugin.split(' ').next().unwrap_or_default();
        alerts.push(at(path, format!("{source}/{check}"), level, message));
    }
    for warning in &outcome.warnings {
        if !outcome.findings.iter().any(|finding| warning.contains(&finding.message)) {
            alerts.push(at(&Path::default(), format!("{ENGINE}/warning"), ResultLevel::Warning, warning));
        }
    }
    alerts
}

fn alert(rule: String, level: ResultLevel, message: &str, file: &str, line: Option<usize>) -> Alert {
    let uri = utf8_percent_encode(file.trim_start_matches("./"), ESCAPED).to_string();
    let place = PhysicalLocation::builder()
        .artifact_location(ArtifactLocation::builder().uri(uri).build())
        .region(Region::builder().start_line(line.unwrap_or(1) as i64).build())
        .build();
    let locations = vec![Location::builder().physical_location(place).build()];
    Alert::builder().rule_id(rule).level(level).message(message).locations(locations).build()
}
