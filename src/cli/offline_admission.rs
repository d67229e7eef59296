//! Plays the API server's part for one request: the mutating webhooks in turn, then the validating.

use anyhow::Result;
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::output::{Colour, paint, safe, warnings};
use crate::{
    crds::{
        admission::{Admission, title},
        policy::Mode,
    },
    engine::Manager,
    framework::{DEFAULT_TIMEOUT, Phase, Purpose},
    json::{apply_patch, text},
    jsonnet::{Admissions, matching},
    objects::{Kind, Pod, limits, managed_fields, shape},
    review::{Denial, Response, Review},
    workloads::Workloads,
};

pub(super) struct OfflineAdmission<'a> {
    pub manager: &'a Manager,
    /// With poolgate's own namespace.
    pub admissions: Option<(&'a Admissions, &'a str)>,
    pub purpose: Purpose,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub denial: Option<Denial>,
    pub warnings: Vec<String>,
    pub patch: Vec<Value>,
    /// As it would be stored.
    pub object: Value,
}

/// The review that a dry run of creating `object` would bring.
pub(super) fn creation(object: Value, workloads: &Workloads) -> Value {
    let api_version = text(&object["apiVersion"]);
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let kind = text(&object["kind"]);
    let plural = match workloads.by_kind(group, version, kind) {
        Some(workload) => workload.kind().plural.to_owned(),
        None => ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)).plural,
    };
    let namespace = text(&object["metadata"][if kind == "Namespace" { "name" } else { "namespace" }]);
    json!({"request": {
        "uid": "offline",
        "operation": "CREATE",
        "kind": {"group": group, "version": version, "kind": kind},
        "resource": {"group": group, "version": version, "resource": plural},
        "name": text(&object["metadata"]["name"]),
        "namespace": namespace,
        "userInfo": {"username": "poolgate:check", "groups": []},
        "dryRun": true,
        "object": object,
        "oldObject": null,
    }})
}

impl OfflineAdmission<'_> {
    /// A pod from a file, as the API server would send it to the first webhook.
    pub fn as_sent(&self, object: Value) -> Value {
        if !Kind::POD.is(text(&object["apiVersion"]), text(&object["kind"])) {
            return object;
        }
        let mut pod = Pod::from(object);
        // One that is mistyped or too large is refused as it is.
        if limits::check(pod.view()).is_ok() && shape::POD.check(pod.view()).is_empty() {
            self.manager.apply_api_defaults(&mut pod);
        }
        pod.json().clone()
    }

    pub async fn run(&self, mut review: Value) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        let object = &mut review["request"]["object"];
        let lacks_managed_fields =
            object["kind"] == "Pod" && object["metadata"].is_object() && object["metadata"]["managedFields"].is_null();
        if lacks_managed_fields {
            object["metadata"]["managedFields"] = managed_fields::of(&Pod::from(object.clone()));
        }
        for phase in [Phase::Mutate, Phase::Validate] {
            self.call_hooks(phase, &mut review, &mut outcome).await?;
            let edits = outcome.patch.len();
            self.call_admissions(phase, &mut review, &mut outcome).await?;
            // The built-in webhooks ask to be called again after a later one has edited.
            if outcome.patch.len() > edits {
                self.call_hooks(phase, &mut review, &mut outcome).await?;
            }
        }
        let mut object = review["request"]["object"].take();
        if lacks_managed_fields && let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        Ok(Outcome { object, ..outcome })
    }

    async fn call_hooks(&self, phase: Phase, review: &mut Value, outcome: &mut Outcome) -> Result<()> {
        if outcome.denial.is_some() {
            return Ok(());
        }
        let body = review.to_string();
        let (mut response, report) = self
            .manager
            .judge(self.purpose, phase, &Review::parse_whole(&body)?, Instant::now() + DEFAULT_TIMEOUT)
            .await;
        let audited = report.objections.into_iter().filter(|objection| objection.mode == Mode::Audit);
        response.warnings.extend(audited.map(|objection| format!("(audit) {}", objection.message)));
        outcome.take(response, review)
    }

    async fn call_admissions(&self, phase: Phase, review: &mut Value, outcome: &mut Outcome) -> Result<()> {
        let Some((admissions, home)) = self.admissions else { return Ok(()) };
        for stored in admissions.all() {
            let admission = stored.decode::<Admission>().map_err(anyhow::Error::msg)?;
            if outcome.denial.is_some() || admission.spec.mutating != (phase == Phase::Mutate) {
                continue;
            }
            let settings = &admission.spec.webhook_configuration;
            let body = review.to_string();
            let parsed = Review::parse(&body)?;
            let Ok(request) = &parsed.request else { continue };
            let labels = self.manager.handle().namespace_labels(&request.namespace).await?;
            if !matching::selects(settings, stored.namespace(), home, request, &labels) {
                continue;
            }
            for condition in &settings.match_conditions {
                let title = title(stored.namespace(), stored.name());
                outcome.warnings.push(format!(
                    "{title}: cannot evaluate the matchCondition {:?} offline, and takes it to be true",
                    condition.name
                ));
            }
            let mut response = admissions.judge(&stored.key(), &parsed, Instant::now() + 3 * DEFAULT_TIMEOUT).await;
            response.warnings.extend(response.audit.remove("audited").map(|message| format!("(audit) {message}")));
            outcome.take(response, review)?;
        }
        Ok(())
    }
}

impl Outcome {
    fn take(&mut self, response: Response, review: &mut Value) -> Result<()> {
        for warning in response.warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        self.denial = response.denial;
        if let Some(patch) = response.patch {
            apply_patch(&mut review["request"]["object"], &patch)?;
            self.patch.extend(serde_json::from_str::<Vec<Value>>(&patch)?);
        }
        Ok(())
    }

    /// Such as `SandboxPool team-a/agents`.
    pub fn subject(object: &Value) -> String {
        let metadata = &object["metadata"];
        let name =
            Some(text(&metadata["name"])).filter(|name| !name.is_empty()).unwrap_or(text(&metadata["generateName"]));
        let slash = if text(&metadata["namespace"]).is_empty() { "" } else { "/" };
        safe(format!("{} {}{slash}{name}", text(&object["kind"]), text(&metadata["namespace"])).trim())
    }

    /// The verdict, and below it the reasons.
    pub fn text(&self) -> String {
        let text = match &self.denial {
            Some(denial) => {
                format!("{} ({})\n  {}\n", paint(Colour::Red, "denied"), denial.reason.as_str(), safe(&denial.message))
            }
            None if self.patch.is_empty() => format!("{}\n", paint(Colour::Green, "admitted")),
            None => format!("{}, with changes\n", paint(Colour::Green, "admitted")),
        };
        text + &warnings(&self.warnings)
    }

    pub fn json(&self, object: &Value) -> Value {
        json!({
            "kind": object["kind"],
            "namespace": object["metadata"]["namespace"],
            "name": object["metadata"]["name"],
            "allowed": self.denial.is_none(),
            "code": self.denial.as_ref().map(|denial| denial.reason.code()),
            "reason": self.denial.as_ref().map(|denial| denial.reason.as_str()),
            "message": self.denial.as_ref().map(|denial| &denial.message),
            "warnings": self.warnings,
            "patch": if self.denial.is_none() { self.patch.as_slice() } else { &[] },
        })
    }
}
