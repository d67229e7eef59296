//! `poolgate check`: the server's engine, on files.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{
    exit::{complain, exit_code},
    flags::Policy,
    offline_admission::{OfflineAdmission, Outcome, creation},
    output,
    output::{Format, safe},
};
use crate::{
    app::{chain, offline},
    config::Config,
    crds::admission::Admission,
    framework::{Purpose, Registry},
    json::{Path, text},
    jsonnet::Admissions,
    manifest,
    manifest::{Document, FileError},
    objects::{API_VERSION, Stored},
    review::{Denial, Reason},
};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  helm template . | poolgate check --config poolgate.yaml -")]
pub(super) struct Args {
    /// Files or folders of YAML or JSON, or - for standard input. Admissions, quotas and templates among them apply to the rest
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    policy: Policy,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

/// Among the files, these are in force for the rest, as Admissions are.
const SETTINGS: [&str; 6] =
    ["JsonnetLibrary", "SandboxQuota", "ResourceQuota", "LimitRange", "RuntimeClass", "Namespace"];

fn is_admission(document: &Document) -> bool {
    let is_ours = matches!(text(&document.value["apiVersion"]), API_VERSION | offline::ESPEJOTE);
    is_ours && matches!(text(&document.value["kind"]), "Admission" | "ClusterAdmission")
}

impl Args {
    pub async fn run(self, registry: &Registry) -> Result<u8> {
        let policy = &self.policy;
        let inputs = manifest::read_objects(&self.files);
        if inputs.is_empty() {
            bail!(
                "{}: there is nothing to check",
                self.files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(", ")
            );
        }
        let objects = offline::read(&policy.objects)?;
        let namespace = policy.namespace.as_deref().unwrap_or("default");
        let policies = inputs
            .iter()
            .flatten()
            .filter(|document| is_admission(document) || SETTINGS.contains(&text(&document.value["kind"])));
        let config = Config::load(policy.config.as_deref())?;
        let workloads = config.workloads()?;
        let workload = |document: &Document| {
            let workload = workloads.by_type(text(&document.value["apiVersion"]), text(&document.value["kind"]))?;
            let object = offline::complete(document, namespace).ok()?;
            Some((workload, (workload.kind().group(), Outcome::subject(&object))))
        };
        // A workload that is being checked takes the place of its stored version, or it would count twice.
        let mut replaced = HashSet::new();
        let mut referable = BTreeMap::new();
        for document in inputs.iter().flatten() {
            let Some((workload, id)) = workload(document) else { continue };
            if workload.is_referable && Stored::from_value(&document.value).is_ok() {
                referable.insert(id.clone(), document);
            }
            replaced.insert(id);
        }
        let others = objects.iter().filter(|document| workload(document).is_none_or(|(_, id)| !replaced.contains(&id)));
        let handle = offline::handle(others.chain(policies), namespace)?;
        let manager = chain::start(&config, registry, &handle).await?;
        // These can be referred to, but no quota has counted them.
        offline::add(handle.cache(), referable.into_values(), namespace)?;
        let admissions = Admissions::new(handle, &policy.poolgate_namespace, 2);
        let admission = OfflineAdmission {
            manager: &manager,
            admissions: Some((&admissions, &policy.poolgate_namespace)),
            purpose: Purpose::DryRun,
        };

        let mut results = Vec::new();
        let mut errors = Vec::new();
        let mut denied = 0;
        for input in inputs {
            let judged = async {
                let document = input?;
                judge(&admission, &admissions, &document, namespace).await.map(|judged| (document, judged))
            };
            match judged.await {
                Ok((document, (object, outcome))) => {
                    denied += usize::from(outcome.denial.is_some());
                    results.push(self.show(&document, &object, &outcome)?);
                }
                Err(error) => {
                    complain(&error.to_string());
                    errors.push(json!({"file": error.file, "line": error.line, "message": error.message}));
                }
            }
        }
        match self.output {
            Format::Json => output::emit_json(&json!({"results": results, "errors": errors}))?,
            Format::Text => output::emit(&format!(
                "{} admitted, {denied} denied, {} unusable\n",
                results.len() - denied,
                errors.len()
            ))?,
        }
        Ok(exit_code(!errors.is_empty(), denied > 0))
    }

    /// Prints the verdict if the output is text, and returns it as JSON.
    fn show(&self, document: &Document, object: &Value, outcome: &Outcome) -> Result<Value> {
        if self.output == Format::Text {
            let has_diff = outcome.denial.is_none() && !outcome.patch.is_empty();
            let diff = if has_diff { output::diff(object, &outcome.object) } else { String::new() };
            output::emit(&format!(
                "{}, document {}: {}: {}{diff}",
                safe(&document.file),
                document.number,
                Outcome::subject(object),
                outcome.text()
            ))?;
        }
        let mut result = outcome.json(object);
        result["file"] = json!(document.file);
        result["document"] = json!(document.number);
        result["line"] = json!(document.line(&Path::default()));
        Ok(result)
    }
}

/// The object as it was given, and what becomes of it.
async fn judge(
    admission: &OfflineAdmission<'_>,
    admissions: &Admissions,
    document: &Document,
    namespace: &str,
) -> Result<(Value, Outcome), FileError> {
    let is_review = document.value["kind"] == "AdmissionReview"
        || (document.value["kind"].is_null() && !document.value["request"].is_null());
    let workloads = &admission.manager.chain.workloads;
    let review = if is_review {
        document.value.clone()
    } else {
        creation(admission.as_sent(offline::complete(document, namespace)?), workloads)
    };
    let request = &review["request"];
    if !request.is_object() {
        return Err(document.error(&"request".into(), "must be an object"));
    }
    let object = request[if request["object"].is_null() { "oldObject" } else { "object" }].clone();
    if is_admission(document)
        && let Err(error) = admissions.check("", &document.parse::<Admission>()?.spec.template).await
    {
        let denial = Some(Denial { reason: Reason::InvalidSpec, message: format!("spec.template: {error}") });
        return Ok((object, Outcome { denial, ..Outcome::default() }));
    }
    let outcome =
        admission.run(review).await.map_err(|error| document.error(&Path::default(), format!("{error:#}")))?;
    Ok((object, outcome))
}
