//! Plays the API server's part for one request: the mutating webhooks in turn, then the validating.

use anyhow::Result;
use serde_json::Value;
use tokio::time::Instant;

use super::outcome::{Finding, Outcome};
use crate::{
    crds::{
        admission::{Admission, title},
        policy::Mode,
    },
    engine::Manager,
    framework::{DEFAULT_TIMEOUT, Handle, Phase, Purpose},
    json::{Path, text},
    jsonnet::{Admissions, matching},
    objects::{Pod, Stored, limits, managed_fields, shape},
    quota,
    review::{Reason, Response, Review},
};

pub(crate) struct OfflineAdmission<'a> {
    pub manager: &'a Manager,
    pub admissions: Option<&'a Admissions>,
    pub purpose: Purpose,
}

impl OfflineAdmission<'_> {
    pub async fn run(&self, review: Value) -> Result<Outcome> {
        self.run_without(&[], review).await
    }

    /// Goes on past each plugin that objects, to find what the others would say.
    pub async fn run_past_denials(&self, review: &Value) -> Result<Outcome> {
        let mut outcome = self.run(review.clone()).await?;
        let mut left_out = Vec::new();
        let mut deniers = self.deniers(&outcome);
        loop {
            // Their edits stay in if they can, since other plugins may rely on them.
            let next_hook = |plugin: &&'static str| {
                [Phase::Validate, Phase::Mutate]
                    .map(|phase| (*plugin, phase))
                    .into_iter()
                    .find(|hook| !left_out.contains(hook))
            };
            let hooks: Vec<_> = deniers.iter().filter_map(next_hook).collect();
            if hooks.is_empty() {
                return Ok(outcome);
            }
            left_out.extend(hooks);
            let next = self.run_without(&left_out, review.clone()).await?;
            let before = std::mem::replace(&mut deniers, self.deniers(&next));
            if !deniers.iter().any(|plugin| before.contains(plugin)) {
                outcome.more_denials.extend(next.denial);
                outcome.add_findings(next.findings);
                outcome.add_warnings(next.warnings);
            }
        }
    }

    fn deniers(&self, outcome: &Outcome) -> Vec<&'static str> {
        let denies =
            |plugin: &&str| outcome.findings.iter().any(|own| own.mode == Mode::Enforce && own.plugin == *plugin);
        self.manager.modes().map(|(plugin, _)| plugin).filter(denies).collect()
    }

    async fn run_without(&self, left_out: &[(&'static str, Phase)], mut review: Value) -> Result<Outcome> {
        let mut outcome = Outcome { is_update: review["request"]["operation"] == "UPDATE", ..Outcome::default() };
        let object = &mut review["request"]["object"];
        // A review that the API server has sent has them, and all its defaults too.
        let is_pod_from_file =
            object["kind"] == "Pod" && object["metadata"].is_object() && object["metadata"]["managedFields"].is_null();
        if is_pod_from_file {
            object["metadata"]["managedFields"] = managed_fields::of(&Pod::from(object.clone()));
        }

        self.record_user(&mut review, &mut outcome).await?;
        self.call_hooks(left_out, Phase::Mutate, &mut review, &mut outcome).await?;
        let edits = outcome.patch.len();
        self.call_admissions(Phase::Mutate, &mut review, &mut outcome).await?;
        // The built-in webhooks ask to be called again after a later one has edited.
        if outcome.patch.len() > edits {
            self.call_hooks(left_out, Phase::Mutate, &mut review, &mut outcome).await?;
        }
        outcome.object = review["request"]["object"].clone();
        if is_pod_from_file {
            outcome.object.get_mut("metadata").and_then(Value::as_object_mut).map(|own| own.remove("managedFields"));
            self.apply_late_defaults(&mut review["request"]).await?;
        }

        self.call_hooks(left_out, Phase::Validate, &mut review, &mut outcome).await?;
        self.call_admissions(Phase::Validate, &mut review, &mut outcome).await?;
        outcome.traces = self.admissions.map(Admissions::take_traces).unwrap_or_default();
        Ok(outcome)
    }

    /// What is stored keeps the user that it has.
    pub async fn record_user(&self, review: &mut Value, outcome: &mut Outcome) -> Result<()> {
        if self.purpose == Purpose::Audit || !quota::records_users(self.manager.handle().cache()) {
            return Ok(());
        }
        let (body, deadline) = (review.to_string(), Instant::now() + DEFAULT_TIMEOUT);
        let (response, report) =
            self.manager.judge_as_object(self.purpose, &Review::parse_whole(&body)?, deadline).await;
        outcome.is_judged |= response.denial.is_some();
        report.objections.into_iter().for_each(|objection| outcome.add_objection(objection, None));
        outcome.add_response(response, review)
    }

    async fn apply_late_defaults(&self, request: &mut Value) -> Result<()> {
        let mut pod = Pod::from(request["object"].clone());
        if self.purpose != Purpose::Audit && request["operation"] == "CREATE" && is_sound(&pod) {
            self.manager.apply_late_api_defaults(&mut pod).await?;
            request["object"]["spec"] = pod.spec().clone();
        }
        Ok(())
    }

    async fn call_hooks(
        &self,
        left_out: &[(&'static str, Phase)],
        phase: Phase,
        review: &mut Value,
        outcome: &mut Outcome,
    ) -> Result<()> {
        if outcome.denial.is_some() {
            return Ok(());
        }
        let body = review.to_string();
        let parsed = Review::parse_whole(&body)?;
        let (mut response, report) = self.manager.judge_without(left_out, self.purpose, phase, &parsed).await;
        outcome.is_judged |= report.is_judged || response.denial.is_some();

        let object = &review["request"]["object"];
        let workload = self.manager.chain.workloads.by_type(text(&object["apiVersion"]), text(&object["kind"]));
        for objection in report.objections {
            if objection.mode == Mode::Audit {
                response.warnings.push(format!("(audit) {}", objection.message));
            }
            outcome.add_objection(objection, workload.and_then(|workload| workload.layout.count.path.as_ref()));
        }
        outcome.add_response(response, review)
    }

    async fn call_admissions(&self, phase: Phase, review: &mut Value, outcome: &mut Outcome) -> Result<()> {
        let Some(admissions) = self.admissions else { return Ok(()) };
        call_admissions(admissions, self.manager.handle(), phase, review, outcome).await
    }
}

/// One that is mistyped or too large gets no defaults, and is refused as it is.
pub(crate) fn is_sound(pod: &Pod) -> bool {
    limits::check(pod.view()).is_ok() && shape::POD.check(pod.view()).is_empty()
}

pub(crate) async fn call_admissions(
    admissions: &Admissions,
    handle: &Handle,
    phase: Phase,
    review: &mut Value,
    outcome: &mut Outcome,
) -> Result<()> {
    for stored in admissions.all() {
        let admission = stored.decode::<Admission>().map_err(anyhow::Error::msg)?;
        if outcome.denial.is_some() || admission.spec.mutating != (phase == Phase::Mutate) {
            continue;
        }
        let settings = &admission.spec.webhook_configuration;
        let body = review.to_string();
        let parsed = Review::parse(&body)?;
        let Ok(request) = &parsed.request else { continue };
        let labels = handle.namespace_labels(&request.namespace).await?;
        if !matching::selects(settings, stored.namespace(), admissions.home(), request, &labels) {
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
        outcome.is_judged = true;
        outcome.add_findings(Vec::from_iter(finding(&stored, &response)));
        response.warnings.extend(response.audit.remove("audited").map(|message| format!("(audit) {message}")));
        outcome.add_response(response, review)?;
    }
    Ok(())
}

fn finding(admission: &Stored, response: &Response) -> Option<Finding> {
    let (mode, message) = match (&response.denial, response.audit.get("warned")) {
        (Some(denial), _) => (Mode::Enforce, &denial.message),
        (None, Some(message)) => (Mode::Warn, message),
        (None, None) => (Mode::Audit, response.audit.get("audited")?),
    };
    let plugin = title(admission.namespace(), admission.name());
    let message = message.strip_prefix(&format!("{plugin}: ")).unwrap_or(message).to_owned();
    let check = if response.has_failed { Reason::InternalError.as_str() } else { admission.name() };
    Some(Finding { plugin, check: check.to_owned(), path: Path::default(), message, mode })
}
