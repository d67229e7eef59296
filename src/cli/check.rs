//! `poolgate check`: the server's engine, on files.

mod kustomize;
mod sarif;

use std::{path::PathBuf, slice};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{
    exit::{complain, exit_code},
    flags::{Policy, Requester},
    output,
    output::safe,
    verdict,
};
use crate::{
    app::offline,
    apply,
    apply::{Applied, Item, Setup},
    config::Config,
    framework::Registry,
    json::Path,
    manifest,
    manifest::{Entry, FileError},
    replay,
};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  helm template . | poolgate check --config poolgate.yaml -")]
pub(super) struct Args {
    /// Files or folders of YAML or JSON, or - for standard input. Policies, quotas and templates among them apply to the rest
    #[arg(value_name = "FILE", required_unless_present = "kustomize")]
    files: Vec<PathBuf>,
    /// Also judge what `kubectl kustomize` renders of this folder; repeatable
    #[arg(short, long, value_name = "DIR")]
    kustomize: Vec<PathBuf>,
    #[command(flatten)]
    policy: Policy,
    #[command(flatten)]
    requester: Requester,
    /// Judge each workload alone, so that none uses up room or updates another
    #[arg(long)]
    each: bool,
    /// The least that makes it exit 1
    #[arg(long, value_name = "LEVEL", default_value = "denial")]
    fail_on: FailOn,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum FailOn {
    Denial,
    Warning,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
}

impl Args {
    pub async fn run(self, registry: &Registry) -> Result<u8> {
        let policy = &self.policy;
        let entries = read(&self.files, &self.kustomize)?;
        let setup = Setup {
            config: &Config::load(policy.config.as_deref())?,
            registry,
            objects: &offline::read(&policy.objects)?,
            manifests: &[],
            namespace: policy.namespace.as_deref().unwrap_or("default"),
            home: &policy.poolgate_namespace,
            user: self.requester.user(),
            stores_workloads: !self.each,
        };
        let items = apply::run(&setup, entries).await?;

        let mut summary = Summary::default();
        for item in &items {
            summary.add(item);
            match item {
                Item::Applied(applied) => output::note_traces(&applied.outcome.traces),
                Item::Unusable(error) => complain(&error.to_string()),
                Item::Skipped(_) | Item::Warning(_) => {}
            }
            if self.output == Format::Text {
                output::emit(&text(item))?;
            }
        }
        match self.output {
            Format::Text => output::emit(&summary.text())?,
            Format::Json => output::emit_json(&json(&items))?,
            Format::Sarif => output::emit_json(&json!(sarif::log(&items)))?,
        }
        let has_failed = summary.denied > 0 || (self.fail_on == FailOn::Warning && summary.has_warnings);
        Ok(exit_code(summary.unusable > 0, has_failed))
    }
}

/// A renderer that has failed prints nothing at all. One whose templates are all off prints empty documents.
fn read(files: &[PathBuf], kustomizations: &[PathBuf]) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for file in files {
        let own = manifest::read_entries(slice::from_ref(file));
        if own.is_empty() && file.as_os_str() == "-" {
            bail!("-: there is nothing to check");
        }
        entries.extend(own);
    }
    for folder in kustomizations {
        entries.extend(kustomize::render(folder)?);
    }
    if entries.iter().all(|entry| matches!(entry, Entry::Other(_) | Entry::Skipped(_))) {
        let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
        bail!("{}: there is nothing to check", files.join(", "));
    }
    Ok(entries)
}

#[derive(Default)]
struct Summary {
    admitted: usize,
    denied: usize,
    unusable: usize,
    skipped: usize,
    has_warnings: bool,
}

impl Summary {
    fn add(&mut self, item: &Item) {
        match item {
            Item::Applied(applied) if applied.outcome.denial.is_some() => self.denied += 1,
            Item::Applied(applied) if applied.outcome.is_judged => self.admitted += 1,
            Item::Applied(_) | Item::Skipped(_) => self.skipped += 1,
            Item::Unusable(_) => self.unusable += 1,
            Item::Warning(_) => self.has_warnings = true,
        }
        self.has_warnings |= matches!(item, Item::Applied(applied) if !applied.outcome.warnings.is_empty());
    }

    fn text(&self) -> String {
        let Self { admitted, denied, unusable, skipped, .. } = self;
        let skipped = if *skipped > 0 { format!(", {skipped} skipped") } else { String::new() };
        format!("{admitted} admitted, {denied} denied, {unusable} unusable{skipped}\n")
    }
}

fn text(item: &Item) -> String {
    match item {
        Item::Applied(applied) => {
            let Applied { document, sent, outcome, .. } = &**applied;
            let has_diff = outcome.denial.is_none() && !outcome.patch.is_empty();
            let diff = if has_diff { output::diff(sent, &outcome.object) } else { String::new() };
            let subject = safe(&replay::subject(sent));
            format!(
                "{}, document {}: {subject}: {}{diff}",
                safe(&document.file),
                document.number,
                verdict::text(outcome)
            )
        }
        Item::Skipped(why) => format!("{}: skipped: {}\n", safe(&why.file), why.message),
        Item::Warning(about) => format!("{}: warning: {}\n", safe(&about.file), safe(&about.message)),
        Item::Unusable(_) => String::new(),
    }
}

fn json(items: &[Item]) -> Value {
    let place = |error: &FileError| json!({"file": error.file, "line": error.line, "message": error.message});
    let mut results = Vec::new();
    let mut errors = Vec::new();
    let mut skipped = Vec::new();
    let mut warnings = Vec::new();
    for item in items {
        match item {
            Item::Applied(applied) => {
                let mut result = verdict::json(&applied.outcome, &applied.sent, |finding| applied.line(&finding.path));
                result["file"] = json!(applied.document.file);
                result["document"] = json!(applied.document.number);
                result["line"] = json!(applied.document.line(&Path::default()));
                results.push(result);
            }
            Item::Skipped(why) => skipped.push(place(why)),
            Item::Warning(about) => warnings.push(place(about)),
            Item::Unusable(error) => errors.push(place(error)),
        }
    }
    json!({"results": results, "errors": errors, "skipped": skipped, "warnings": warnings})
}
